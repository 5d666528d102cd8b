// The YAML of docs/nfs.md, from Hawser's own image. The node whose kernel has NFS is the server too, and runs the controller.
import { join } from 'node:path';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { parseAllDocuments } from 'yaml';
import { codeBlocks } from '../../code-blocks.js';
import { IMAGES, buildLabImage } from '../image-building.js';
import { CHART, IMAGE, pod, reporting } from '../installed.js';
import { type KubeLab, LAB_START_MS, eventually, install, startKube } from '../labs.js';
import { type RealNode, placedOn, startRealNode } from '../real-node.js';

const THERE = placedOn();

const [[backend, ...claimed], statics] = codeBlocks('nfs.md', 'yaml').map((text) =>
  parseAllDocuments(text.replaceAll('nfs.example.com', '10.77.0.13')).map((one) => one.toJS()),
);

let kube: KubeLab;
let node: RealNode;

const soon = <T>(check: () => T | Promise<T>) => eventually(check, 150_000, 2000);
const noted = reporting(() => kube && { report });

async function report() {
  const script = `kubectl get pods,pvc,pv -A -o wide; kubectl get storagebackends -o yaml
    kubectl get events -A --field-selector type=Warning | grep -v MissingClusterDNS | tail -20
    for pod in $(kubectl -n hawser get pods -o name); do echo "$pod"; kubectl -n hawser logs --tail=20 "$pod"; done`;
  return (await kube.on('cp', ['sh', '-c', script], { reject: false, all: true, timeout: 60_000 })).all;
}

function there(name: string, claims: string[], script: string) {
  const made = pod(name, claims, script);
  return { ...made, spec: { ...made.spec, ...THERE } };
}

beforeAll(
  noted(async () => {
    await install('node', 'image');
    [kube] = await Promise.all([startKube(), buildLabImage()]);
    async function installOperator() {
      await kube.kubectl('cordon', 'node2');
      await kube.on('node1', ['ctr', '-n', 'k8s.io', 'images', 'import', join(IMAGES, 'hawser.tar')]);
      const helm = ['helm', 'install', 'hawser', CHART, '-n', 'hawser', '--create-namespace', '-f', '-'];
      await kube.on('cp', helm, { input: JSON.stringify({ image: IMAGE, settings: { controllerReplicas: 1 } }) });
    }
    [node] = await Promise.all([startRealNode(kube), installOperator()]);
    await kube.apply({ ...backend, spec: { ...backend.spec, placement: { node: THERE, controller: THERE } } });
    await node.sh(`mkdir -p /export/k8s/archive; echo old >/export/k8s/archive/note
      echo '/export/k8s 10.76.0.0/14(rw,sync,no_root_squash,no_subtree_check)' >/etc/exports
      systemctl unmask nfs-server rpcbind; systemctl start nfs-server`);
    await soon(() => kube.kubectl('wait', '--for=condition=Ready', 'storagebackend/nfs', '--timeout=0'));
  }),
  LAB_START_MS,
);

afterAll(() => kube?.stop(), 120_000);

it(
  'gives two pods one claim, and one of them a folder that was there',
  noted(async () => {
    await kube.apply(
      ...claimed,
      ...statics,
      there('writer', ['uploads', 'archive'], 'cp /archive/note /uploads/copy && sleep 3600'),
      there('reader', ['uploads'], 'until grep . /uploads/copy 2>/dev/null; do sleep 1; done'),
    );
    await soon(async () => expect(await kube.kubectl('logs', 'reader')).toBe('old'));
    await soon(async () => expect(await node.sh('cat /export/k8s/default/uploads/copy')).toBe('old'));
  }),
);

it(
  "deletes the claim's folder and no other, and leaves no mount",
  noted(async () => {
    await kube.kubectl('delete', 'pods,pvc', '--all', '--wait=false');
    await soon(async () => {
      expect(await kube.kubectl('get', 'pv,volumeholds', '-o', 'name')).toBe('persistentvolume/archive');
      expect(await node.sh('findmnt -rnt nfs,nfs4 || :')).toBe('');
    });
    expect(await node.sh('cd /export/k8s; find * | sort')).toBe('archive\narchive/note\ndefault');
  }),
);

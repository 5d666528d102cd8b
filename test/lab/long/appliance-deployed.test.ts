// The template `appliance`, deployed as docs/remote-storage.md says, on the node that has a kernel with iSCSI.
import { readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { parseAllDocuments } from 'yaml';
import { codeBlocks, commandsIn } from '../../code-blocks.js';
import { imagesIn } from '../appliance.js';
import { CHART, IMAGE, claim, pod, reporting } from '../installed.js';
import { type KubeLab, LAB_START_MS, eventually, install, scratch, startKube } from '../labs.js';
import { REAL_NODE, type RealNode, placedOn, startRealNode } from '../real-node.js';
import { buildScaffoldImage } from '../scaffold-image.js';

const IMAGES = join(process.env.HAWSER_LAB_CACHE!, 'image');
const ADDRESS = '10.77.0.1';
const ON_REAL_NODE = { 'kubernetes.io/hostname': REAL_NODE };

/** It goes on after an error, as a careless program would. */
const WRITER = `trap exit TERM; n=0
  while :; do
    n=$((n + 1))
    if echo $n | dd of=/data/log oflag=append conv=notrunc,fsync 2>/dev/null; then echo "wrote $n"; else echo "failed $n"; fi
    sleep 2
  done`;

const [backend, storageClass] = parseAllDocuments(codeBlocks('remote-storage.md', 'yaml')[0]).map((one) => one.toJS());
const folder = scratch();
const [project, applianceDir, archive] = ['acme', 'appliance', 'acme.tar'].map((name) => join(folder, name));

let kube: KubeLab;
let node: RealNode;

const say = (text: string) => process.stderr.write(`[${process.uptime().toFixed(0)} s] ${text}\n`);
const soon = <T>(check: () => T | Promise<T>, limitMs = 120_000) => eventually(check, limitMs, 2000);
const kubectl = (...args: string[]) => kube.kubectl(...args);
const inHawser = (...args: string[]) => kubectl('-n', 'hawser', ...args);
const noted = reporting(() => kube && { report });

async function report() {
  const cluster = `kubectl get hawser -o wide; kubectl get pods,pvc,pv -A -o wide
    kubectl get volumeattachments,csinodes,volumeholds -o yaml | grep -v '^ *\\(uid\\|resourceVersion\\):'
    kubectl get events -A --field-selector type=Warning | grep -v MissingClusterDNS | tail -30
    for pod in $(kubectl -n hawser get pods -o name); do echo "$pod"; kubectl -n hawser logs --tail=40 "$pod"; done
    kubectl logs --tail=5 writer; cd ${applianceDir}; cat state.json; tail tgtd.log`;
  const host = 'iscsiadm -m session -P 3 | tail -20; journalctl -u iscsid -n 10; dmesg | tail -30';
  const { all } = await kube.on('cp', ['sh', '-c', cluster], { reject: false, all: true, timeout: 60_000 });
  return `${all}\n${await node?.sh(host, { reject: false })}`;
}

function onRealNode(name: string, script: string) {
  const made = pod(name, ['data'], script);
  return { ...made, spec: { ...made.spec, ...placedOn() } };
}

const numbersAfter = (word: string, log: string) => log.match(new RegExp(`(?<=^${word} )\\d+`, 'gm')) ?? [];

beforeAll(
  noted(async () => {
    await install('node', 'image', 'tgt');
    const built = buildScaffoldImage(project, backend.spec.image, archive, ['--template', 'appliance']);
    [kube] = await Promise.all([startKube('--pvclaimbinder-sync-period=1s'), built]);
    say('The cluster is up, and the image is built.');
    // It ends with the cluster.
    const server = ['node', join(project, 'server/dist/main.js'), applianceDir, ADDRESS];
    kube.on('cp', server, { reject: false, stdio: ['ignore', 'inherit', 'inherit'] });

    async function installOperator() {
      await kubectl('cordon', 'node2');
      for (const file of [join(IMAGES, 'hawser.tar'), archive])
        await kube.on('node1', ['ctr', '-n', 'k8s.io', 'images', 'import', file]);
      const helm = ['helm', 'install', 'hawser', CHART, '-n', 'hawser', '--create-namespace', '-f', '-'];
      await kube.on('cp', helm, { input: JSON.stringify({ image: IMAGE, settings: { controllerReplicas: 1 } }) });
      await kube.on('cp', ['sh', '-ec', commandsIn('remote-storage.md', '7. Deploy it')[1]], { cwd: applianceDir });
      Object.assign(backend.spec, {
        config: { url: `http://${ADDRESS}:8260` },
        placement: { node: { nodeSelector: ON_REAL_NODE } },
      });
      await kube.apply(backend, storageClass);
    }
    await Promise.all([installOperator(), startRealNode(kube, archive).then((started) => (node = started))]);
    say(await node.sh('systemctl start iscsid; grep ^InitiatorName /etc/iscsi/initiatorname.iscsi'));
    await soon(async () => {
      expect((await kube.get('csinode', REAL_NODE)).spec.drivers).toHaveLength(1);
      await kubectl('wait', '--for=condition=Ready', 'storagebackend/acme', '--timeout=0');
    }, 180_000);
    say('The driver is ready.');

    await kube.apply(claim('data', 'acme', {}, '100Mi'), onRealNode('writer', WRITER));
    await soon(async () => expect(await kubectl('logs', 'writer')).toContain('wrote 2'), 180_000);
    say('The writer runs.');
  }),
  LAB_START_MS,
);

afterAll(() => kube?.stop(), 120_000);

it(
  'serves a claim through a VolumeAttachment, under its own name',
  noted(async () => {
    const [volume] = (await kube.get('pv')).items;
    expect(volume.spec).toMatchObject({ capacity: { storage: '1Gi' }, csi: { driver: 'csi.acme.example' } });
    expect(JSON.stringify(volume.spec.nodeAffinity)).toContain('topology.kubernetes.io/zone');
    expect((await kube.get('volumeattachments')).items).toMatchObject([
      {
        spec: { attacher: 'csi.acme.example', nodeName: REAL_NODE },
        status: { attached: true, attachmentMetadata: { portal: `${ADDRESS}:3260` } },
      },
    ]);
    const { drivers } = (await kube.get('csinode', REAL_NODE)).spec;
    expect(drivers).toMatchObject([{ name: 'csi.acme.example', allocatable: { count: 16 } }]);
    expect(await node.sh('iscsiadm -m session')).toContain(`${ADDRESS}:3260`);
  }),
);

it(
  'gives the node the CHAP password and no token, and keeps both out of all other objects',
  noted(async () => {
    const [token, chap] = ['token', 'chap'].map((name) => readFileSync(join(applianceDir, name), 'utf8'));
    const places = '/var/lib/kubelet/pods/*/volumes/*~{secret,projected,configmap} /var/lib/hawser /proc/*/environ';
    const filesWith = (secret: string) => node.sh(`grep -rlsF ${secret} ${places} || :`);
    expect(await filesWith(chap)).toMatch(/^\S+~secret\/\S+\/chap$/);
    expect(await filesWith(token)).toBe('');
    const objects = await kubectl('get', 'hawser,pv,volumeattachments,pods,events', '-A', '-o', 'json');
    expect([objects.includes(token), objects.includes(chap)]).toEqual([false, false]);
  }),
);

it(
  'stops a live writer with its fence, and gives the next pod all that was acknowledged',
  noted(async () => {
    const handle = (await kube.get('pv')).items[0].spec.csi.volumeHandle;
    const file = join(applianceDir, imagesIn(applianceDir)[0]);
    const lastWrite = () => statSync(file, { bigint: true }).mtimeNs;
    const first = lastWrite();
    await soon(() => expect(lastWrite()).toBeGreaterThan(first), 30_000);
    expect(await kubectl('logs', 'writer')).not.toContain('failed');

    say(await inHawser('exec', 'deploy/hawser-acme-controller', '--', 'hawser', 'volume', 'fence', handle, '--yes'));
    const fenced = lastWrite();
    const log = await soon(async () => {
      const printed = await kubectl('logs', 'writer');
      expect(numbersAfter('failed', printed).length).toBeGreaterThanOrEqual(3);
      return printed;
    });
    expect(log).not.toMatch(/failed.*wrote/s);
    expect(lastWrite()).toBe(fenced);
    say('The writer fails.');

    await kubectl('delete', 'pod', 'writer', '--timeout=90s');
    await kube.apply(onRealNode('reader', 'cat /data/log && touch /data/again && sync /data/again && echo done'));
    const stored = await soon(async () => {
      const lines = (await kubectl('logs', 'reader')).split('\n');
      expect(lines).toContain('done');
      return lines;
    });
    expect(stored).toEqual(expect.arrayContaining(numbersAfter('wrote', log)));
    say(`The next pod has all ${numbersAfter('wrote', log).length} acknowledged writes.`);
  }),
);

it(
  'leaves no volume, labels or session once the claim is deleted',
  noted(async () => {
    await kubectl('delete', 'pods,pvc', '--all', '--wait=false');
    await soon(async () => expect(await kubectl('get', 'pv,volumeattachments,volumelabelsets', '-o', 'name')).toBe(''));
    expect([imagesIn(applianceDir), await node.sh('ls /sys/class/iscsi_session')]).toEqual([[], '']);
  }),
);

// One installation from `helm install` to `helm uninstall`, by the commands of docs/kubernetes.md.
import { uptime } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { otherThan } from '../failover-cluster.js';
import { Acknowledgements, judge, uptimeAt } from '../failover-history.js';
import { writerOf } from '../failover-workload.js';
import { killHelpers } from '../helper-processes.js';
import { CHART, IMAGE, type Installed, claim, pod, reporting, startInstalled, storageClass } from '../installed.js';
import { LAB_START_MS, eventually } from '../labs.js';

const NODES = ['node1', 'node2'];
const NEXT_IMAGE = 'localhost/hawser:next';
const WRITERS = { rbd: { pool: 'rbd' }, cephfs: { fsName: 'cephfs', mounter: 'fuse' } };
const CONTROLLERS = 'app.kubernetes.io/component=controller';

let lab: Installed;
let acknowledgements: Acknowledgements;

const noted = reporting(() => lab);
const kubectl = (...args: string[]) => lab.kube.kubectl(...args);
const helm = (...args: string[]) => lab.kube.on('cp', ['helm', ...args, '-n', 'hawser']);
const soon = <T>(check: () => T | Promise<T>, limitMs = 90_000) => eventually(check, limitMs, 1000);
const sh = (name: string, script: string) => kubectl('exec', name, '--', 'sh', '-c', script);
const running = (...pods: string[]) => kubectl('wait', '--for=condition=Ready', 'pod', ...pods, '--timeout=100s');
const hawserPods = async (selector = '') =>
  (await lab.read(`/api/v1/namespaces/hawser/pods?labelSelector=${selector}`)).items;
const controllersAreApart = () =>
  kubectl('wait', '--for=condition=FailoverReady', 'storagebackend/ceph', '--timeout=90s');
const on = (nodeName: string, made: ReturnType<typeof pod>) => ({ ...made, spec: { ...made.spec, nodeName } });

/** Each writer's first acknowledged write on `node` from now on. */
function allWriteOn(node: string, since = uptime()) {
  const first = (name: string) => acknowledgements.of(name).find((it) => it.node === node && it.began > since);
  return soon(() => {
    expect(Object.keys(WRITERS).filter((name) => !first(name))).toEqual([]);
    return Object.keys(WRITERS).map(first);
  });
}

beforeAll(
  noted(async () => {
    lab = await startInstalled({
      controllerFlags: '--pvclaimbinder-sync-period=1s',
      settings: { controllerReplicas: 2 },
      cephFs: true,
    });
    acknowledgements = new Acknowledgements(lab.kube.dir);
    await lab.example('ceph');
    await lab.ready('ceph');
    await controllersAreApart();

    await kubectl('cordon', 'node2');
    await lab.kube.apply(
      ...Object.entries(WRITERS).flatMap(([name, parameters]) => [
        storageClass(name, 'ceph.hawser.dev', { ...parameters, failover: 'auto' }),
        claim(name, name, {}, '32Mi'),
        writerOf(name),
      ]),
    );
    await allWriteOn('node1');
    await kubectl('uncordon', 'node2');
  }),
  LAB_START_MS,
);

afterAll(async () => {
  acknowledgements?.stop();
  await lab?.stop();
}, 120_000);

describe('Ceph under the operator', () => {
  it(
    'is found healthy by a doctor that is given no options, in both kinds of pod',
    noted(async () => {
      const examine = async (pods: string) =>
        JSON.parse(await kubectl('-n', 'hawser', 'exec', pods, '--', 'hawser', 'doctor', '-o', 'json'));
      for (const [pods, user] of [
        ['deploy/hawser-ceph-controller', 'client.hawser-controller'],
        ['ds/hawser-ceph-node', 'client.hawser-node'],
      ]) {
        const findings = await examine(pods);
        // The host's kernel may have no device mapper, or cgroup v1.
        const isOptional = ({ check, status }) => status === 'warning' && ['encryption', 'I/O limits'].includes(check);
        expect(findings.filter((finding) => finding.status !== 'ok' && !isOptional(finding))).toEqual([]);
        expect(JSON.stringify(findings)).toContain(user);
      }
    }),
  );

  it(
    "refuses to fence another node from a node's pod, and says where to do it",
    noted(async () => {
      const { csi } = (await lab.kube.get('pv', (await lab.kube.get('pvc', 'rbd')).spec.volumeName)).spec;
      const { metadata } = (await hawserPods('app.kubernetes.io/component=node')).find(
        ({ spec }) => spec.nodeName === 'node2',
      );
      await expect(
        kubectl('-n', 'hawser', 'exec', metadata.name, '--', 'hawser', 'volume', 'fence', csi.volumeHandle, '--yes'),
      ).rejects.toThrow(/only its own hold.*in a controller's pod/);
    }),
  );

  it(
    'shares a CephFS claim and a raw block claim between two nodes',
    noted(async () => {
      const many = { accessModes: ['ReadWriteMany'] };
      const user = (node: string) => {
        const made = on(node, pod(node, ['files']));
        made.spec.volumes.push({ name: 'disk', persistentVolumeClaim: { claimName: 'disk' } });
        made.spec.containers[0].volumeDevices = [{ name: 'disk', devicePath: '/disk' }];
        return made;
      };
      await lab.kube.apply(
        storageClass('files', 'ceph.hawser.dev', { fsName: 'cephfs' }),
        claim('files', 'files', many),
        claim('disk', 'ceph', { ...many, volumeMode: 'Block' }),
      );
      await kubectl('wait', '--for=jsonpath={.status.phase}=Bound', 'pvc/files', 'pvc/disk', '--timeout=60s');
      await lab.kube.apply(...NODES.map(user));
      await running(...NODES);

      await sh('node1', 'echo file >/files/note && echo block | dd of=/disk bs=4096 conv=sync,fsync');
      const read = "cat /files/note && dd if=/disk bs=4096 count=1 iflag=direct | tr -d '\\0'";
      expect(await sh('node2', read)).toBe('file\nblock');
      await kubectl('delete', 'pod/node1', 'pod/node2', 'pvc/files', 'pvc/disk', '--wait=false');
    }),
  );

  it(
    'is upgraded to another image under its writers, and keeps its controllers apart',
    noted(async () => {
      const began = uptime();
      for (const node of NODES) await lab.kube.on(node, ['ctr', '-n', 'k8s.io', 'images', 'tag', IMAGE, NEXT_IMAGE]);
      await kubectl('apply', '-f', join(CHART, 'crds'));
      await helm('upgrade', 'hawser', CHART, '--reuse-values', '--set', `image=${NEXT_IMAGE}`);
      await soon(async () => {
        const images = (await hawserPods()).map(({ spec }) => spec.containers[0].image);
        expect(images).toEqual(Array(6).fill(NEXT_IMAGE));
      }, 150_000);
      await lab.ready('ceph');
      await controllersAreApart();

      await allWriteOn('node1');
      for (const name of Object.keys(WRITERS)) {
        const writes = acknowledgements.of(name).filter(({ at }) => at > began);
        // One writer, and no number is missing: no write failed.
        const [writer, first] = writes[0].id.split(' ');
        expect(writes.map(({ id }) => id)).toEqual(writes.map((_, index) => `${writer} ${Number(first) + index}`));
      }
      expect((await hawserPods(CONTROLLERS)).map(({ spec }) => spec.nodeName).sort()).toEqual(NODES);
    }),
  );

  it(
    'fails RBD and CephFS over from a node that is lost with one of the controllers',
    noted(async () => {
      const [lost, cutAt] = ['node1', uptime()];
      await lab.kube.on('cp', ['ip', 'link', 'set', lost, 'down']);
      const firsts = await allWriteOn(otherThan(lost)).finally(() =>
        lab.kube.on('cp', ['ip', 'link', 'set', lost, 'up']),
      );
      process.stderr.write(
        `RBD and CephFS wrote again after ${firsts.map(({ at }) => (at - cutAt).toFixed(1)).join(' and ')} s.\n`,
      );
      await soon(async () => {
        const holders = (await lab.kube.get('volumeholds')).items.flatMap(({ spec }) => spec.holders);
        expect(holders.filter(({ node }) => node === lost)).toEqual([]);
        expect((await lab.kube.get('node', lost)).spec.taints).toBeUndefined();
      });
      expect((await lab.ceph.run(['ceph', 'osd', 'blocklist', 'ls'])).stdout).not.toContain('10.77.0.11');

      const survivor = (await hawserPods(CONTROLLERS)).find(({ spec }) => spec.nodeName !== lost);
      const logged = (await kubectl('-n', 'hawser', 'logs', survivor.metadata.name))
        .match(/^\{.*\}$/gm)
        .map((line) => JSON.parse(line));
      for (const name of Object.keys(WRITERS)) {
        const volume = await lab.kube.get('pv', (await lab.kube.get('pvc', name)).spec.volumeName);
        expect(volume.spec.csi.volumeAttributes.failover).toBe('auto');
        const fences = logged
          .filter(({ step, handle }) => step === 'fenced' && handle === volume.spec.csi.volumeHandle)
          .map(({ node, time }) => ({ node, at: uptimeAt(time) }));
        expect(fences).toHaveLength(1);
        const verdict = judge(acknowledgements.of(name), await sh(`${name}-0`, 'cat /data/log'), fences);
        expect(verdict).toEqual({ lostWrites: 0, writesAfterFence: 0 });
      }
    }),
  );

  // After the failover, which wants an empty blocklist: a node blocklists a client that has died.
  it(
    'mounts RBD and CephFS anew on the same node when their helpers are killed',
    noted(async () => {
      await kubectl('cordon', 'node1');
      const names = Object.keys(WRITERS);
      const before = names.map((name) => acknowledgements.of(name).at(-1).writer);
      await killHelpers(lab.kube, 'node2', '/var/lib/hawser/');
      await soon(() =>
        expect(names.filter((name) => before.includes(acknowledgements.of(name).at(-1).writer))).toEqual([]),
      );
      await kubectl('uncordon', 'node1');
      for (const name of names) {
        const acknowledged = acknowledgements.of(name);
        expect(judge(acknowledged, await soon(() => sh(`${name}-0`, 'cat /data/log')), []).lostWrites).toBe(0);
      }
    }),
  );

  it(
    'is removed, and leaves nothing in the cluster or in Ceph',
    noted(async () => {
      await kubectl('delete', 'statefulsets,pvc', '--all', '--timeout=90s');
      await soon(async () => {
        expect((await lab.ceph.run(['rbd', 'ls'])).stdout).toBe('');
        expect((await lab.ceph.run(['ceph', 'fs', 'subvolume', 'ls', 'cephfs', 'csi'])).stdout).toBe('[]');
      });
      await kubectl('delete', 'storagebackends', '--all', '--timeout=90s');
      await helm('uninstall', 'hawser');
      await kubectl('delete', '-f', join(CHART, 'crds'), '-l', '!hawser.dev/keep', '--timeout=90s');
      await kubectl('delete', 'crd', 'volumelabelsets.hawser.dev');

      await soon(async () => {
        const kinds =
          'pods,daemonsets,deployments,pv,csidrivers,clusterroles,clusterrolebindings,crds,validatingadmissionpolicies';
        expect(await kubectl('get', kinds, '-A', '-o', 'name')).not.toMatch(/hawser|persistentvolume\//);
        for (const node of NODES) {
          expect((await lab.kube.on(node, ['findmnt', '-rno', 'TARGET'])).stdout).not.toContain('/var/lib/hawser');
          expect((await lab.kube.on(node, ['ps', '-eo', 'args'])).stdout).not.toContain('/var/lib/hawser');
        }
      });
    }),
  );
});

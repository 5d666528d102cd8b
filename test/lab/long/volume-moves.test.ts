// Claims that move to another node, and copies across nodes and back ends, under the installed chart.
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { writerOf } from '../failover-workload.js';
import { type Installed, claim, pod, reporting, startInstalled, storageClass } from '../installed.js';
import { LAB_START_MS, eventually } from '../labs.js';
import { completes, localWriter, moveUnderWriter, volumeMove } from '../volume-moves.js';

let lab: Installed;

const noted = reporting(
  () => lab && { report: async () => `${await kubectl('get', 'volumemoves')}\n${await lab.report()}` },
);
const kubectl = (...args: string[]) => lab.kube.kubectl(...args);
const soon = <T>(check: () => T | Promise<T>) => eventually(check, 60_000, 1500);
const sh = (name: string, script: string) => kubectl('exec', name, '--', 'sh', '-c', script);
const running = (...pods: string[]) => kubectl('wait', '--for=condition=Ready', 'pod', ...pods, '--timeout=100s');
const podOf = (name: string) => lab.read(`/api/v1/namespaces/default/pods/${name}`);
const shows = (name: string, phase: string, message: string) =>
  soon(async () => {
    const { status } = await lab.read(`/apis/hawser.dev/v1alpha1/namespaces/default/volumemoves/${name}`);
    expect(status).toMatchObject({ phase, message: expect.stringContaining(message) });
  });
const volumesOn = async (node: string) =>
  (await lab.kube.on(node, ['find', '/var/lib/hawser/backends/local', '-name', 'data', '-prune'])).stdout;

/** Its second claim is a Flex one. */
function writerWithTwoClaims() {
  const set = writerOf('pair');
  const { containers, volumes } = set.spec.template.spec;
  volumes.push({ name: 'flex', persistentVolumeClaim: { claimName: 'flex' } });
  containers[0].volumeMounts.push({ name: 'flex', mountPath: '/flex' });
  return [claim('pair', 'local', {}, '32Mi'), claim('flex', 'flex', {}, '32Mi'), set];
}

beforeAll(
  noted(async () => {
    lab = await startInstalled({});
    await Promise.all([lab.example('local'), lab.example('ceph')]);
    await kubectl('patch', 'storagebackend', 'local', '--type=merge', '-p', '{"spec": {"flex": true}}');
    await Promise.all([lab.ready('local'), lab.ready('ceph')]);
    await kubectl('cordon', 'node2');
    await lab.kube.apply(
      storageClass('flex', 'hawser.dev/local', {}, { volumeBindingMode: 'WaitForFirstConsumer' }),
      ...localWriter('db'),
      ...localWriter('guarded'),
      ...writerWithTwoClaims(),
      claim('source', 'local', {}, '32Mi'),
      pod('source', ['source']),
    );
    await soon(() => running('db-0', 'guarded-0', 'pair-0', 'source'));
    await kubectl('uncordon', 'node2');
  }),
  LAB_START_MS,
);

afterAll(async () => {
  await lab?.stop();
}, 120_000);

describe('a claim', () => {
  it.concurrent(
    'moves under a StatefulSet, and loses no acknowledged write',
    noted(async () => void (await moveUnderWriter(lab, 'db'))),
  );

  it.concurrent(
    'waits for a disruption budget, and stays where it was if its move is cancelled',
    noted(async () => {
      await kubectl('create', 'pdb', 'guarded', '--selector=name=guarded', '--min-available=1');
      const before = await podOf('guarded-0');
      await lab.kube.apply(volumeMove('guarded', 'node2'));
      await shows('guarded', 'Stopping', 'disruption budget');
      await kubectl('delete', 'volumemove', 'guarded', '--timeout=30s');

      // It is told so only once the cancelled move has been undone.
      await lab.kube.apply(volumeMove('guarded', 'node1'));
      await shows('guarded', 'Succeeded', 'on node node1 already');
      const { metadata, status } = await podOf('guarded-0');
      expect([metadata.uid, metadata.deletionTimestamp]).toEqual([before.metadata.uid, undefined]);
      expect(status.containerStatuses).toEqual(before.status.containerStatuses);
      await sh('guarded-0', 'echo still >/data/note && sync /data/note');

      await kubectl('delete', 'pdb', 'guarded');
      const { volumeName } = (await lab.kube.get('pvc', 'guarded')).spec;
      const controller = ['-n', 'hawser', 'exec', 'deploy/hawser-local-controller', '--'];
      await kubectl(...controller, 'hawser', 'volume', 'move', volumeName, '--node', 'node2');
      await soon(async () => expect(await sh('guarded-0', 'echo $NODE; cat /data/note')).toBe('node2\nstill'));
    }),
  );

  it.concurrent(
    "moves only together with its pod's other claim, which is a Flex one",
    noted(async () => {
      await sh('pair-0', 'echo one >/data/note; echo two >/flex/note');
      await lab.kube.apply(volumeMove('pair', 'node2'));
      await shows('pair', 'Pending', 'also uses the claim flex');
      await lab.kube.apply(volumeMove('flex', 'node2'));
      await completes(lab, 'pair', 'flex');
      await soon(async () =>
        expect(await sh('pair-0', 'echo $NODE; cat /data/note /flex/note')).toBe('node2\none\ntwo'),
      );
    }),
  );

  it.concurrent(
    'is cloned on its own node, on the node that a pod asks for, and into Ceph',
    noted(async () => {
      const sum = await sh(
        'source',
        'head -c 3000000 /dev/urandom >/source/file; sync /source/file; md5sum </source/file',
      );
      const from = { dataSource: { kind: 'PersistentVolumeClaim', name: 'source' } };
      const [near, far] = [pod('near', ['near']), pod('far', ['far', 'rbd'])];
      const onNode2 = { matchExpressions: [{ key: 'kubernetes.io/hostname', operator: 'In', values: ['node2'] }] };
      const preferredDuringSchedulingIgnoredDuringExecution = [{ weight: 100, preference: onNode2 }];
      near.spec.affinity = { nodeAffinity: { preferredDuringSchedulingIgnoredDuringExecution } };
      far.spec.nodeSelector = { 'kubernetes.io/hostname': 'node2' };
      const copies = Object.entries({ near: 'local', far: 'local', rbd: 'ceph' });
      await lab.kube.apply(...copies.map(([name, className]) => claim(name, className, from, '32Mi')), near, far);
      await running('near', 'far');
      expect((await podOf('near')).spec.nodeName).toBe('node1');
      expect(await sh('near', 'md5sum </near/file')).toBe(sum);
      expect(await sh('far', 'md5sum </far/file; md5sum </rbd/file')).toBe(`${sum}\n${sum}`);
      expect((await lab.kube.get('pvc', 'source')).metadata.finalizers).toEqual(['kubernetes.io/pvc-protection']);

      await lab.kube.apply(volumeMove('rbd', 'node1'));
      await shows('rbd', 'Failed', 'need no moving');
    }),
  );

  it.concurrent(
    'that cannot move is told why',
    noted(async () => {
      const [data, pinned] = localWriter('pinned');
      pinned.spec.template.spec.nodeName = 'node1';
      data.metadata.annotations = { 'volume.kubernetes.io/selected-node': 'node1' };
      await lab.kube.apply(
        ...[data, pinned, claim('unbound', 'local')],
        ...['missing', 'unbound', 'source'].map((name) => volumeMove(name, 'node2')),
        volumeMove('source', 'node9', 'nowhere'),
      );
      await shows('missing', 'Pending', 'has no claim missing');
      await shows('unbound', 'Pending', 'is not bound');
      await shows('source', 'Pending', 'has no controller');
      await shows('nowhere', 'Pending', 'has no node node9');
      await running('pinned-0');
      await lab.kube.apply(volumeMove('pinned', 'node2'));
      await shows('pinned', 'Pending', 'spec.nodeName');
      await expect(lab.kube.apply(volumeMove('source', 'node1'))).rejects.toThrow('cannot be changed');
    }),
  );
});

describe('the old node', () => {
  it(
    'has nothing left, and can be drained and removed',
    noted(async () => {
      await kubectl('delete', 'volumemoves', '--all', '--timeout=30s');
      const staying = ['statefulset/pinned', 'pod/source', 'pod/near', 'pvc/pinned', 'pvc/source', 'pvc/near'];
      await kubectl('delete', ...staying, '--timeout=60s');
      await soon(async () => expect(await volumesOn('node1')).toBe(''));
      expect(await kubectl('-n', 'hawser-work', 'get', 'configmaps', '-l', 'hawser.dev/backend', '-o', 'name')).toBe(
        '',
      );

      await kubectl('drain', 'node1', '--ignore-daemonsets', '--delete-emptydir-data', '--timeout=60s');
      await lab.kube.halt('node1');
      await kubectl('delete', 'node', 'node1');
      const log = await sh('db-0', 'cat /data/log');
      await kubectl('delete', 'pod', 'db-0', '--timeout=60s');
      expect((await soon(() => sh('db-0', 'cat /data/log'))).slice(0, log.length)).toBe(log);

      await kubectl('delete', 'statefulsets,pods,pvc', '--all', '--timeout=60s');
      await soon(async () =>
        expect([await kubectl('get', 'pv', '-o', 'name'), await volumesOn('node2')]).toEqual(['', '']),
      );
    }),
  );
});

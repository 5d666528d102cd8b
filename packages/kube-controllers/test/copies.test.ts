import { NODES } from '@hawser/kube';
import { NotFound, Timeout, Unavailable } from '@hawser/sdk';
import { describe, expect, it } from '@jest/globals';
import { fakeNodes } from '../../../test/fake-cluster.js';
import { CLAIMS, CONFIG_MAPS, PODS, SNAPSHOT_CONTENTS, VOLUMES } from '../src/kinds.js';
import { reconcileSnapshot } from '../src/volumes/snapshots.js';
import { CLONED, protect } from '../src/volumes/source-protection.js';
import { DRIVER, setUp, signal } from './volume-harness.js';

const dataSource = { kind: 'PersistentVolumeClaim', name: 'source' };
const on = (...nodes) => nodes.map((node) => ({ 'hawser.dev/node': node }));
const SIBLING = { driver: 'ceph.hawser.dev', volumeHandle: 'hv1:ceph::rbd/a' };

/** The scheduler has chosen `n1` of three nodes. */
function withCopy(csi = { driver: DRIVER, volumeHandle: 'h' }) {
  const rig = setUp();
  const { put, engine, claim, controller } = rig;
  const nodes = ['n1', 'n2', 'n3'].map((name) => ({ name, topology: on(name)[0] }));
  Object.assign(engine, { scope: 'node', nodes: fakeNodes(nodes) });
  for (const { name, topology } of nodes) put(NODES, { metadata: { name, labels: topology } });
  put(VOLUMES, { metadata: { name: 'source' }, spec: { claimRef: { uid: 's' }, csi } });
  const source = put(CLAIMS, {
    metadata: { name: 'source', namespace: 'app', uid: 's' },
    spec: { volumeName: 'source' },
  });
  return {
    ...rig,
    source,
    copy: () => rig.provision({ ...claim, spec: { ...claim.spec, dataSource } }),
    requests: () => controller.createVolume.mock.calls.map(([request]) => request),
    addPod(spec, claims = ['data']) {
      const volumes = claims.map((claimName) => ({ persistentVolumeClaim: { claimName } }));
      put(PODS, { metadata: { name: 'p', namespace: 'app' }, spec: { ...spec, volumes } });
    },
  };
}

describe('a copy', () => {
  const podAntiAffinity = { requiredDuringSchedulingIgnoredDuringExecution: [{}] };
  it.each([
    ['may be anywhere if its pod may', {}, {}, []],
    ["is kept to its pod's selector", { nodeSelector: on('n1')[0] }, {}, on('n1')],
    ['is kept off a cordoned node', {}, { unschedulable: true }, on('n1', 'n3')],
    ["goes to the scheduler's node if its pod avoids others", { affinity: { podAntiAffinity } }, {}, on('n1')],
  ])('%s', async (_title, pod, spec, requisite) => {
    const { addPod, change, copy, requests } = withCopy();
    addPod(pod);
    change(NODES, { name: 'n2' }, { spec });
    await copy();
    expect(requests()).toMatchObject([{ requisite, preferred: on('n1') }]);
  });

  it.each([
    ['an empty claim', 'log', {}],
    ['a copy whose name comes first', 'cache', { dataSource }],
  ])('waits for %s of its pod, and then joins it', async (_title, name, spec) => {
    const { addPod, put, copy, requests } = withCopy();
    addPod({}, ['data', name]);
    put(CLAIMS, { metadata: { name, namespace: 'app' }, spec });
    await expect(copy()).rejects.toThrow(`claim ${name} is bound`);
    const nodeSelectorTerms = [{ matchExpressions: [{ key: 'hawser.dev/node', operator: 'In', values: ['n3'] }] }];
    put(VOLUMES, { metadata: { name }, spec: { nodeAffinity: { required: { nodeSelectorTerms } } } });
    put(CLAIMS, { metadata: { name, namespace: 'app' }, spec: { volumeName: name } });
    await copy();
    expect(requests()).toMatchObject([{ requisite: on('n3') }]);
  });

  it('does not wait for its own clone', async () => {
    const { addPod, put, copy, requests } = withCopy();
    addPod({}, ['data', 'cache']);
    put(CLAIMS, {
      metadata: { name: 'cache', namespace: 'app' },
      spec: { dataSource: { ...dataSource, name: 'data' } },
    });
    await copy();
    expect(requests()).toHaveLength(1);
  });

  it("of another back end's claim repeats one request until it is done, even if its own claim is deleted", async () => {
    const { controller, copy, provision, requests, all, volume } = withCopy(SIBLING);
    controller.createVolume.mockRejectedValueOnce(new Timeout('It goes on.'));
    await expect(copy()).rejects.toThrow('It goes on.');
    await provision(undefined);
    const [first, second] = requests();
    expect(first).toMatchObject({ origin: { handle: SIBLING.volumeHandle }, requisite: on('n1') });
    expect([second, all(CONFIG_MAPS), volume().spec.claimRef.uid]).toEqual([first, [], 'u']);
  });

  it('leaves no intent if its claim and its source are both deleted', async () => {
    const { controller, copy, provision, all } = withCopy(SIBLING);
    controller.createVolume.mockRejectedValueOnce(new Timeout('It goes on.')).mockRejectedValue(new NotFound('Gone.'));
    controller.getVolume.mockRejectedValue(new NotFound('Gone.'));
    await expect(copy()).rejects.toThrow('It goes on.');
    await expect(provision(undefined)).rejects.toThrow('Gone.');
    expect(all(CONFIG_MAPS)).toEqual([]);
  });

  it("is refused for a volume that is not Hawser's", async () => {
    await expect(withCopy({ driver: 'other', volumeHandle: 'x' }).copy()).rejects.toThrow('not made by Hawser');
  });

  it("guards another back end's claim with a finalizer of its own", async () => {
    const { context, source, read, change, copy, volume } = withCopy(SIBLING);
    const now = () => read(CLAIMS, source.metadata);
    await protect(context, CLONED, source, 'app/data', signal);
    expect(now().metadata.finalizers).toEqual(['hawser.dev/copy-to-acme-protection']);
    change(CLAIMS, source.metadata, { metadata: { deletionTimestamp: 'now' } });
    await copy();
    await protect(context, CLONED, now(), undefined, signal);
    expect([volume().metadata.name, now().metadata.finalizers]).toEqual(['pvc-u', []]);
  });
});

it('takes a snapshot that was refused during a move, once that has ended', async () => {
  const { context, controller, put, all } = setUp();
  const spec = { driver: DRIVER, source: { volumeHandle: 'h' }, volumeSnapshotRef: { uid: 'v' } };
  put(SNAPSHOT_CONTENTS, { metadata: { name: 'sc' }, spec });
  controller.createSnapshot.mockRejectedValueOnce(new Unavailable('It is being moved.'));
  await expect(reconcileSnapshot(context, 'sc', signal)).rejects.toThrow('being moved');
  await reconcileSnapshot(context, 'sc', signal);
  expect(all(SNAPSHOT_CONTENTS)[0].status).toMatchObject({ readyToUse: true });
});

import { NODES } from '@hawser/kube';
import { Refused } from '@hawser/sdk';
import { expect, it, jest } from '@jest/globals';
import { fakeCluster } from '../../../test/fake-cluster.js';
import { CLASSES, CSI_NODES, SECRETS, SNAPSHOT_CLASSES, SNAPSHOT_CONTENTS, VOLUMES } from '../src/kinds.js';
import { reportTakeover } from '../src/takeover/report.js';

const driver = 'old.example';
const { signal } = new AbortController();

function setUp() {
  const cluster = fakeCluster();
  const inspect = jest.fn(async ({ handle }) => {
    if (handle === 'odd') throw new Refused('Its layout is unknown.');
    return { ref: `pool/${handle}`, isStatic: handle === 'by-hand' };
  });
  const validateClass = async ({ parameters }) => {
    if (parameters.encryptionType) throw new Refused('File encryption is refused.');
  };
  const volume = (name, csi = {}, metadata = {}) =>
    cluster.put(VOLUMES, { metadata: { name, ...metadata }, spec: { csi: { driver, volumeHandle: name, ...csi } } });
  const node = (name, topologyKeys) => {
    cluster.put(NODES, { metadata: { name } });
    cluster.put(CSI_NODES, { metadata: { name }, spec: { drivers: [{ name: driver, topologyKeys }] } });
  };
  // With only these two methods, a write would throw.
  const { get, list } = cluster.client;
  const report = (isTakenOver = false, client = { get, list }) =>
    reportTakeover(client, { backend: 'ceph', isTakenOver, inspect, validateClass }, driver, signal);
  return { ...cluster, inspect, volume, node, report };
}

it("lists each of the driver's objects, with the reason if it is not ready", async () => {
  const { put, volume, report, inspect } = setUp();
  const secret = { name: 'key', namespace: 'ceph' };
  put(SECRETS, { metadata: secret, data: { userID: btoa('csi') } });
  put(CLASSES, { metadata: { name: 'fast' }, provisioner: driver });
  put(CLASSES, { metadata: { name: 'files' }, provisioner: driver, parameters: { encryptionType: 'file' } });
  const missing = { 'csi.storage.k8s.io/secret-name': 'gone', 'csi.storage.k8s.io/secret-namespace': 'ceph' };
  put(CLASSES, { metadata: { name: 'locked' }, provisioner: driver, parameters: missing });
  put(CLASSES, { metadata: { name: 'others' }, provisioner: 'third.example' });
  put(SNAPSHOT_CLASSES, { metadata: { name: 'snaps' }, driver });
  volume('good', { nodeStageSecretRef: secret });
  volume('by-hand');
  volume('odd');
  volume('keyless', { nodeStageSecretRef: { ...secret, name: 'gone' } });
  volume('mistyped', {}, { annotations: { 'hawser.dev/failover': 'yes' } });
  volume('others', { driver: 'third.example' });
  put(SNAPSHOT_CONTENTS, { metadata: { name: 'taken' }, spec: { driver, source: { snapshotHandle: 'snap' } } });
  put(SNAPSHOT_CONTENTS, { metadata: { name: 'begun' }, spec: { driver, source: { volumeHandle: 'good' } } });

  const { objects, next } = await report();
  expect(objects.map(({ name, ready, detail }) => [name, ready, detail])).toEqual(
    [
      ['fast', true, "Hawser's own"],
      ['files', false, 'File encryption'],
      ['locked', false, 'ceph/gone does not exist'],
      ['snaps', true, "Hawser's own"],
      ['good', true, 'pool/good'],
      ['by-hand', true, 'static'],
      ['odd', false, 'layout is unknown'],
      ['keyless', false, 'ceph/gone does not exist'],
      ['mistyped', false, 'auto or manual'],
      ['taken', true, 'pool/snap'],
      ['begun', false, 'not been taken yet'],
    ].map(([name, ready, text]) => [name, ready, expect.stringContaining(text)]),
  );
  expect(inspect).toHaveBeenCalledWith(expect.objectContaining({ handle: 'good' }), { userID: 'csi' });
  expect(next).toContain('Fix what is not ready');
});

it('gives the next step at each stage', async () => {
  const { volume, node, report } = setUp();
  await expect(report()).rejects.toThrow('in this cluster names the driver');
  volume('good');
  node('a', ['hawser.dev/node']);
  node('b');
  expect((await report()).next).toContain('spec.takeOver of the StorageBackend ceph');
  expect(await report(true)).toMatchObject({ oldNodes: ['b'], next: expect.stringContaining('Drain node b') });
  node('b', ['hawser.dev/node', 'kubernetes.io/os']);
  expect((await report(true)).oldNodes).toEqual(['b']);
  node('b', ['hawser.dev/node']);
  expect((await report(true)).next).toMatch(/^None/);
});

it('works on a cluster without snapshots', async () => {
  const { client, volume, report } = setUp();
  volume('good');
  const list = (resource) =>
    resource.apiVersion.startsWith('snapshot') ? Promise.reject(new Refused('No CRD.')) : client.list(resource);
  expect((await report(false, { ...client, list })).objects).toHaveLength(1);
});

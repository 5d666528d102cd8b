// ZFS LocalPV's custom resources, kept right with the rights that the chart gives a controller.
import { readFileSync, writeFileSync } from 'node:fs';
import { type KubeClient, connectKube } from '@hawser/kube';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { zfsLocalPvRecords as records } from '../../../packages/kube-controllers/src/takeover/zfs-localpv.js';
import { type KubeAccess, installAccounts, reachKube } from '../kube-access.js';
import { type KubeLab, LAB_START_MS, eventually, startKube } from '../labs.js';
import { LOCALPV, LOCALPV_CRDS, handleOf, newSnapshot, newVolume, recordOf } from '../zfs-localpv.js';

let kube: KubeLab;
let access: KubeAccess;
let client: KubeClient;

const signal = new AbortController().signal;
const foreign = (name: string) =>
  ({ driver: LOCALPV, kind: name.includes('@') ? 'snapshot' : 'volume', handle: handleOf(name) }) as const;
const left = async () => (await kube.get('zfsvolumes,zfssnapshots', '-A')).items.map(({ metadata }) => metadata.name);
const readJson = (path: string) => JSON.parse(readFileSync(path, 'utf8'));

beforeAll(async () => {
  kube = await startKube();
  const { users } = readJson((await installAccounts(kube)).controller);
  access = await reachKube(kube);
  writeFileSync(access.kubeconfig, JSON.stringify({ ...readJson(access.kubeconfig), users }));
  client = await connectKube(access);
}, LAB_START_MS);

afterAll(async () => {
  client?.close();
  await access?.close();
  await kube?.stop();
});

it('has nothing to do without the definitions', async () => {
  const volume = newVolume('tank');
  await records.expanded(client, handleOf(volume), 2 ** 30, signal);
  await records.deleted(client, foreign(volume), signal);
  expect(await records.locateSnapshot!(client, handleOf(newSnapshot(volume)), signal)).toBeUndefined();
});

describe('with the definitions', () => {
  beforeAll(async () => {
    await kube.apply(...LOCALPV_CRDS);
    await eventually(left);
  });

  it('raises the capacity, and never lowers it', async () => {
    const volume = newVolume('tank');
    await kube.apply(recordOf(volume, 'node1'));
    for (const size of [2 ** 30, 2 ** 29]) await records.expanded(client, handleOf(volume), size, signal);
    expect((await kube.get('zfsvolume', handleOf(volume))).spec).toEqual({
      capacity: String(2 ** 30),
      ownerNodeID: 'node1',
      poolName: 'tank',
    });
  });

  it('removes the record of that very handle, however often it is asked', async () => {
    const before = await left();
    const volume = newVolume('tank');
    const snapshot = newSnapshot(volume);
    const [, name] = snapshot.split('@');
    await kube.apply(recordOf(volume, 'node1'), recordOf(snapshot, 'node1', { namespace: 'hawser' }));
    for (const other of [`${newVolume('tank')}@${name}`, name, 'a,metadata.name!=b'])
      await records.deleted(client, foreign(other), signal);
    expect(await left()).toHaveLength(before.length + 2);

    for (const gone of [volume, volume]) await records.deleted(client, foreign(gone), signal);
    expect((await left()).sort()).toEqual([...before, name].sort());
    await records.deleted(client, foreign(snapshot), signal);
    expect(await left()).toEqual(before);
  });

  it("refuses a deletion that the record's finalizers forbid, or if it has a namesake", async () => {
    const [free, kept, twice] = [newVolume('tank'), newVolume('tank'), newVolume('tank')];
    const [unmanaged, halfDone] = [newVolume('tank'), newVolume('tank')];
    await kube.apply(
      recordOf(unmanaged, 'node1', { finalizers: [] }),
      recordOf(halfDone, 'node1', { finalizers: [], annotations: { 'hawser.dev/data-deleted': 'yes' } }),
      recordOf(free, 'node1'),
      recordOf(kept, 'node1', { finalizers: ['zfs.openebs.io/finalizer', 'example.com/keep'] }),
      ...['default', 'hawser'].map((namespace) => recordOf(twice, 'node1', { namespace })),
    );
    const check = (name: string) => records.checkDeletion!(client, foreign(name), signal);
    await check(free);
    await check(halfDone);
    await expect(check(unmanaged)).rejects.toThrow(/lacks the finalizer/);
    await expect(check(kept)).rejects.toThrow(/has the finalizer example.com\/keep/);
    await expect(check(twice)).rejects.toThrow(/more than one ZFSVolume/);
  });

  it("finds a snapshot's node by its id, or by its name if it has none", async () => {
    await kube.kubectl('label', 'node', 'node2', 'openebs.io/nodeid=rack-7');
    for (const [id, node] of [['node1', 'node1'], ['rack-7', 'node2'], ['node2']]) {
      const snapshot = newSnapshot(newVolume('tank/k8s'));
      await kube.apply(recordOf(snapshot, id));
      const attributes = { 'openebs.io/poolname': 'tank/k8s' };
      expect(await records.locateSnapshot!(client, handleOf(snapshot), signal)).toEqual({ node, attributes });
    }
  });
});

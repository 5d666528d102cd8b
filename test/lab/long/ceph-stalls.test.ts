import backend from '@hawser/backend-ceph';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { FilesystemFinder } from '../../../packages/backend-ceph/src/cephfs/filesystems.js';
import { OtherClients } from '../../../packages/backend-ceph/src/cephfs/other-clients.js';
import { LAB_START_MS, eventually } from '../labs.js';
import { healthy, specOf, stallingAt } from '../suites/ceph/calls.js';
import { type Harness, MIB, startHarness } from '../suites/ceph/harness.js';
import { subvolumeOf, whileStopped } from '../suites/ceph/manager.js';

const CEPHFS = { fsName: 'cephfs' };

let harness: Harness;

beforeAll(async () => void (harness = await startHarness()), LAB_START_MS);
afterAll(() => harness?.stop());

it('takes no snapshot and deletes no volume on the word of a manager whose metadata server is stalled', async () => {
  const { create, controller, json } = harness;
  const [source, doomed] = [await create(CEPHFS), await create(CEPHFS)];
  const request = { name: 'stalled', volume: source.handle };
  await whileStopped(harness, 'mds', async () => {
    const outcomes = await Promise.allSettled([controller.createSnapshot(request), controller.deleteVolume(doomed)]);
    expect(outcomes).toMatchObject([{ reason: { code: 'Unavailable' } }, { reason: { code: 'Unavailable' } }]);
  });
  await eventually(() => controller.createSnapshot(request));
  await controller.deleteVolume(doomed);
  const { subvolume } = await subvolumeOf(harness, source.name);
  expect(await json(`ceph fs subvolume snapshot ls cephfs ${subvolume} csi`)).toHaveLength(1);
  expect(await json('ceph fs subvolume ls cephfs csi')).toEqual([{ name: subvolume }]);
});

it("does not take a replaying metadata server's word that nobody has mounted a subvolume", async () => {
  const { create, controller, json, leader, one, sh } = harness;
  const [volume, path] = [await create({ ...CEPHFS, mounter: 'fuse' }), harness.path()];
  await one.mount({ handle: volume.handle, path });
  const lookForMounts = async () => {
    const context = await leader.resolve(FilesystemFinder).named(undefined, 'cephfs', healthy());
    await leader.resolve(OtherClients).refuse(context, volume.attributes.subvolumePath, async () => false, healthy());
  };
  // Its successor cannot read the journal.
  await sh('ceph osd pause');
  try {
    await sh('ceph mds fail cephfs:0');
    await eventually(async () => expect(await sh('ceph mds stat')).toContain('up:replay'));
    expect(await json('ceph tell mds.cephfs:0 session ls')).toEqual([]);
    await expect(lookForMounts()).rejects.toThrow('is recovering');
  } finally {
    await sh('ceph osd unpause');
  }
  await eventually(() => expect(lookForMounts()).rejects.toThrow('is mounted by the Ceph client'), 120_000);
  await one.unmount({ path });
  await eventually(() => controller.deleteVolume(volume));
});

it('ends at the larger quota when a controller stalls until its lease has expired', async () => {
  const [volumes, expansion] = [harness.leader.resolve(backend.volumes), harness.leader.resolve(backend.expansion!)];
  const { ref } = await volumes.create(specOf('outstayed', CEPHFS), healthy());
  const late = stallingAt(/subvolume resize/, () => expansion.expand(ref, 64 * MIB, healthy()));
  expect(await expansion.expand(ref, 32 * MIB, late)).toBe(64 * MIB);
  expect(await subvolumeOf(harness, 'outstayed')).toMatchObject({ bytes_quota: 64 * MIB });
});

it('makes more copies at once than the manager has threads for', async () => {
  const [volumes, snapshots] = [harness.leader.resolve(backend.volumes), harness.leader.resolve(backend.snapshots!)];
  await harness.sh('ceph config set mgr mgr/volumes/max_concurrent_clones 1');
  await harness.sh('ceph config set mgr mgr/volumes/snapshot_clone_delay 10');
  const { ref } = await volumes.create(specOf('popular', CEPHFS), healthy());
  const snapshot = await snapshots.createSnapshot(ref, specOf('of-popular', {}), healthy());
  const restore = (name: string, call) => snapshots.restore(snapshot.ref, specOf(name, CEPHFS), call);
  const first = healthy();
  first.step = async (doing, work) => {
    const result = await work();
    if (doing.includes('snapshot clone')) await restore('second-copy', healthy());
    return result;
  };
  await restore('first-copy', first);
  for (const name of ['first-copy', 'second-copy'])
    expect(await subvolumeOf(harness, name)).toMatchObject({ type: 'clone', state: 'complete' });
});

it('does not wait for good to learn that a pool is missing, or say so unasked', async () => {
  const volumes = harness.leader.resolve(backend.volumes);
  await whileStopped(harness, 'mon', async () => {
    await expect(volumes.get('default/999/image', healthy())).rejects.toMatchObject({ code: 'Unavailable' });
  });
  expect(await eventually(() => volumes.get('default/999/image', healthy()))).toBeUndefined();
});

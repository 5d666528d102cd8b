import { expect, it } from '@jest/globals';
import { outcome, startCsi } from './harness.js';

async function withGroup() {
  const csi = await startCsi();
  const request = { name: 'nightly', sourceVolumeIds: [await csi.create('data'), await csi.create('wal')] };
  const group = (await csi.groupController.createVolumeGroupSnapshot(request)).groupSnapshot!;
  const snapshotIds = group.snapshots.map(({ snapshotId }) => snapshotId);
  return { ...csi, request, group, target: { groupSnapshotId: group.groupSnapshotId, snapshotIds } };
}

it('takes a group once, names it on each member, and deletes the members with it', async () => {
  const { controller, groupController, request, group, target } = await withGroup();
  const { groupSnapshotId } = target;
  expect(group).toMatchObject({
    readyToUse: true,
    creationTime: expect.any(Date),
    snapshots: request.sourceVolumeIds.map((sourceVolumeId) => ({ sourceVolumeId, groupSnapshotId, readyToUse: true })),
  });
  const again = { ...request, sourceVolumeIds: request.sourceVolumeIds.toReversed() };
  expect(await groupController.createVolumeGroupSnapshot(again)).toEqual({ groupSnapshot: group });
  expect(await groupController.getVolumeGroupSnapshot(target)).toEqual({ groupSnapshot: group });
  expect(await controller.getSnapshot({ snapshotId: target.snapshotIds[0] })).toEqual({ snapshot: group.snapshots[0] });
  expect((await controller.listSnapshots()).entries.map(({ snapshot }) => snapshot.groupSnapshotId)).toEqual([
    groupSnapshotId,
    groupSnapshotId,
  ]);

  await groupController.deleteVolumeGroupSnapshot(target);
  expect((await controller.listSnapshots()).entries).toEqual([]);
  expect(await outcome(groupController.getVolumeGroupSnapshot(target))).toMatch(/^NOT_FOUND/);
  expect(await outcome(groupController.deleteVolumeGroupSnapshot(target))).toBe('OK');
});

it("refuses with the specification's codes, and leaves the group whole", async () => {
  const { controller, groupController, request, target } = await withGroup();
  const {
    createVolumeGroupSnapshot: create,
    getVolumeGroupSnapshot: get,
    deleteVolumeGroupSnapshot: remove,
  } = groupController;
  const [data] = request.sourceVolumeIds;
  const mismatch = { ...target, snapshotIds: target.snapshotIds.slice(1) };
  const cases: [() => Promise<unknown>, RegExp][] = [
    [() => create({ name: 'other' }), /^INVALID_ARGUMENT: .*source_volume_ids/],
    [() => create({ name: 'other', sourceVolumeIds: [data, data] }), /^INVALID_ARGUMENT: .*once/],
    [() => create({ ...request, name: 'other', parameters: { freeze: 'never' } }), /^INVALID_ARGUMENT: .*freeze/],
    [() => create({ ...request, sourceVolumeIds: [data] }), /^ALREADY_EXISTS/],
    [() => create({ ...request, parameters: { freeze: 'require' } }), /^ALREADY_EXISTS/],
    [() => get(mismatch), /^INVALID_ARGUMENT: .*other members/],
    [() => remove(mismatch), /^INVALID_ARGUMENT: .*other members/],
    [() => controller.deleteSnapshot({ snapshotId: target.snapshotIds[0] }), /^INVALID_ARGUMENT: .*part of the group/],
  ];
  for (const [call, expected] of cases) expect(await outcome(call())).toMatch(expected);
  expect((await controller.listSnapshots()).entries.map(({ snapshot }) => snapshot.snapshotId).sort()).toEqual(
    target.snapshotIds.toSorted(),
  );
});

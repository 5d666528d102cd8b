import { InvalidArgument, NotFound, Refused, Timeout } from '@hawser/sdk';
import { groupSnapshotHandle } from '@hawser/sdk/engine';
import { describe, expect, it } from '@jest/globals';
import { GROUP_SNAPSHOT_CLASSES, GROUP_SNAPSHOT_CONTENTS, SECRETS, SNAPSHOT_CONTENTS } from '../src/kinds.js';
import { reconcileGroupSnapshot } from '../src/volumes/group-snapshots.js';
import { reconcileSnapshot } from '../src/volumes/snapshots.js';
import { DRIVER, setUp, signal } from './volume-harness.js';

const NOTE = 'groupsnapshot.storage.kubernetes.io';
const BEING_CREATED = `${NOTE}/volumegroupsnapshot-being-created`;
const [CONTENTS] = GROUP_SNAPSHOT_CONTENTS;
const [CLASSES] = GROUP_SNAPSHOT_CLASSES;
const createdAt = '2026-01-01T00:00:00.000Z';
const snapshots = ['a', 'b'].map((volume) => ({ handle: `s-${volume}`, volume, size: 5, createdAt, group: 'g' }));
const GROUP = { handle: 'g', snapshots, createdAt };
const EXISTING = { groupSnapshotHandles: { volumeGroupSnapshotHandle: 'g', volumeSnapshotHandles: ['s-a', 's-b'] } };

function requested({
  source = { volumeHandles: ['b', 'a'] },
  policy = 'Delete',
  parameters = {},
  annotations = {},
} = {}) {
  const rig = setUp();
  rig.controller.createGroupSnapshot.mockResolvedValue(GROUP);
  rig.controller.getGroupSnapshot.mockResolvedValue(GROUP);
  rig.put(SECRETS, { metadata: { name: 'gc', namespace: 'app' }, data: { key: btoa('secret') } });
  rig.put(CLASSES, { metadata: { name: 'c' }, parameters });
  const spec = { driver: DRIVER, deletionPolicy: policy, volumeGroupSnapshotClassName: 'c', source };
  const { metadata } = rig.put(CONTENTS, {
    metadata: { name: 'gc', annotations },
    spec: { ...spec, volumeGroupSnapshotRef: { uid: 'v' } },
  });
  const step = () => reconcileGroupSnapshot(rig.context, 'gc', signal);
  const now = () => rig.read(CONTENTS, metadata);
  return {
    ...rig,
    step,
    now,
    /** Returns the handles that were deleted. */
    async remove() {
      const annotations = { [`${NOTE}/volumegroupsnapshot-being-deleted`]: 'yes' };
      rig.change(CONTENTS, metadata, { metadata: { deletionTimestamp: 'now', annotations } });
      await step();
      expect(now().metadata.finalizers ?? []).toEqual([]);
      return rig.controller.deleteGroupSnapshot.mock.calls.map(([{ handle }]) => handle);
    },
  };
}

describe('a new group', () => {
  const withSecret = (name) => ({
    [`${NOTE}/deletion-secret-name`]: name,
    [`${NOTE}/deletion-secret-namespace`]: 'app',
  });

  it('is protected and marked before it is taken, once, with its class and its Secret', async () => {
    const parameters = { freeze: 'require' };
    const { step, now, controller } = requested({ parameters, annotations: withSecret('gc') });
    let during;
    controller.createGroupSnapshot.mockImplementation(async () => ((during = now().metadata), GROUP));
    await step().then(step);
    expect(during).toMatchObject({ finalizers: [expect.any(String)], annotations: { [BEING_CREATED]: 'yes' } });
    expect(controller.createGroupSnapshot.mock.calls).toEqual([
      [
        { name: 'groupsnapshot-v', volumes: ['b', 'a'], parameters },
        { secrets: { key: 'secret' }, signal },
      ],
    ]);
    expect(now().metadata.annotations).toEqual(withSecret('gc'));
  });

  const pairs = ['a', 'b'].map((volumeHandle) => ({ volumeHandle, snapshotHandle: `s-${volumeHandle}` }));
  const infos = pairs.map((pair) => ({ ...pair, restoreSize: 5, creationTime: 1767225600e9, readyToUse: true }));
  it.each([
    ['v1', { volumeSnapshotInfoList: infos }],
    ['v1beta2', { volumeSnapshotInfoList: infos }],
    ['v1beta1', { volumeSnapshotHandlePairList: pairs }],
  ])('lists its members as %s does, and loses an earlier error', async (version, members) => {
    const { step, now, client, controller } = requested();
    const { get } = client;
    client.get = (resource, name) =>
      resource.apiVersion.endsWith(`/${version}`) ? get(resource, name) : Promise.reject(new Refused('No such kind.'));
    controller.createGroupSnapshot.mockRejectedValueOnce(new Timeout('Stuck.'));
    await expect(step()).rejects.toThrow('Stuck.');
    expect(now().status).toMatchObject({ readyToUse: false, error: { message: 'Stuck.' } });
    await step();
    expect(now().status).toEqual({
      volumeGroupSnapshotHandle: 'g',
      creationTime: createdAt,
      readyToUse: true,
      ...members,
    });
  });

  it.each([
    ['Delete', ['g']],
    ['Retain', []],
  ])('under %s deletes %j', async (policy, deleted) => {
    const { step, remove } = requested({ policy });
    await step();
    expect(await remove()).toEqual(deleted);
  });

  const byName = [groupSnapshotHandle('acme', 'groupsnapshot-v')];
  it.each([
    [[new InvalidArgument('No.')], 'Delete', []],
    [[new Refused('No.')], 'Delete', byName],
    [[new Timeout('No.')], 'Retain', byName],
    [[new Timeout('No.'), new InvalidArgument('No.')], 'Delete', byName],
  ])('that failed with %s leaves nothing under %s, even with its class gone', async (errors, policy, deleted) => {
    const { step, remove, controller, client } = requested({ policy });
    for (const error of errors) {
      controller.createGroupSnapshot.mockRejectedValueOnce(error);
      await expect(step()).rejects.toThrow('No.');
    }
    await client.delete(CLASSES, { name: 'c' });
    expect(await remove()).toEqual(deleted);
    expect(controller.createGroupSnapshot).toHaveBeenCalledTimes(errors.length);
  });

  it.each([
    [{ parameters: { 'csi.storage.k8s.io/group-snapshoter-secret-name': 'x' } }, 'nearest known one'],
    [{ annotations: withSecret('absent') }, 'app/absent does not exist'],
  ])('with %j is not begun, and can be deleted', async (options, message) => {
    const { step, now, remove, controller } = requested(options);
    await expect(step()).rejects.toThrow(message);
    expect(now().status.error.message).toContain(message);
    expect([await remove(), controller.createGroupSnapshot.mock.calls]).toEqual([[], []]);
  });

  it("whose Secret is gone stays until the driver's own credentials find it", async () => {
    const { step, remove, client, controller } = requested({ annotations: withSecret('gc') });
    await step();
    await client.delete(SECRETS, { name: 'gc', namespace: 'app' });
    controller.getGroupSnapshot.mockRejectedValueOnce(new NotFound('No.'));
    await expect(remove()).rejects.toThrow('did not find');
    expect(await remove()).toEqual(['g']);
  });
});

it('looks up a group that exists with the get Secret, and does not delete one that it never found', async () => {
  const stem = 'csi.storage.k8s.io/group-snapshotter-get-secret';
  const parameters = { [`${stem}-name`]: '${volumegroupsnapshotcontent.name}', [`${stem}-namespace`]: 'app' };
  const { step, remove, controller } = requested({ source: EXISTING, parameters });
  controller.getGroupSnapshot.mockRejectedValue(new InvalidArgument('Other members.'));
  await expect(step()).rejects.toThrow('Other members.');
  expect(controller.getGroupSnapshot.mock.calls).toEqual([
    [
      { handle: 'g', snapshots: ['s-a', 's-b'] },
      { secrets: { key: 'secret' }, signal },
    ],
  ]);
  expect(await remove()).toEqual([]);
});

it.each([
  [
    'the snapshot controller made',
    { volumeHandle: 'a' },
    { 'groupsnapshot.storage.k8s.io/volumeGroupSnapshotHandle': 'g' },
  ],
  ['an administrator wrote', { snapshotHandle: 's-a' }, {}],
])("neither takes nor deletes the snapshot of a member's content that %s", async (_title, source, annotations) => {
  const { context, controller, put, read, change } = setUp();
  const PREFIX = 'snapshot.storage.kubernetes.io';
  controller.getSnapshot.mockResolvedValue(snapshots[0]);
  const { metadata } = put(SNAPSHOT_CONTENTS, {
    metadata: { name: 'm', annotations, finalizers: [`${PREFIX}/volumesnapshotcontent-bound-protection`] },
    spec: { driver: DRIVER, deletionPolicy: 'Delete', source, volumeSnapshotRef: { uid: 'v' } },
  });
  const after = async (patch) => {
    change(SNAPSHOT_CONTENTS, metadata, patch);
    await reconcileSnapshot(context, 'm', signal);
    return read(SNAPSHOT_CONTENTS, metadata);
  };
  await after({});
  // All that a snapshot controller for v1beta1 writes.
  const { status } = await after({ status: { snapshotHandle: 's-a' } });
  expect(status).toMatchObject({ readyToUse: true, restoreSize: 5, volumeGroupSnapshotHandle: 'g' });
  expect(controller.getSnapshot.mock.calls.map(([request]) => request)).toEqual([{ handle: 's-a' }]);
  const deleting = { deletionTimestamp: 'now', annotations: { [`${PREFIX}/volumesnapshot-being-deleted`]: 'yes' } };
  expect((await after({ metadata: deleting })).metadata.finalizers).toEqual([]);
  expect([controller.createSnapshot.mock.calls, controller.deleteSnapshot.mock.calls]).toEqual([[], []]);
});

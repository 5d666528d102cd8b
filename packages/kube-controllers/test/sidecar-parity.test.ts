import { HawserError, InUse, PermissionDenied, Timeout, Unavailable } from '@hawser/sdk';
import { describe, expect, it, jest } from '@jest/globals';
import {
  ATTACHMENTS,
  CLAIMS,
  GROUP_SNAPSHOT_CONTENTS,
  SECRETS,
  SNAPSHOTS,
  SNAPSHOT_CLASSES,
  SNAPSHOT_CONTENTS,
  VOLUMES,
} from '../src/kinds.js';
import { reconcileAttachment } from '../src/volumes/attachments.js';
import { reclaim } from '../src/volumes/reclaiming.js';
import { waitUntilServed } from '../src/volumes/reconciler.js';
import { reconcileSnapshot } from '../src/volumes/snapshots.js';
import { CLONED, RESTORED, protect } from '../src/volumes/source-protection.js';
import { DRIVER, PV, setUp, signal } from './volume-harness.js';

const CSI = 'csi.storage.k8s.io';
const PROVISIONERS = 'external-provisioner.volume.kubernetes.io/finalizer';
const ATTACHERS = 'external-attacher/csi-acme-example';
const DELETING = { deletionTimestamp: 'now' };

const naming = (stem, name) => ({ [`${CSI}/${stem}-name`]: name, [`${CSI}/${stem}-namespace`]: 'app' });
const secret = (name) => ({ metadata: { name, namespace: 'app' }, data: { key: btoa(name) } });
const recorded = ({ record }) => record.mock.calls.map(([, type, reason]) => `${type} ${reason}`);

describe('a class', () => {
  it('has a default Secret for each use that names none', async () => {
    const { storageClass, provision, claim, put, controller, volume } = setUp();
    storageClass.parameters = { ...naming('secret', 'all'), ...naming('node-stage-secret', 'stage') };
    put(SECRETS, secret('all'));
    await provision(claim);
    expect(controller.createVolume.mock.calls[0][1].secrets).toEqual({ key: 'all' });
    const refs = Object.entries(volume().spec.csi).filter(([key]) => key.endsWith('SecretRef'));
    expect(refs.map(([, { name }]) => name)).toEqual(['all', 'all', 'stage', 'all', 'all']);
  });

  it.each([
    [`${CSI}/provisoner-secret-name`, `nearest known one is "${CSI}/provisioner-secret-name"`],
    [`${CSI}/pvc/name`, `"${CSI}/pvc/name" is unknown`],
    [`${CSI}/secret-name`, `must give both ${CSI}/secret-name and`],
  ])('is refused for %s', async (key, message) => {
    const { storageClass, provision, claim, controller } = setUp();
    storageClass.parameters = { [key]: 'x' };
    await expect(provision(claim)).rejects.toThrow(message);
    expect(controller.createVolume).not.toHaveBeenCalled();
  });

  it('may have keys that only the standard sidecars use, and keys in any case', async () => {
    const { storageClass, provision, claim, volume } = setUp();
    storageClass.parameters = { ...naming('controller-modify-secret', 'x'), [`${CSI}/fsType`]: 'xfs' };
    await provision(claim);
    expect(volume().spec.csi.volumeHandle).toBe('h');
  });
});

describe('the source of a copy', () => {
  function withSource(driver, metadata = {}) {
    const rig = setUp();
    const spec = { claimRef: { uid: 's' }, csi: { driver, volumeHandle: 'h' } };
    if (driver) rig.put(VOLUMES, { metadata: { name: 'pv' }, spec });
    const name = { name: 'source', namespace: 'app', uid: 's' };
    return { ...rig, source: rig.put(CLAIMS, { metadata: { ...name, ...metadata }, spec: { volumeName: 'pv' } }) };
  }
  const held = { finalizers: [CLONED.finalizer] };

  it.each([
    ['is protected while a claim waits', DRIVER, {}, 'app/copy', true],
    ['stays protected once it is deleted', DRIVER, { ...held, ...DELETING }, 'app/copy', true],
    ['is released when none waits', DRIVER, held, undefined, false],
    ['is released when its PV is gone', undefined, { ...held, ...DELETING }, 'app/copy', false],
    ['is not protected if it was deleted first', DRIVER, DELETING, 'app/copy', false],
    ['is not protected for another driver', 'other', {}, 'app/copy', false],
    ['is not released for another driver', 'other', held, undefined, true],
  ])('%s', async (_title, driver, metadata, waiter, expected) => {
    const { context, source, read } = withSource(driver, metadata);
    await protect(context, CLONED, source, waiter, signal);
    expect(read(CLAIMS, source.metadata).metadata.finalizers ?? []).toEqual(expected ? held.finalizers : []);
  });

  it('is a snapshot, which is protected until its content is gone', async () => {
    const { context, put, all, client } = setUp();
    put(SNAPSHOT_CONTENTS, { metadata: { name: 'sc' }, spec: { driver: DRIVER } });
    put(SNAPSHOTS, { metadata: { name: 's' }, status: { boundVolumeSnapshotContentName: 'sc' } });
    const step = () => protect(context, RESTORED, all(SNAPSHOTS)[0], 'app/copy', signal);
    await step();
    expect(all(SNAPSHOTS)[0].metadata.finalizers).toEqual([RESTORED.finalizer]);
    await client.delete(SNAPSHOT_CONTENTS, { name: 'sc' });
    await step();
    expect(all(SNAPSHOTS)[0].metadata.finalizers).toEqual([]);
  });

  it('can be copied after its deletion only if it is protected', async () => {
    const { provision, claim, source, change, volume } = withSource(DRIVER, DELETING);
    const copy = { ...claim, spec: { ...claim.spec, dataSource: { kind: 'PersistentVolumeClaim', name: 'source' } } };
    await expect(provision(copy)).rejects.toThrow('being deleted');
    change(CLAIMS, source.metadata, { metadata: held });
    await provision(copy);
    expect(volume().spec.claimRef.uid).toBe('u');
  });
});

describe('a PV', () => {
  /** Its claim was deleted `minutes` ago. */
  async function released(metadata = {}, { minutes = 0, policy = 'Delete' } = {}) {
    const rig = setUp(policy);
    await rig.provision(rig.claim);
    await rig.client.delete(CLAIMS, rig.claim.metadata);
    const lastPhaseTransitionTime = new Date(Date.now() - minutes * 60_000).toISOString();
    rig.change(VOLUMES, PV, { metadata, status: { phase: 'Released', lastPhaseTransitionTime } });
    rig.events.record.mockClear();
    // As the API server does, for an object with finalizers.
    rig.client.delete = async () => rig.change(VOLUMES, PV, { metadata: DELETING });
    return { ...rig, step: (attachedTo) => reclaim(rig.context, rig.volume(), attachedTo, signal) };
  }
  const sidecars = { finalizers: [PROVISIONERS, ATTACHERS, 'other'] };
  const foreign = { annotations: { 'pv.kubernetes.io/provisioned-by': 'other' } };

  it.each([
    ['Delete', {}, undefined, ['other']],
    ['Delete', {}, 'n1', sidecars.finalizers],
    ['Delete', { ...foreign, ...DELETING }, undefined, [PROVISIONERS, 'other']],
    ['Retain', {}, undefined, [ATTACHERS, 'other']],
    ['Retain', DELETING, 'n1', [ATTACHERS, 'other']],
    ['Retain', DELETING, undefined, ['other']],
  ])('that the sidecars made, under %s with %j and attached to %s, keeps %j', async (policy, metadata, node, left) => {
    const { step, volume } = await released({ ...sidecars, ...metadata }, { policy });
    await step(node);
    expect(volume().metadata.finalizers).toEqual(left);
  });

  it('waits without a warning while its volume is detached and unmounted', async () => {
    const { step, controller, events, volume } = await released();
    controller.deleteVolume.mockRejectedValueOnce(new InUse('Held by node n1.'));
    expect([await step('n1'), await step(), await step()]).toEqual([expect.any(Number), expect.any(Number), undefined]);
    expect(recorded(events)).toEqual(['Normal VolumeDeletePending', 'Normal VolumeDeletePending']);
    expect([controller.deleteVolume.mock.calls.length, volume().metadata.finalizers]).toEqual([2, []]);
  });

  it('warns once its volume has been in use for too long', async () => {
    const { step, controller, events } = await released({}, { minutes: 6 });
    controller.deleteVolume.mockRejectedValueOnce(new InUse('Held by node n1.'));
    await expect(step()).rejects.toThrow('Held by node n1.');
    expect(recorded(events)).toEqual(['Warning VolumeFailedDelete']);
  });
});

it('withdraws a grant that the standard attacher made', async () => {
  const { context, controller, provision, claim, put, all } = setUp();
  await provision(claim);
  const spec = { attacher: DRIVER, nodeName: 'n1', source: { persistentVolumeName: PV.name } };
  put(ATTACHMENTS, { metadata: { name: 'va', finalizers: [ATTACHERS], ...DELETING }, spec });
  await reconcileAttachment(context, 'va', signal);
  expect(controller.withdraw.mock.calls[0][0]).toEqual({ handle: 'h', node: 'n1' });
  expect(all(ATTACHMENTS)[0].metadata.finalizers).toEqual([]);
});

describe('a snapshot', () => {
  const NOTE = 'snapshot.storage.kubernetes.io';

  function requested(source, parameters = {}) {
    const rig = setUp();
    rig.put(SNAPSHOT_CLASSES, { metadata: { name: 'c' }, parameters });
    const spec = { driver: DRIVER, deletionPolicy: 'Delete', volumeSnapshotClassName: 'c', source };
    const { metadata } = rig.put(SNAPSHOT_CONTENTS, {
      metadata: { name: 'sc', finalizers: [`${NOTE}/volumesnapshotcontent-bound-protection`] },
      spec: { ...spec, volumeSnapshotRef: { uid: 'v' } },
    });
    const annotations = { [`${NOTE}/volumesnapshot-being-deleted`]: 'yes' };
    return {
      ...rig,
      step: () => reconcileSnapshot(rig.context, 'sc', signal),
      unwant: () => rig.change(SNAPSHOT_CONTENTS, metadata, { metadata: { ...DELETING, annotations } }),
      isReleased: () => rig.read(SNAPSHOT_CONTENTS, metadata).metadata.finalizers.length === 0,
    };
  }

  async function deletedAfterTimeout() {
    const rig = requested({ volumeHandle: 'h' });
    rig.controller.createSnapshot.mockRejectedValueOnce(new Timeout('Stuck.'));
    await expect(rig.step()).rejects.toThrow('Stuck.');
    rig.unwant();
    return rig;
  }

  const FINAL = ['PermissionDenied', 'Internal', 'Refused', 'InUse', 'AlreadyExists', 'NotFound', 'NoSpace'];
  it.each(FINAL)('that fails for good with %s can be deleted', async (code) => {
    const { controller, step, isReleased, events } = await deletedAfterTimeout();
    controller.createSnapshot.mockRejectedValue(new HawserError(code, 'No.'));
    controller.listSnapshots.mockRejectedValue(new PermissionDenied('No.'));
    await step();
    expect([isReleased(), recorded(events).at(-1)]).toEqual([true, 'Warning SnapshotAbandoned']);
  });

  it.each([
    [new Timeout('Later.'), async () => []],
    [new PermissionDenied('No.'), () => Promise.reject(new Unavailable('Later.'))],
  ])('is not given up while an answer may come (%#)', async (error, listing) => {
    const { controller, step, isReleased } = await deletedAfterTimeout();
    controller.createSnapshot.mockRejectedValue(error);
    controller.listSnapshots.mockImplementation(listing);
    await expect(step()).rejects.toThrow('Later.');
    expect(isReleased()).toBe(false);
  });

  it('is found by its name, and deleted, when its class is gone', async () => {
    const { controller, client, step, isReleased } = await deletedAfterTimeout();
    await client.delete(SNAPSHOT_CLASSES, { name: 'c' });
    controller.listSnapshots.mockResolvedValue([
      { name: 'other', handle: 'o' },
      { name: 'snapshot-v', handle: 's' },
    ]);
    await step();
    expect([isReleased(), controller.deleteSnapshot.mock.calls[0][0]]).toEqual([true, { handle: 's' }]);
  });

  it('is refused for a mistyped key of its class', async () => {
    const { step, controller } = requested({ volumeHandle: 'h' }, naming('snapshoter-secret', 'key'));
    await expect(step()).rejects.toThrow(`nearest known one is "${CSI}/snapshotter-secret-name"`);
    expect(controller.createSnapshot).not.toHaveBeenCalled();
  });

  it('that exists already is looked up with the list Secret, and is not deleted unless it was found', async () => {
    const parameters = naming('snapshotter-list-secret', '${volumesnapshotcontent.name}');
    const { step, controller, put, unwant, isReleased } = requested({ snapshotHandle: 's' }, parameters);
    put(SECRETS, secret('sc'));
    controller.getSnapshot.mockRejectedValue(new PermissionDenied('No.'));
    await expect(step()).rejects.toThrow('No.');
    expect(controller.getSnapshot.mock.calls[0][1].secrets).toEqual({ key: 'sc' });
    unwant();
    await step();
    expect([isReleased(), controller.deleteSnapshot.mock.calls]).toEqual([true, []]);
  });
});

describe('a group snapshot', () => {
  it('is watched in the version that can be listed, with one warning for a missing right', async () => {
    const { context, client, engine } = setUp();
    engine.log = { debug: jest.fn(), warn: jest.fn() };
    client.list = async ({ apiVersion }) =>
      apiVersion.endsWith('v1beta1') || Promise.reject(new PermissionDenied('No.'));
    expect(await waitUntilServed(context, GROUP_SNAPSHOT_CONTENTS, signal)).toBe(GROUP_SNAPSHOT_CONTENTS[2]);
    expect(engine.log.warn).toHaveBeenCalledTimes(1);
  });
});

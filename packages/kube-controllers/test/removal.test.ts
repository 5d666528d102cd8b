import { NotFound, PermissionDenied, Timeout } from '@hawser/sdk';
import { describe, expect, it } from '@jest/globals';
import { ATTACHMENTS, SECRETS, SNAPSHOT_CONTENTS, VOLUMES } from '../src/kinds.js';
import { reconcileAttachment } from '../src/volumes/attachments.js';
import { reclaim } from '../src/volumes/reclaiming.js';
import { reconcileSnapshot } from '../src/volumes/snapshots.js';
import { DRIVER, setUp, signal } from './volume-harness.js';

const SNAPSHOT = 'snapshot.storage.kubernetes.io';
const FOUND = 'hawser.dev/found-without-secret';
const KEY = { name: 'key', namespace: 'app' };
const DELETING = { deletionTimestamp: 'now' };
const CSI = { driver: DRIVER, volumeHandle: 'h', controllerPublishSecretRef: KEY };
const ATTACHMENT = { attacher: DRIVER, nodeName: 'n1', source: { persistentVolumeName: 'pv' } };

const naming = (stem, name = 'key') => ({ [`${stem}-name`]: name, [`${stem}-namespace`]: 'app' });
const secret = (name) => ({ metadata: { name, namespace: 'app' }, data: { key: btoa(name) } });

const snapshot = (status, annotations = {}, deletionPolicy = 'Delete') => ({
  resource: SNAPSHOT_CONTENTS,
  stem: `${SNAPSHOT}/deletion-secret`,
  object: {
    metadata: {
      finalizers: [`${SNAPSHOT}/volumesnapshotcontent-bound-protection`],
      annotations: {
        ...naming(`${SNAPSHOT}/deletion-secret`),
        [`${SNAPSHOT}/volumesnapshot-being-deleted`]: 'yes',
        ...annotations,
      },
    },
    spec: { driver: DRIVER, deletionPolicy, source: { volumeHandle: 'h' }, volumeSnapshotRef: { uid: 'v' } },
    status,
  },
  calls: ['getSnapshot', 'deleteSnapshot'],
  reconcile: (context) => reconcileSnapshot(context, 'it', signal),
});

const KINDS = {
  'a volume': {
    resource: VOLUMES,
    stem: 'volume.kubernetes.io/provisioner-deletion-secret',
    object: {
      metadata: {
        finalizers: ['hawser.dev/delete-volume'],
        annotations: {
          'pv.kubernetes.io/provisioned-by': DRIVER,
          ...naming('volume.kubernetes.io/provisioner-deletion-secret'),
        },
      },
      spec: { csi: CSI, persistentVolumeReclaimPolicy: 'Delete', claimRef: { uid: 'gone' } },
      status: { phase: 'Released' },
    },
    calls: ['getVolume', 'deleteVolume'],
    reconcile: (context, volume) => reclaim(context, volume, undefined, signal),
  },
  'a snapshot': snapshot({ snapshotHandle: 's' }),
  'a snapshot that was being taken': {
    ...snapshot({}, { [`${SNAPSHOT}/volumesnapshot-being-created`]: 'yes' }),
    calls: ['listSnapshots', 'deleteSnapshot'],
  },
  'a grant': {
    resource: ATTACHMENTS,
    stem: 'hawser.dev/secret',
    object: { metadata: { finalizers: ['hawser.dev/withdraw'] }, spec: ATTACHMENT },
    calls: ['validateVolume', 'withdraw'],
    reconcile: (context) => reconcileAttachment(context, 'it', signal),
  },
};

/** An object that is being deleted, and whose Secret is gone. */
function deleting({ resource, object, calls, reconcile }) {
  const rig = setUp();
  rig.put(VOLUMES, { metadata: { name: 'pv' }, spec: { csi: CSI } });
  const { metadata } = rig.put(resource, { ...object, metadata: { ...object.metadata, name: 'it', ...DELETING } });
  // As the API server does, for an object with finalizers.
  rig.client.delete = async () => true;
  rig.controller.listSnapshots.mockResolvedValue([{ name: 'snapshot-v', handle: 's' }]);
  const [find, remove] = calls.map((name) => rig.controller[name]);
  return {
    ...rig,
    find,
    remove,
    step: () => reconcile(rig.context, rig.read(resource, metadata)),
    annotate: (annotations) => rig.change(resource, metadata, { metadata: { annotations } }),
    isReleased: () => rig.read(resource, metadata).metadata.finalizers.length === 0,
    /** What the driver's own credentials see, in another account or after the removal. */
    hide: () =>
      calls[0] === 'listSnapshots' ? find.mockResolvedValue([]) : find.mockRejectedValue(new NotFound('No.')),
  };
}

describe.each(Object.entries(KINDS))('%s whose Secret is gone', (_title, kind) => {
  it("is removed with the driver's own credentials if they find it", async () => {
    const { step, remove, isReleased } = deleting(kind);
    await step();
    expect(remove.mock.calls).toEqual([[expect.anything(), { signal }]]);
    expect(isReleased()).toBe(true);
  });

  it.each(['key', 'other'])('waits if they do not, until it has the Secret %s', async (name) => {
    const { step, hide, remove, isReleased, put, annotate, controller } = deleting(kind);
    hide();
    await expect(step()).rejects.toThrow(new RegExp(`app/key is gone.* did not find.* ${kind.stem}-name`));
    await expect(step()).rejects.toThrow('did not find');
    expect([remove.mock.calls, controller.createSnapshot.mock.calls, isReleased()]).toEqual([[], [], false]);

    put(SECRETS, secret(name));
    if (name !== 'key') annotate(naming(kind.stem, name));
    await step();
    expect([remove.mock.calls[0][1].secrets, isReleased()]).toEqual([{ key: name }, true]);
  });

  it.each([new PermissionDenied('Denied.'), new Timeout('Too slow.')])('waits if they get %s', async (error) => {
    const { step, find, remove } = deleting(kind);
    find.mockRejectedValue(error);
    await expect(step()).rejects.toThrow(`They got: ${error.message}`);
    expect(remove).not.toHaveBeenCalled();
  });

  it('is released by a retry, after a removal whose success was lost', async () => {
    const { step, hide, remove, isReleased, client } = deleting(kind);
    const { patch } = client;
    remove.mockImplementationOnce(async () => {
      hide();
      client.patch = () => Promise.reject(new Timeout('No answer.'));
    });
    await expect(step()).rejects.toThrow('No answer.');
    client.patch = patch;
    await step();
    expect(isReleased()).toBe(true);
  });

  it('is not removed if it has changed since it was read', async () => {
    const { step, find, remove, annotate } = deleting(kind);
    find.mockImplementationOnce(() => (annotate({ edited: 'yes' }), find()));
    await expect(step()).rejects.toThrow(`${kind.resource.kind} it`);
    expect(remove).not.toHaveBeenCalled();
  });

  it('does not count what was found for the object that it is a copy of', async () => {
    const { step, hide, annotate } = deleting(kind);
    annotate({ [FOUND]: 'another-uid' });
    hide();
    await expect(step()).rejects.toThrow('did not find');
  });

  it('says what to do if they find it, and may not remove it', async () => {
    const { step, remove, isReleased } = deleting(kind);
    remove.mockRejectedValue(new PermissionDenied('Denied.'));
    await expect(step()).rejects.toThrow(/^Denied\. The Secret app\/key is gone.* Create the Secret again/);
    expect(isReleased()).toBe(false);
  });
});

it.each([
  ['is retained', snapshot({ snapshotHandle: 's' }, {}, 'Retain')],
  ['was never begun', snapshot({})],
])('needs no Secret to release a snapshot that %s', async (_title, kind) => {
  const { step, hide, remove, isReleased } = deleting(kind);
  hide();
  await step();
  expect([remove.mock.calls, isReleased()]).toEqual([[], true]);
});

it('withdraws a grant with its Secret after its PV has gone', async () => {
  const { context, client, controller, put, change } = setUp();
  put(SECRETS, secret('key'));
  put(VOLUMES, { metadata: { name: 'pv' }, spec: { csi: CSI } });
  const { metadata } = put(ATTACHMENTS, { metadata: { name: 'it' }, spec: ATTACHMENT });
  await reconcileAttachment(context, 'it', signal);
  await client.delete(VOLUMES, { name: 'pv' });
  change(ATTACHMENTS, metadata, { metadata: DELETING });
  await reconcileAttachment(context, 'it', signal);
  expect(controller.withdraw.mock.calls[0][1].secrets).toEqual({ key: 'key' });
});

import { InvalidArgument, NoSpace, NotFound, PermissionDenied, Timeout, Unavailable } from '@hawser/sdk';
import { describe, expect, it } from '@jest/globals';
import { ATTACHMENTS, CLAIMS, CONFIG_MAPS, PODS, SNAPSHOT_CONTENTS, VOLUMES } from '../src/kinds.js';
import { reconcileAttachment } from '../src/volumes/attachments.js';
import { bytesOf } from '../src/volumes/quantity.js';
import { reclaim } from '../src/volumes/reclaiming.js';
import { Recycling } from '../src/volumes/recycling.js';
import { secretRef } from '../src/volumes/secrets.js';
import { reconcileSnapshot } from '../src/volumes/snapshots.js';
import { DRIVER, PV, SELECTED, setUp, signal } from './volume-harness.js';

describe('provisioning', () => {
  it('finishes a volume whose claim was deleted mid-creation, so that its policy can delete it', async () => {
    const { controller, provision, claim, all, volume } = setUp();
    controller.createVolume.mockRejectedValueOnce(new Timeout('stuck'));
    await expect(provision(claim)).rejects.toThrow('stuck');
    await provision(undefined);
    expect(controller.createVolume.mock.calls[1][0]).toEqual(controller.createVolume.mock.calls[0][0]);
    expect(volume().spec).toMatchObject({ claimRef: { uid: 'u' }, csi: { driver: DRIVER, volumeHandle: 'h' } });
    expect(all(CONFIG_MAPS)).toEqual([]);
  });

  it('names the claim to the back end', async () => {
    const { controller, provision, claim, storageClass } = setUp();
    storageClass.parameters = { pool: 'p' };
    await provision(claim);
    expect(controller.createVolume.mock.calls[0][0].parameters).toEqual({
      pool: 'p',
      'csi.storage.k8s.io/pvc/name': 'data',
      'csi.storage.k8s.io/pvc/namespace': 'app',
    });
  });

  it('hands a claim back to the scheduler when its node is full', async () => {
    const { controller, provision, claim, all, events } = setUp();
    controller.createVolume.mockRejectedValueOnce(new NoSpace('full'));
    await expect(provision(claim)).rejects.toThrow('full');
    expect(Object.keys(all(CLAIMS)[0].metadata.annotations)).not.toContain(SELECTED);
    expect(all(CONFIG_MAPS)).toEqual([]);
    expect(events.record).toHaveBeenCalledWith(claim, 'Warning', 'ProvisioningFailed', 'full');
  });

  it.each([
    ['is kept', new NotFound('Node n1 is unknown.'), async () => []],
    ['is kept', new PermissionDenied('The key was rotated.'), async () => []],
    ['is kept', new NoSpace('Full.'), async () => [PV]],
    ['is kept', new InvalidArgument('No such pool.'), () => Promise.reject(new Unavailable('Down.'))],
    ['is removed', new InvalidArgument('No such pool.'), async () => []],
  ])('has a resumed intent that %s after %s (%#)', async (outcome, error, listing) => {
    const { controller, provision, claim, all } = setUp();
    controller.createVolume.mockRejectedValueOnce(new Timeout('stuck')).mockRejectedValueOnce(error);
    controller.listVolumes.mockImplementation(listing);
    await expect(provision(claim)).rejects.toThrow('stuck');
    await expect(provision(claim)).rejects.toBe(error);
    expect(all(CONFIG_MAPS)).toHaveLength(outcome === 'is kept' ? 1 : 0);
    expect(all(CLAIMS)[0].metadata.annotations[SELECTED]).toBe('n1');
  });

  it('removes a first intent that was refused for its credentials, without a listing', async () => {
    const { controller, provision, claim, all } = setUp();
    controller.createVolume.mockRejectedValueOnce(new PermissionDenied('Wrong key.'));
    await expect(provision(claim)).rejects.toThrow('Wrong key.');
    expect([all(CONFIG_MAPS), controller.listVolumes.mock.calls]).toEqual([[], []]);
  });

  it('stores an intent under the names that existing clusters have', async () => {
    const { controller, provision, claim, all } = setUp();
    controller.createVolume.mockRejectedValueOnce(new Timeout('stuck'));
    await expect(provision(claim)).rejects.toThrow('stuck');
    const [{ metadata, data }] = all(CONFIG_MAPS);
    expect(metadata.labels).toEqual({ 'hawser.dev/order': '', 'hawser.dev/backend': 'acme' });
    expect(JSON.parse(data.order)).toMatchObject({ version: 1, name: PV.name });
  });

  it('keeps a first intent whose node left the cluster before it answered', async () => {
    const { controller, provision, claim, all } = setUp();
    controller.createVolume.mockRejectedValueOnce(new NotFound('Node n1 is unknown.'));
    await expect(provision(claim)).rejects.toThrow('unknown');
    expect(all(CONFIG_MAPS)).toHaveLength(1);
  });

  it("does not clone a volume through a claim that only names another's PV", async () => {
    const { provision, claim, put } = setUp();
    put(VOLUMES, {
      metadata: { name: 'theirs' },
      spec: { claimRef: { uid: 'x' }, csi: { driver: DRIVER, volumeHandle: 'h' } },
    });
    put(CLAIMS, { metadata: { name: 'decoy', namespace: 'app' }, spec: { volumeName: 'theirs' } });
    const spec = { ...claim.spec, dataSource: { kind: 'PersistentVolumeClaim', name: 'decoy' } };
    await expect(provision({ ...claim, spec })).rejects.toThrow('not bound');
  });

  it("makes a copy on its origin's node, whichever node the scheduler chose", async () => {
    const { controller, engine, provision, claim, put } = setUp();
    engine.scope = 'node';
    put(VOLUMES, {
      metadata: { name: 'source' },
      spec: { claimRef: { uid: 's' }, csi: { driver: DRIVER, volumeHandle: 'h' } },
    });
    put(CLAIMS, { metadata: { name: 'source', namespace: 'app', uid: 's' }, spec: { volumeName: 'source' } });
    await provision({
      ...claim,
      spec: { ...claim.spec, dataSource: { kind: 'PersistentVolumeClaim', name: 'source' } },
    });
    expect(controller.createVolume.mock.calls[0][0]).toMatchObject({ origin: { handle: 'h' }, requisite: [] });
  });

  it('reads a size in thousandths', () => expect(bytesOf({ storage: '1181116006400m' })).toBe(1181116007));
});

describe('secret templates', () => {
  const claim = { metadata: { name: 'data', namespace: 'app', annotations: { key: 'mine' } } };
  const ref = (use, name, namespace) => {
    const prefix = `csi.storage.k8s.io/${use}-secret`;
    return secretRef({ [`${prefix}-name`]: name, [`${prefix}-namespace`]: namespace }, use, 'pv', claim);
  };

  it('are filled in', () => {
    const filled = ref('node-stage', "${pvc.annotations['key']}-${pv.name}", '${pvc.namespace}');
    expect(filled).toEqual({ name: 'mine-pv', namespace: 'app' });
  });

  it.each([
    ['provisioner', "${pvc.annotations['key']}", 'ns'],
    ['node-stage', 'name', '${pvc.name}'],
    ['node-stage', '${constructor}', 'ns'],
  ])("do not let a claim's author choose: %s %s %s", (...given) => expect(() => ref(...given)).toThrow('has no value'));
});

describe('a released volume', () => {
  it.each([
    ['is deleted', {}, 1],
    ['is kept if its policy has just become Retain', { persistentVolumeReclaimPolicy: 'Retain' }, 0],
    ['is kept if it has just been freed for another claim', { claimRef: { uid: null } }, 0],
  ])('%s', async (_title, spec, deletions) => {
    const { context, controller, provision, claim, change, all } = setUp();
    await provision(claim);
    await context.client.delete(CLAIMS, claim.metadata, signal);
    const seen = change(VOLUMES, PV, { status: { phase: 'Released' } });
    change(VOLUMES, PV, { spec });
    await reclaim(context, seen, undefined, signal);
    expect([controller.deleteVolume.mock.calls.length, all(VOLUMES).length]).toEqual([deletions, 1 - deletions]);
  });

  it.each(['Delete', 'Retain'])('is left alone under %s while the claim that it names lives', async (policy) => {
    const { context, controller, provision, claim, change, volume } = setUp(policy);
    await provision(claim);
    const seen = change(VOLUMES, PV, { status: { phase: 'Released' } });
    await reclaim(context, seen, undefined, signal);
    await new Recycling(context, () => undefined).reconcile(seen, signal);
    expect([controller.deleteVolume.mock.calls, volume().spec.claimRef.uid]).toEqual([[], 'u']);
  });

  it.each([
    ['Succeeded', undefined],
    ['Failed', 'recycle-pvc-u'],
  ])('whose recycler %s is reserved for: %s', async (phase, holder) => {
    const { context, provision, claim, change, all, volume } = setUp('Retain');
    const step = () => new Recycling(context, () => undefined).reconcile(volume(), signal);
    await provision(claim);
    await context.client.delete(CLAIMS, claim.metadata, signal);
    change(VOLUMES, PV, { status: { phase: 'Released' } });
    await step();
    await step();
    change(VOLUMES, PV, { spec: { claimRef: { uid: all(CLAIMS)[0].metadata.uid } }, status: { phase: 'Bound' } });
    await step();
    expect(all(PODS)[0].spec.activeDeadlineSeconds).toBe(600);
    change(PODS, all(PODS)[0].metadata, { status: { phase } });
    await step();
    await step();
    // Also after a failure, as when somebody deletes the recycler's claim.
    for (const { metadata } of all(CLAIMS)) await context.client.delete(CLAIMS, metadata, signal);
    change(VOLUMES, PV, { status: { phase: 'Released' } });
    await step();
    expect(volume().spec.claimRef?.name).toBe(holder);
  });
});

it('finishes a snapshot that was deleted mid-creation, and then deletes it', async () => {
  const { context, controller, put, change } = setUp();
  const step = () => reconcileSnapshot(context, 'sc', signal);
  const spec = {
    driver: DRIVER,
    deletionPolicy: 'Delete',
    source: { volumeHandle: 'h' },
    volumeSnapshotRef: { uid: 'v' },
  };
  const { metadata } = put(SNAPSHOT_CONTENTS, { metadata: { name: 'sc' }, spec });
  controller.createSnapshot.mockRejectedValueOnce(new Timeout('stuck'));
  await expect(step()).rejects.toThrow('stuck');
  const annotations = { 'snapshot.storage.kubernetes.io/volumesnapshot-being-deleted': 'yes' };
  change(SNAPSHOT_CONTENTS, metadata, { metadata: { deletionTimestamp: 'now', annotations } });
  await step();
  expect(controller.deleteSnapshot.mock.calls.map(([request]) => request)).toEqual([{ handle: 's' }]);
});

it('gives up a snapshot that may have been taken only once its volume is gone and it is not listed', async () => {
  const { context, controller, put, all } = setUp();
  const spec = { driver: DRIVER, source: { volumeHandle: 'h' }, volumeSnapshotRef: { uid: 'v' } };
  put(SNAPSHOT_CONTENTS, { metadata: { name: 'sc' }, spec });
  const staysMarked = async () => {
    await expect(reconcileSnapshot(context, 'sc', signal)).rejects.toThrow();
    return Object.keys(all(SNAPSHOT_CONTENTS)[0].metadata.annotations).length > 0;
  };
  controller.createSnapshot.mockRejectedValueOnce(new Timeout('stuck')).mockRejectedValue(new NotFound('Unknown.'));
  expect([await staysMarked(), await staysMarked()]).toEqual([true, true]);
  controller.getVolume.mockRejectedValue(new NotFound('No such volume.'));
  controller.listSnapshots.mockResolvedValueOnce([{ name: 'snapshot-v' }]);
  expect([await staysMarked(), await staysMarked()]).toEqual([true, false]);
});

it('grants for a VolumeAttachment, and withdraws even after the PV is gone', async () => {
  const { context, controller, provision, claim, put, change, all, client } = setUp();
  await provision(claim);
  const spec = { attacher: DRIVER, nodeName: 'n1', source: { persistentVolumeName: PV.name } };
  const { metadata } = put(ATTACHMENTS, { metadata: { name: 'va' }, spec });
  await reconcileAttachment(context, 'va', signal);
  expect(all(ATTACHMENTS)[0].status).toEqual({ attached: true, attachmentMetadata: { lun: '7' } });
  await client.delete(VOLUMES, PV);
  change(ATTACHMENTS, metadata, { metadata: { deletionTimestamp: 'now' } });
  await reconcileAttachment(context, 'va', signal);
  expect(controller.withdraw.mock.calls[0][0]).toEqual({ handle: 'h', node: 'n1' });
  expect(all(ATTACHMENTS)[0].metadata.finalizers).toEqual([]);
});

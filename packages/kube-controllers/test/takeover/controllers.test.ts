import { PermissionDenied, Refused, Unavailable } from '@hawser/sdk';
import { describe, expect, it } from '@jest/globals';
import { GIB, OLD } from '../../../sdk/test/rig/memory-backend.js';
import { pass } from '../../../sdk/test/rig/world.js';
import { ATTACHMENTS, CAPACITIES, CLAIMS, CLASSES, SECRETS, SNAPSHOT_CONTENTS, VOLUMES } from '../../src/kinds.js';
import { ATTACHER, CLAIM, CONTENT, DELETED, PROTECTION, PV, STANDARD, useTakeover } from './rig.js';

const setUp = useTakeover();
const OWN = 'memory.hawser.dev';
const BEING_DELETED = {
  ...DELETED,
  annotations: { 'snapshot.storage.kubernetes.io/volumesnapshot-being-deleted': '' },
};
const CLONE = { kind: 'PersistentVolumeClaim', name: CLAIM.name };
const RESTORE = { apiGroup: 'snapshot.storage.k8s.io', kind: 'VolumeSnapshot', name: 'nightly' };
const isAdopted = ({ disks }) => disks.get('image').labels.hawser !== undefined;
const attachment = (metadata = {}) => ({
  metadata: { name: 'va', ...metadata },
  spec: { attacher: OLD, nodeName: 'b', source: { persistentVolumeName: 'pv' } },
});
const fail = (error) => () => Promise.reject(error);

describe.each(['cluster', 'node'])('with a %s-scope back end', (scope) => {
  it("adopts once, with the class's Secret, and adds only what the old sidecars would remove", async () => {
    const { start, storage, owner, change, put, read } = await setUp(scope);
    const secrets = [];
    owner.faults.findForeign = (effect, call) => (secrets.push(call.secrets), effect());
    put(ATTACHMENTS, attachment());
    await start();
    expect([isAdopted(storage), storage.snapshots.get('frozen').labels.hawser]).toEqual([true, expect.any(String)]);
    expect(new Set(secrets.map(({ key }) => key))).toEqual(new Set(['abc']));
    expect(read(VOLUMES, PV).metadata.finalizers).toEqual([STANDARD]);
    const { metadata, status } = read(ATTACHMENTS, { name: 'va' });
    expect([status.attached, metadata.finalizers]).toEqual([true, undefined]);

    secrets.length = 0;
    change(VOLUMES, PV, { metadata: { labels: { touched: 'yes' } } });
    change(SNAPSHOT_CONTENTS, CONTENT, { metadata: { labels: { touched: 'yes' } } });
    await pass(3000);
    expect(secrets).toEqual([]);
  });

  it('finishes an expansion that the old resizer began', async () => {
    const { start, storage, change, read } = await setUp(scope);
    const size = { storage: '2048Mi' };
    const status = { allocatedResources: size, allocatedResourceStatuses: { storage: 'ControllerResizeInProgress' } };
    change(CLAIMS, CLAIM, { spec: { resources: { requests: size } }, status });
    await start();
    expect([storage.disks.get('image').size, read(VOLUMES, PV).spec.capacity]).toEqual([2 * GIB, size]);

    const annotations = { 'volume.alpha.kubernetes.io/pre-resize-capacity': '1Gi' };
    change(VOLUMES, PV, { metadata: { annotations } });
    await pass(1000);
    expect(read(VOLUMES, PV).metadata.annotations).toMatchObject(annotations);
    change(CLAIMS, CLAIM, { status: { capacity: size, allocatedResourceStatuses: null } });
    await pass(1000);
    expect(read(VOLUMES, PV).metadata.annotations).not.toMatchObject(annotations);
  });

  it("gives Hawser's name and handle to what is made from an old class, claim or snapshot", async () => {
    const { start, ask, put, read } = await setUp(scope);
    const [old, own] = [read(CLASSES, { name: 'old' }), put(CLASSES, { metadata: { name: 'own' }, provisioner: OWN })];
    const claims = [
      ask('a', old),
      ask('b', old, CLONE),
      ask('c', old, RESTORE),
      ask('d', own, CLONE),
      ask('e', own, RESTORE),
    ];
    const { spec } = read(SNAPSHOT_CONTENTS, CONTENT);
    put(SNAPSHOT_CONTENTS, { metadata: { name: 'new' }, spec });
    await start();
    for (const { metadata } of claims)
      expect(read(VOLUMES, { name: `pvc-${metadata.name}` })).toMatchObject({
        metadata: { annotations: { 'pv.kubernetes.io/provisioned-by': OWN }, finalizers: ['hawser.dev/delete-volume'] },
        spec: { csi: { driver: OWN, volumeHandle: expect.stringMatching(/^hv1:/) } },
      });
    expect(read(SNAPSHOT_CONTENTS, { name: 'new' }).status.snapshotHandle).toMatch(/^hs1:/);
  });

  it('deletes what it has not adopted yet, once no VolumeAttachment names it', async () => {
    const { start, storage, change, put, read, release, client } = await setUp(scope);
    change(VOLUMES, PV, { metadata: { finalizers: [STANDARD, ATTACHER] } });
    change(SNAPSHOT_CONTENTS, CONTENT, { metadata: BEING_DELETED });
    put(ATTACHMENTS, attachment({ ...DELETED, finalizers: [ATTACHER] }));
    await release();
    await start();
    expect(read(ATTACHMENTS, { name: 'va' }).metadata.finalizers).toEqual([]);
    expect(read(SNAPSHOT_CONTENTS, CONTENT).metadata.finalizers).toEqual([]);
    expect([storage.snapshots.size, storage.disks.size]).toEqual([0, 1]);

    await client.delete(ATTACHMENTS, { name: 'va' });
    await pass(3000);
    expect([read(VOLUMES, PV), storage.disks.size, storage.foreign.size]).toEqual([undefined, 0, 0]);
  });

  it("keeps the PV until the old driver's records are gone too", async () => {
    const { start, storage, owner, read, release } = await setUp(scope);
    owner.faults.forgetForeign = fail(new Unavailable('Busy.'));
    await release();
    await start();
    expect([storage.disks.size, storage.foreign.has('old-1'), read(VOLUMES, PV)?.kind]).toEqual([
      0,
      true,
      VOLUMES.kind,
    ]);
    owner.faults.forgetForeign = undefined;
    await pass(30_000);
    expect([storage.foreign.has('old-1'), read(VOLUMES, PV)]).toEqual([false, undefined]);
  });

  it('says why a volume is refused, keeps it and its PV, and tries again', async () => {
    const { start, storage, owner, read, release, events } = await setUp(scope);
    owner.faults.findForeign = fail(new Refused('It is mirrored.'));
    await start();
    expect(events('TakeoverFailed')).toEqual(Array(2).fill(expect.stringContaining('It is mirrored.')));
    await release();
    await pass(3000);
    expect([isAdopted(storage), events('VolumeFailedDelete').length]).toEqual([false, 1]);
    owner.faults.findForeign = undefined;
    await pass(30_000);
    expect([read(VOLUMES, PV), storage.disks.size]).toEqual([undefined, 0]);
  });
});

it('never deletes a static volume, nor its PV, whatever that says', async () => {
  const { start, storage, change, put, read, release, events } = await setUp();
  change(VOLUMES, PV, { metadata: { finalizers: [STANDARD] }, spec: { csi: { volumeHandle: 'image' } } });
  put(ATTACHMENTS, attachment());
  await release();
  await start();
  expect(read(ATTACHMENTS, { name: 'va' }).status.attached).toBe(true);
  expect([read(VOLUMES, PV).metadata.finalizers, isAdopted(storage), events('TakeoverFailed')]).toEqual([
    [],
    false,
    [],
  ]);
});

it("keeps a PV whose Secret is gone, if the driver's own credentials do not find its volume", async () => {
  const { start, storage, owner, read, release, client, events } = await setUp();
  await client.delete(SECRETS, { name: 'login', namespace: 'old' });
  owner.faults.findForeign = () => undefined;
  await release();
  await start();
  expect([read(VOLUMES, PV)?.kind, storage.disks.size]).toEqual([VOLUMES.kind, 1]);
  expect(events('VolumeFailedDelete')).toEqual([expect.stringContaining('The Secret old/login is gone')]);
});

it('completes a snapshot that the old driver took, and takes no second one', async () => {
  const { start, storage, change, read } = await setUp();
  change(SNAPSHOT_CONTENTS, CONTENT, { status: { readyToUse: false } });
  await start();
  expect(read(SNAPSHOT_CONTENTS, CONTENT).status).toMatchObject({ snapshotHandle: 'old-snap', readyToUse: true });
  expect(storage.snapshots.size).toBe(1);
});

it('keeps the content of a snapshot that no node finds, if no PV tells where it is', async () => {
  const { start, owner, change, read, client, events } = await setUp('node');
  owner.faults.findForeign = () => undefined;
  await client.delete(VOLUMES, PV);
  change(SNAPSHOT_CONTENTS, CONTENT, { metadata: BEING_DELETED });
  await start();
  expect(read(SNAPSHOT_CONTENTS, CONTENT).metadata.finalizers).toEqual([PROTECTION]);
  expect(events('SnapshotDeleteError')).toEqual([expect.stringContaining('No PV tells which node')]);
});

it('follows the failover annotation, and serves a volume whose policy is refused', async () => {
  const { start, storage, owner, change, put, read, events } = await setUp();
  const annotate = async (value) => {
    change(VOLUMES, PV, { metadata: { annotations: { 'hawser.dev/failover': value } } });
    await pass(1000);
    return storage.disks.get('image').labels.failover ?? 'manual';
  };
  await start();
  const policies = [await annotate('auto'), await annotate(null), await annotate('auto'), await annotate('yes')];
  expect(policies).toEqual(['auto', 'manual', 'auto', 'manual']);
  owner.faults.verify = fail(new PermissionDenied('It may not fence.'));
  expect(await annotate('auto')).toBe('manual');
  expect(events('FailoverRefused').join()).toMatch(/is "yes".*It may not fence/);
  put(ATTACHMENTS, attachment());
  await pass(1000);
  expect(read(ATTACHMENTS, { name: 'va' }).status.attached).toBe(true);
});

it("places a volume by any node label that an old class names, and publishes that class's capacity", async () => {
  const { start, ask, put, read, all, renewLease } = await setUp('node');
  const allowedTopologies = [{ matchLabelExpressions: [{ key: 'rack', values: ['b'] }] }];
  ask('racked', put(CLASSES, { metadata: { name: 'racked' }, provisioner: OLD, allowedTopologies }));
  put(CLASSES, { metadata: { name: 'late' }, provisioner: OLD, volumeBindingMode: 'WaitForFirstConsumer' });
  await start();
  expect(JSON.stringify(read(VOLUMES, { name: 'pvc-racked' }).spec.nodeAffinity)).toContain('["b"]');
  expect(all(CAPACITIES)).toMatchObject([{ storageClassName: 'late' }, { storageClassName: 'late' }]);
  renewLease('old-example');
  await pass(3000);
  expect(all(CAPACITIES)).toEqual([]);
});

describe("the old driver's controller", () => {
  it.each(['', 'external-attacher-leader-', 'external-resizer-', 'external-snapshotter-leader-'])(
    'keeps Hawser from its objects, and from no others, while it renews the Lease %sDRIVER',
    async (prefix) => {
      const { start, storage, ask, put, read, all, events, renewLease } = await setUp();
      const own = put(CLASSES, { metadata: { name: 'own' }, provisioner: OWN });
      const made = () => all(VOLUMES).map(({ metadata }) => metadata.name);
      ask('own', own);
      ask('clone', own, CLONE);
      ask('old', read(CLASSES, { name: 'old' }));
      const before = [read(VOLUMES, PV), put(ATTACHMENTS, attachment())];
      const renewing = setInterval(() => renewLease(`${prefix}old-example`), 5000);
      renewLease(`${prefix}old-example`);
      await start();
      await pass(40_000);
      clearInterval(renewing);
      expect([read(VOLUMES, PV), ...all(ATTACHMENTS)]).toEqual(before);
      expect([isAdopted(storage), made()]).toEqual([false, ['pv', 'pvc-own']]);
      expect(events('TakeoverWaiting')).toEqual([expect.stringContaining(`Lease old/${prefix}old-example`)]);

      await pass(20_000);
      expect([isAdopted(storage), made().length, events('TakenOver').length]).toEqual([true, 4, 1]);

      renewLease(`${prefix}old-example`);
      await pass(1000);
      ask('late', read(CLASSES, { name: 'old' }));
      await pass(5000);
      expect(made()).not.toContain('pvc-late');
    },
  );

  it('is not waited for if its Lease ran out long ago', async () => {
    const { start, storage, renewLease } = await setUp();
    renewLease('old-example', new Date(Date.now() - 3_600_000).toISOString());
    await start();
    expect(isAdopted(storage)).toBe(true);
  });

  it('counts as running while its Leases cannot be read', async () => {
    const { start, storage, client, ask, put, read, events } = await setUp();
    const { pages } = client;
    client.pages = (resource, selector) => {
      if (resource.kind === 'Lease') throw new PermissionDenied('No.');
      return pages(resource, selector);
    };
    ask('own', put(CLASSES, { metadata: { name: 'own' }, provisioner: OWN }));
    await start();
    await pass(10_000);
    expect([isAdopted(storage), read(VOLUMES, { name: 'pvc-own' })?.kind]).toEqual([false, VOLUMES.kind]);
    expect(events('TakeoverWaiting')).toEqual([expect.stringContaining('compare its rights')]);
  });
});

import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { type ClaimsCluster, DRIVER, startClaimsCluster } from '../claims-cluster.js';
import { claim, pod, reporting, storageClass } from '../installed.js';
import { LAB_START_MS, eventually } from '../labs.js';
import { requestSnapshot } from '../snapshot-api.js';

const CSI = 'csi.storage.k8s.io';
const NOTE = 'snapshot.storage.kubernetes.io';
const SNAPSHOT = 'snapshot.storage.k8s.io/v1';
const ATTACHMENT = { apiVersion: 'storage.k8s.io/v1', kind: 'VolumeAttachment' };
const ATTACHERS = 'external-attacher/granting-hawser-dev';

/** Empties a volume and leaves a mark, unless the volume has the file `stuck`. */
const RECYCLER = pod('x', ['volume'], 'cd /volume; if [ -e stuck ]; then exit 7; fi; rm -rf ./*; touch scrubbed');

let lab: ClaimsCluster;

const noted = reporting(() => lab);
const soon = <T>(check: () => Promise<T>) => eventually(check, 75_000, 500);
const core = (kind: string, name: string, namespace?: string) => ({
  apiVersion: 'v1',
  kind,
  metadata: { name, namespace },
});
const within = (namespace: string, object) => ({ ...object, metadata: { ...object.metadata, namespace } });
const podWith = (name: string, claims: string[], script?: string) => within('default', pod(name, claims, script));
const classOf = (name: string, parameters = {}, rest = {}) =>
  storageClass(name, DRIVER, parameters, { allowVolumeExpansion: true, ...rest });
const naming = (name: string, namespace: string) => ({
  [`${CSI}/secret-name`]: name,
  [`${CSI}/secret-namespace`]: namespace,
});

const becomes = (object, state) => soon(async () => expect(await lab.get(object)).toMatchObject(state));
const reaches = (object, phase: string) => becomes(object, { status: { phase } });
const gone = (object) => soon(async () => expect(await lab.get(object)).toBeUndefined());
const reports = (object, text: string) => soon(async () => expect(await lab.eventsOf(object)).toContain(text));
const resize = (object, storage: string) => lab.patch(object, { spec: { resources: { requests: { storage } } } });
/** A change has the controller try a claim at once, and has kubelet look at a pod's claims. */
const nudge = (object) => lab.patch(object, { metadata: { annotations: { nudge: `${Date.now()}` } } });

async function volumeOf(object) {
  await reaches(object, 'Bound');
  return lab.get(core('PersistentVolume', (await lab.get(object)).spec.volumeName));
}

beforeAll(async () => {
  lab = await startClaimsCluster(RECYCLER);
  await lab.create(classOf('plain'));
}, LAB_START_MS);

afterAll(async () => {
  await lab?.stop();
}, 120_000);

it.concurrent(
  "recycles with the administrator's template, and keeps a volume reserved if that fails",
  noted(async () => {
    const [clean, stuck, next] = ['clean', 'stuck', 'next'].map((name) => claim(name, 'recycled'));
    const tenant = podWith('tenant', ['clean', 'stuck'], 'touch /clean/private /stuck/stuck');
    await lab.create(classOf('recycled', { recycle: 'true' }, { reclaimPolicy: 'Retain' }), clean, stuck, tenant);
    await reaches(tenant, 'Succeeded');
    const [emptied, reserved] = await Promise.all([clean, stuck].map(volumeOf));
    await lab.remove(tenant, clean, stuck);

    await reports(reserved, 'failed, so the volume stays reserved');
    await reaches(emptied, 'Available');
    const reader = podWith('reader', ['next'], '[ "$(ls /next)" = scrubbed ]');
    await lab.create(next, reader);
    await reaches(reader, 'Succeeded');
    expect((await lab.get(reserved)).spec.claimRef.namespace).toBe('hawser-work');
  }),
);

it.concurrent(
  'grants through a VolumeAttachment, and cleans up after a deleted namespace with no warning',
  noted(async () => {
    const [space, data] = [core('Namespace', 'doomed'), within('doomed', claim('data', 'keyed'))];
    const user = within('doomed', pod('user', ['data']));
    await lab.create(space, core('Secret', 'key', 'doomed'), classOf('keyed', naming('key', '${pvc.namespace}')), data);
    // The namespace's service account takes a moment.
    await soon(() => lab.create(user));
    await reaches(user, 'Running');
    const volume = await volumeOf(data);
    expect(volume.spec.csi.nodeStageSecretRef).toEqual({ name: 'key', namespace: 'doomed' });
    expect(lab.grantsOf(volume)).toEqual([expect.stringMatching(/ node2$/)]);
    const shown = await lab.drivers.cp.json('volume', 'show', volume.spec.csi.volumeHandle);
    expect(shown).toMatchObject({ holders: [{ node: 'node2' }] });

    await lab.remove(space);
    await gone(volume);
    expect(await lab.eventsOf(volume)).not.toContain('VolumeFailedDelete');
    expect(lab.grantsOf(volume)).toEqual([]);
  }),
);

it.concurrent(
  'grows filesystems under a running pod, or says why it cannot',
  noted(async () => {
    const [xfs, ext4] = [claim('xfs', 'xfs'), claim('ext4', 'plain')];
    const [first, second] = ['first', 'second'].map((name) => podWith(name, ['xfs', 'ext4']));
    const grown = { status: { capacity: { storage: '640Mi' } } };
    await lab.create(classOf('xfs', { fstype: 'xfs' }), xfs, ext4, first);
    await reaches(first, 'Running');
    await Promise.all([xfs, ext4].map((one) => resize(one, '640Mi')));
    await soon(async () => {
      await nudge(first);
      expect(await lab.get(xfs)).toMatchObject(grown);
      // Whether a mounted ext4 can grow depends on the machine's capabilities.
      const { capacity, conditions = [] } = (await lab.get(ext4)).status;
      const error = conditions.find(({ type }) => type === 'NodeResizeError');
      expect(error?.message ?? capacity.storage).toMatch(/It does at its next mount|^640Mi$/);
    });

    await lab.remove(first);
    await gone(first);
    await soon(async () => {
      const volumes = await lab.drivers.cp.json('volume', 'list');
      const { volumeName } = (await lab.get(ext4)).spec;
      expect(volumes.find(({ name }) => name === volumeName).holders).toEqual([]);
    });
    await lab.create(second);
    await becomes(ext4, grown);
    for (const one of [xfs, ext4]) expect((await lab.get(one)).status.conditions).toBeUndefined();
  }),
);

it.concurrent(
  'has the scheduler choose again when its node is full',
  noted(async () => {
    const label = (node: string, chosen: string | null) =>
      lab.patch(core('Node', node), { metadata: { labels: { chosen } } });
    const [large, user] = [claim('large', 'waiting'), podWith('mover', ['large'])];
    user.spec.nodeSelector = { chosen: 'yes' };
    await label('node1', 'yes');
    await lab.create(classOf('waiting', {}, { volumeBindingMode: 'WaitForFirstConsumer' }), large, user);
    await reports(large, 'cannot have 320');
    await label('node1', null);
    await label('node2', 'yes');
    await becomes(user, { spec: { nodeName: 'node2' }, status: { phase: 'Running' } });
  }),
);

it.concurrent(
  'recovers from a size that is refused, and keeps counting a grown volume against the quota',
  noted(async () => {
    const quota = { ...core('ResourceQuota', 'storage', 'metered'), spec: { hard: { 'requests.storage': '10Gi' } } };
    const data = within('metered', claim('metered', 'limited'));
    const allocated = (storage: string, state: string) =>
      becomes(data, { status: { allocatedResources: { storage }, allocatedResourceStatuses: { storage: state } } });
    await lab.create(core('Namespace', 'metered'), quota, classOf('limited', { maxSize: '1Gi' }));
    await becomes(quota, { status: { used: { 'requests.storage': '0' } } });
    await lab.create(data);
    const volume = await volumeOf(data);

    await resize(data, '5Gi');
    await allocated('5Gi', 'ControllerResizeInfeasible');
    expect((await lab.get(data)).status.conditions.map(({ type }) => type)).toContain('ControllerResizeError');
    await resize(data, '1Gi');
    await allocated('1Gi', 'NodeResizePending');
    await resize(data, '400Mi');
    // A new limit has the usage counted afresh.
    const hard = { 'requests.storage': '11Gi' };
    await lab.patch(quota, { spec: { hard } });
    await becomes(quota, { status: { hard, used: { 'requests.storage': '1Gi' } } });
    expect((await lab.get(volume)).spec.capacity.storage).toBe('1Gi');
  }),
);

it.concurrent(
  'refuses a mistyped key by name',
  noted(async () => {
    const typo = claim('typo', 'typo');
    await lab.create(classOf('typo', { [`${CSI}/secrets-name`]: 'key' }), typo);
    await reports(typo, `"${CSI}/secrets-name" is unknown. The nearest known one is "${CSI}/secret-name"`);
  }),
);

it.concurrent(
  'removes a PV and a VolumeAttachment that carry the finalizers of the standard sidecars',
  noted(async () => {
    const data = claim('inherited', 'plain');
    await lab.create(data);
    const volume = await volumeOf(data);
    const finalizers = [
      'kubernetes.io/pv-protection',
      'external-provisioner.volume.kubernetes.io/finalizer',
      ATTACHERS,
    ];
    await lab.patch(volume, { metadata: { finalizers } });
    const spec = { attacher: DRIVER, nodeName: 'node2', source: { persistentVolumeName: volume.metadata.name } };
    const attachment = { ...ATTACHMENT, metadata: { name: 'inherited', finalizers: [ATTACHERS] }, spec };
    await lab.create(attachment);
    await becomes(attachment, { status: { attached: true } });
    await lab.patch(attachment, { metadata: { finalizers: [ATTACHERS] } });

    await lab.remove(data);
    await reports(volume, 'VolumeDeletePending');
    expect(lab.grantsOf(volume)).toHaveLength(1);
    await lab.remove(attachment);
    await gone(volume);
    expect([await lab.get(attachment), lab.grantsOf(volume)]).toEqual([undefined, []]);
  }),
);

it.concurrent(
  'lets go of a snapshot that can never be finished',
  noted(async () => {
    const annotations = {
      [`${NOTE}/volumesnapshot-being-created`]: 'yes',
      [`${NOTE}/volumesnapshot-being-deleted`]: 'yes',
    };
    const content = {
      ...{ apiVersion: SNAPSHOT, kind: 'VolumeSnapshotContent' },
      metadata: { name: 'hopeless', annotations, finalizers: [`${NOTE}/volumesnapshotcontent-bound-protection`] },
      spec: {
        ...{ driver: DRIVER, deletionPolicy: 'Delete', volumeSnapshotClassName: 'deleted' },
        ...{ source: { volumeHandle: 'any' }, volumeSnapshotRef: { name: 'hopeless', uid: 'u' } },
      },
    };
    await lab.create(content);
    await becomes(content, { status: { error: { message: expect.stringContaining('deleted does not exist') } } });
    await lab.remove(content);
    await gone(content);
    await reports(content, 'SnapshotAbandoned');
  }),
);

it.concurrent(
  'keeps a deleted claim and a deleted snapshot until their copies are made',
  noted(async () => {
    const original = claim('original', 'plain');
    await lab.create(original);
    const volume = await volumeOf(original);
    await requestSnapshot(lab.kube, 'monday', volume.spec.csi);
    const snapshot = { ...core('VolumeSnapshot', 'monday', 'default'), apiVersion: SNAPSHOT };
    const content = { ...core('VolumeSnapshotContent', 'monday'), apiVersion: SNAPSHOT };
    await becomes(content, { status: { readyToUse: true } });

    // The copies wait for their Secret.
    const clone = claim('clone', 'late', { dataSource: { kind: original.kind, name: 'original' } });
    const dataSource = { apiGroup: 'snapshot.storage.k8s.io', kind: snapshot.kind, name: 'monday' };
    const restored = claim('restored', 'late', { dataSource });
    await lab.create(classOf('late', naming('late', 'default')), clone, restored);
    for (const source of [original, snapshot]) {
      await soon(async () => expect(`${(await lab.get(source)).metadata.finalizers}`).toContain('provisioner.storage'));
      await lab.remove(source);
      await reports(source, 'CopyPending');
    }

    await lab.create(core('Secret', 'late', 'default'));
    await Promise.all([clone, restored].map((copy) => nudge(copy).then(() => reaches(copy, 'Bound'))));
    await Promise.all([original, snapshot, volume].map(gone));
  }),
);

it(
  'releases a source whose copy was given up while no controller ran',
  noted(async () => {
    const source = claim('source', 'plain');
    const copy = claim('copy', 'plain', { dataSource: { kind: source.kind, name: 'source' } }, '64Mi');
    await lab.create(source);
    await reaches(source, 'Bound');
    await lab.create(copy);
    await reports(copy, 'at least as large as its origin');
    await lab.remove(source);
    await reports(source, 'CopyPending');

    await lab.drivers.cp.stop('KILL');
    await lab.remove(copy);
    await lab.start('cp');
    await gone(source);
  }),
);

import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { type ClaimsCluster, DRIVER, startClaimsCluster } from '../claims-cluster.js';
import { claim, pod, reporting, storageClass } from '../installed.js';
import { LAB_START_MS, eventually } from '../labs.js';
import { CSI_SIDECARS, type StandardProgram, standardCrds, startStandard } from '../standard-programs.js';

const SNAPSHOT = 'snapshot.storage.k8s.io';
const GROUP = `group${SNAPSHOT}`;
const SIDECARS = {
  'csi-provisioner': ['--extra-create-metadata'],
  'csi-snapshotter': ['--extra-create-metadata'],
  'csi-attacher': [],
  'csi-resizer': [],
};
const SIDECARS_FINALIZERS = [
  'external-attacher/granting-hawser-dev',
  'external-provisioner.volume.kubernetes.io/finalizer',
  'kubernetes.io/pv-protection',
];

let lab: ClaimsCluster;
const programs: Record<string, StandardProgram> = {};

const report = async () => [await lab.report(), ...Object.values(programs).map((one) => one.report())].join('\n');
const noted = reporting(() => ({ report }));
const soon = <T>(check: () => Promise<T>) => eventually(check, 45_000, 300);
const becomes = (object, state) => soon(async () => expect(await lab.get(object)).toMatchObject(state));
const gone = (object) => soon(async () => expect(await lab.get(object)).toBeUndefined());
const named = (apiVersion: string, kind: string, name: string, namespace?: string) => ({
  apiVersion,
  kind,
  metadata: { name, namespace },
});
const snapshotClass = (group: string, kind: string) => ({
  ...named(`${group}/v1`, kind, 'plain'),
  driver: DRIVER,
  deletionPolicy: 'Delete',
});

/** What the back end itself has. */
const stored = async (...flags: string[]) =>
  (await lab.drivers.cp.json('volume', 'list', ...flags)).map(({ handle }) => handle);

/** Restarts the controller with or without its volume controllers, and runs the sidecars in their place. */
async function leaveClaimsTo(who: 'Hawser' | 'the sidecars') {
  await Promise.all(Object.keys(SIDECARS).map((name) => programs[name]?.stop()));
  await lab.drivers.cp.stop();
  await lab.start('cp', `--volume-controllers=${who === 'Hawser' ? 'on' : 'off'}`);
  if (who === 'Hawser') return;
  for (const [name, flags] of Object.entries(SIDECARS))
    programs[name] = await startStandard(lab.kube, name, `--csi-address=${lab.drivers.cp.endpoint}`, ...flags);
}

/** A claim, and a running pod that mounts it. `run` runs a script there. */
async function startWorkload(name: string, spec = {}, storage?: string) {
  const data = claim(name, 'xfs', spec, storage);
  const user = { ...pod(name, [name]), metadata: data.metadata };
  await lab.create(data, user);
  await becomes(user, { status: { phase: 'Running' } });
  const volume = await lab.get(named('v1', 'PersistentVolume', (await lab.get(data)).spec.volumeName));
  const run = (script: string) => lab.kube.kubectl('exec', name, '--', 'sh', '-c', `cd /${name} && ${script}`);
  return { data, user, volume, run, write: (text: string) => run(`echo ${text} | dd of=file conv=fsync`) };
}

async function deleteWorkload({ data, user, volume }) {
  expect(lab.grantsOf(volume)).toEqual([expect.stringMatching(/ node2$/)]);
  expect(await stored()).toContain(volume.spec.csi.volumeHandle);
  await lab.remove(user, data);
  await gone(volume);
  expect(lab.grantsOf(volume)).toEqual([]);
  expect(await stored()).not.toContain(volume.spec.csi.volumeHandle);
}

async function takeSnapshot(name: string) {
  const snapshot = named(`${SNAPSHOT}/v1`, 'VolumeSnapshot', name, 'default');
  const spec = { volumeSnapshotClassName: 'plain', source: { persistentVolumeClaimName: name } };
  await lab.create({ ...snapshot, spec });
  await becomes(snapshot, { status: { readyToUse: true } });
  return lab.get(snapshot);
}

async function deleteSnapshot(snapshot) {
  const { boundVolumeSnapshotContentName: name } = snapshot.status;
  const content = await lab.get(named(snapshot.apiVersion, 'VolumeSnapshotContent', name));
  expect(await stored('--snapshots')).toContain(content.status.snapshotHandle);
  await lab.remove(snapshot);
  await Promise.all([snapshot, content].map(gone));
  expect(await stored('--snapshots')).not.toContain(content.status.snapshotHandle);
}

/** Snapshots a workload's claim, changes the claim, and finds the earlier data in a restored one, which is returned. */
async function snapshotAndRestore({ data, write }, storage: string) {
  const { name } = data.metadata;
  await write('before');
  const snapshot = await takeSnapshot(name);
  expect(snapshot.status.restoreSize).toBe(storage);
  await write('after');
  const dataSource = { apiGroup: SNAPSHOT, kind: snapshot.kind, name };
  const restored = await startWorkload(`${name}-restored`, { dataSource }, storage);
  expect(await restored.run('cat file')).toBe('before');
  await deleteSnapshot(snapshot);
  return restored;
}

(CSI_SIDECARS ? describe : describe.skip)('the standard programs in the folder CSI_SIDECARS', () => {
  beforeAll(async () => {
    lab = await startClaimsCluster(pod('recycler', ['volume']), standardCrds());
    programs['snapshot-controller'] = await startStandard(lab.kube, 'snapshot-controller');
    // The pool of node1 is too small.
    const allowedTopologies = [{ matchLabelExpressions: [{ key: 'hawser.dev/node', values: ['node2'] }] }];
    const waiting = { allowedTopologies, allowVolumeExpansion: true, volumeBindingMode: 'WaitForFirstConsumer' };
    await lab.create(
      storageClass('xfs', DRIVER, { 'csi.storage.k8s.io/fstype': 'xfs' }, waiting),
      storageClass('plain', DRIVER),
      snapshotClass(SNAPSHOT, 'VolumeSnapshotClass'),
      snapshotClass(GROUP, 'VolumeGroupSnapshotClass'),
    );
  }, LAB_START_MS);

  afterAll(async () => {
    if (lab && process.env.LAB_LOG) console.log(await report());
    await Promise.all(Object.values(programs).map((one) => one.stop()));
    await lab?.stop();
  }, 120_000);

  it(
    'the snapshot controller has Hawser take, restore and delete a snapshot',
    noted(async () => {
      await snapshotAndRestore(await startWorkload('own'), '320Mi');
    }),
  );

  it(
    "the snapshot controller shows Hawser's refusal of a group snapshot, and lets it be deleted",
    noted(async () => {
      const labels = { group: 'yes' };
      const member = claim('member', 'plain', {}, '16Mi');
      await lab.create({ ...member, metadata: { ...member.metadata, labels } });
      await becomes(member, { status: { phase: 'Bound' } });
      const group = named(`${GROUP}/v1`, 'VolumeGroupSnapshot', 'group', 'default');
      const spec = { volumeGroupSnapshotClassName: 'plain', source: { selector: { matchLabels: labels } } };
      await lab.create({ ...group, spec });
      const error = { message: expect.stringContaining('Hawser cannot take group snapshots') };
      await becomes(group, { metadata: { finalizers: [expect.any(String)] }, status: { readyToUse: false, error } });

      const { boundVolumeGroupSnapshotContentName: name } = (await lab.get(group)).status;
      const content = named(group.apiVersion, 'VolumeGroupSnapshotContent', name);
      await becomes(content, { metadata: { finalizers: [expect.any(String)] } });
      await lab.remove(group);
      await Promise.all([group, content].map(gone));
    }),
  );

  it(
    'the sidecars provision, attach, expand, snapshot, restore and delete',
    noted(async () => {
      await leaveClaimsTo('the sidecars');
      const workload = await startWorkload('theirs');
      const { data, user, volume, run } = workload;
      expect(volume.metadata.finalizers.toSorted()).toEqual(SIDECARS_FINALIZERS);
      const shown = await lab.drivers.cp.json('volume', 'show', volume.spec.csi.volumeHandle);
      expect(shown).toMatchObject({ claim: data.metadata, holders: [{ node: 'node2' }] });

      await lab.patch(data, { spec: { resources: { requests: { storage: '640Mi' } } } });
      await soon(async () => {
        // A change has kubelet look at the pod's claims.
        await lab.patch(user, { metadata: { annotations: { nudge: `${Date.now()}` } } });
        expect((await lab.get(data)).status.capacity.storage).toBe('640Mi');
      });
      expect(Number(await run("df -Pm . | awk 'END { print $2 }'"))).toBeGreaterThan(500);

      const restored = await snapshotAndRestore(workload, '640Mi');
      await Promise.all([workload, restored].map(deleteWorkload));
    }),
  );

  it(
    'Hawser detaches and deletes what the sidecars made, once it has taken over',
    noted(async () => {
      await leaveClaimsTo('the sidecars');
      const workload = await startWorkload('inherited');
      expect(workload.volume.metadata.finalizers.toSorted()).toEqual(SIDECARS_FINALIZERS);
      const snapshot = await takeSnapshot('inherited');

      await leaveClaimsTo('Hawser');
      await deleteSnapshot(snapshot);
      await deleteWorkload(workload);
    }),
  );
});

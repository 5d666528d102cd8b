// Hawser in the place of OpenEBS ZFS LocalPV, on a node with systemd, udev and OpenZFS.
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { CHART, IMAGE, type Installed, claim, pod, reporting, startInstalled, storageClass } from '../installed.js';
import { LAB_START_MS, eventually, install } from '../labs.js';
import { REAL_NODE, type RealNode, startRealNode } from '../real-node.js';
import { SNAPSHOT_CRDS, deleteSnapshot, requestSnapshot } from '../snapshot-api.js';
import { LOCALPV, LOCALPV_CRDS, handleOf, localPv, newSnapshot, newVolume, pvOf, recordOf } from '../zfs-localpv.js';

const MIB = 2 ** 20;
/** It need not be the node's name. */
const NODE_ID = 'rack-7';
const POOLNAME = 'tank/localpv';
const VOLUMES = { dataset: newVolume(POOLNAME), zvol: newVolume(POOLNAME) };
const FS_TYPES = { dataset: 'zfs', zvol: 'ext4' };
const KINDS = ['dataset', 'zvol'] as const;
const SNAPSHOT = newSnapshot(VOLUMES.zvol);
const CLAIMS = KINDS.map((kind) => `${kind}-db-0`);

let lab: Installed;
let node: RealNode;

const noted = reporting(() => lab);
const kubectl = (...args: string[]) => lab.kube.kubectl(...args);
const soon = <T>(check: () => T | Promise<T>) => eventually(check, 180_000, 2000);
const sh = (name: string, script: string) => kubectl('exec', name, '--', 'sh', '-ec', script);
const running = (name: string) =>
  kubectl('wait', '--for=create', '--for=condition=Ready', `pod/${name}`, '--timeout=180s');
const records = async () => (await lab.kube.get('zfsvolumes,zfssnapshots')).items;

function podOf(name: string, claims: string[]) {
  const made = pod(name, claims);
  return { ...made, spec: { ...made.spec, restartPolicy: 'Always', tolerations: [{ operator: 'Exists' }] } };
}

/** What ZFS LocalPV and its provisioner have left of one claim. */
function objectsOf(kind: (typeof KINDS)[number]) {
  const { handle, attributes } = pvOf(VOLUMES[kind]);
  const persistentVolume = {
    apiVersion: 'v1',
    kind: 'PersistentVolume',
    metadata: {
      name: handle,
      annotations: { 'pv.kubernetes.io/provisioned-by': LOCALPV },
      finalizers: ['external-provisioner.volume.kubernetes.io/finalizer'],
    },
    spec: {
      accessModes: ['ReadWriteOnce'],
      capacity: { storage: '32Mi' },
      claimRef: { name: `${kind}-db-0`, namespace: 'default' },
      csi: { driver: LOCALPV, fsType: FS_TYPES[kind], volumeHandle: handle, volumeAttributes: attributes },
      nodeAffinity: {
        required: {
          nodeSelectorTerms: [{ matchExpressions: [{ key: 'openebs.io/nodeid', operator: 'In', values: [NODE_ID] }] }],
        },
      },
      persistentVolumeReclaimPolicy: 'Delete',
      storageClassName: kind,
    },
  };
  const allowedTopologies = [{ matchLabelExpressions: [{ key: 'openebs.io/nodename', values: [REAL_NODE] }] }];
  const parameters = { poolname: POOLNAME, fstype: FS_TYPES[kind] };
  return [
    storageClass(kind, LOCALPV, parameters, { allowVolumeExpansion: true, allowedTopologies }),
    persistentVolume,
    claim(`${kind}-db-0`, kind, { volumeName: handle }, '32Mi'),
    recordOf(VOLUMES[kind], NODE_ID),
  ];
}

beforeAll(
  noted(async () => {
    await install('node');
    lab = await startInstalled({ controllerFlags: '--pvclaimbinder-sync-period=1s', bare: true });
    await lab.kube.apply(...SNAPSHOT_CRDS, ...LOCALPV_CRDS);
    node = await startRealNode(lab.kube);
    const { dataset, zvol } = VOLUMES;
    await node.sh(`zpool create -m none tank /dev/disk/by-id/virtio-blank1; zfs create ${POOLNAME}
      ${localPv.dataset(dataset)}; ${localPv.inPod(dataset, 'echo now >file')}
      ${localPv.zvol(zvol)}; ${localPv.format(zvol)}; ${localPv.inPod(zvol, 'echo before >file', 'zvol')}
      ${localPv.snapshot(SNAPSHOT)}; ${localPv.inPod(zvol, 'echo now >file', 'zvol')}`);
    await kubectl('label', 'node', REAL_NODE, `openebs.io/nodeid=${NODE_ID}`, `openebs.io/nodename=${REAL_NODE}`);
    const csiDriver = {
      apiVersion: 'storage.k8s.io/v1',
      kind: 'CSIDriver',
      metadata: { name: LOCALPV },
      spec: { attachRequired: false, podInfoOnMount: false, storageCapacity: true },
    };
    await lab.kube.apply(csiDriver, ...KINDS.flatMap(objectsOf), recordOf(SNAPSHOT, NODE_ID));
    await requestSnapshot(lab.kube, 'old', { driver: LOCALPV, volumeHandle: handleOf(zvol) });
    const status = { readyToUse: true, snapshotHandle: handleOf(SNAPSHOT), restoreSize: 32 * MIB, creationTime: 1 };
    const patch = ['--subresource=status', '--type=merge', '-p', JSON.stringify({ status })];
    await kubectl('patch', 'volumesnapshotcontent', 'old', ...patch);

    const placement = { node: { nodeSelector: { 'kubernetes.io/hostname': REAL_NODE } } };
    const values = {
      image: IMAGE,
      settings: { controllerReplicas: 1 },
      backends: { zfs: { takeOver: [LOCALPV], placement } },
    };
    const helm = ['helm', 'install', 'hawser', CHART, '-n', 'hawser', '--create-namespace', '-f', '-'];
    await lab.kube.on('cp', helm, { input: JSON.stringify(values) });
    await soon(() => lab.ready('zfs'));
  }),
  LAB_START_MS,
);

afterAll(async () => {
  await lab?.stop();
}, 120_000);

it(
  "starts a StatefulSet with its data, on ZFS LocalPV's PVs",
  noted(async () => {
    const labels = { app: 'db' };
    const volumeClaimTemplates = KINDS.map((kind) => ({
      metadata: { name: kind },
      spec: claim(kind, kind, {}, '32Mi').spec,
    }));
    await lab.kube.apply({
      apiVersion: 'apps/v1',
      kind: 'StatefulSet',
      metadata: { name: 'db' },
      spec: {
        selector: { matchLabels: labels },
        template: { metadata: { labels }, spec: { ...podOf('db', [...KINDS]).spec, volumes: [] } },
        volumeClaimTemplates,
      },
    });
    await running('db-0');
    expect(await sh('db-0', 'cat /dataset/file /zvol/file')).toBe('now\nnow');
  }),
);

it(
  'grows both under the pod, and their records with them',
  noted(async () => {
    const patch = JSON.stringify({ spec: { resources: { requests: { storage: '128Mi' } } } });
    await kubectl('patch', 'pvc', ...CLAIMS, '--type=merge', '-p', patch);
    await soon(async () => {
      // kubelet looks for a pending resize when a pod changes, and else only once a minute.
      await kubectl('annotate', '--overwrite', 'pod', 'db-0', `lab/looked=${Date.now()}`);
      const { items } = await lab.kube.get('pvc', ...CLAIMS);
      expect(items.map(({ status }) => status.capacity.storage)).toEqual(['128Mi', '128Mi']);
    });
    for (const line of (await sh('db-0', "stat -f -c '%b %S' /dataset /zvol")).split('\n'))
      expect(line.split(' ').reduce((product, factor) => product * Number(factor), 1)).toBeGreaterThan(100 * MIB);
    expect((await records()).map(({ spec }) => Number(spec.capacity) / MIB)).toEqual([128, 128, 32]);
  }),
);

it(
  "snapshots both, and restores those snapshots and ZFS LocalPV's own",
  noted(async () => {
    for (const kind of KINDS)
      await requestSnapshot(lab.kube, kind, { driver: LOCALPV, volumeHandle: handleOf(VOLUMES[kind]) });
    const contents = KINDS.map((kind) => `volumesnapshotcontent/${kind}`);
    await kubectl('wait', '--for=jsonpath={.status.readyToUse}=true', ...contents, '--timeout=120s');

    const copies = Object.entries({ dataset: 'dataset', zvol: 'zvol', old: 'zvol' }).map(([name, kind]) => {
      const dataSource = { apiGroup: 'snapshot.storage.k8s.io', kind: 'VolumeSnapshot', name };
      return claim(`from-${name}`, kind, { dataSource }, '128Mi');
    });
    const names = copies.map(({ metadata }) => metadata.name);
    await lab.kube.apply(...copies, podOf('copies', names));
    await running('copies');
    expect(await sh('copies', `cat ${names.map((name) => `/${name}/file`).join(' ')}`)).toBe('now\nnow\nbefore');
  }),
);

it(
  'deletes the volumes before their snapshots, and leaves neither data nor records',
  noted(async () => {
    await kubectl('delete', 'statefulset/db', 'pod/copies', '--timeout=120s');
    await kubectl('delete', 'pvc', '--all', '--timeout=120s');
    await soon(async () => expect((await lab.kube.get('pv')).items).toEqual([]));
    expect((await records()).map(({ kind }) => kind)).toEqual(['ZFSSnapshot']);
    expect(await node.sh(`zfs list -Ho name ${SNAPSHOT}`)).toBe(SNAPSHOT);

    await Promise.all(['old', ...KINDS].map((name) => deleteSnapshot(lab.kube, name)));
    expect(await node.sh('zfs list -Ht all -o name')).toBe(`tank\n${POOLNAME}`);
    expect(await records()).toEqual([]);
  }),
);

// The back ends that `long/standard` runs on one cluster. Each has its controller on `cp`, with the chart's rights.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from '@jest/globals';
import { BOTH, addUser } from './ceph-users.js';
import type { ClaimsCluster } from './claims-cluster.js';
import { type Driver, startDriver } from './driver.js';
import { pod } from './installed.js';
import { eventually, scratch, startCeph } from './labs.js';
import { startZfsGuest } from './zfs-guest.js';

const CSI = 'csi.storage.k8s.io';
const NODES = ['node1', 'node2'];
const SHARED_STORE = ['--store=kubernetes', '--namespace=hawser'];

export const WAIT_MS = 90_000;

/** Something that has a claim's volume at `path`. */
interface User {
  readonly path: string;
  run(script: string): Promise<string>;
  /** Has it look at its claim again. */
  nudge(): Promise<unknown>;
  stop(): Promise<unknown>;
}

export interface LabBackend {
  readonly fsType: string;
  /** Those of its StorageClass, and the rest of that class. */
  readonly parameters: Record<string, string>;
  readonly classOptions?: object;
  readonly snapshotParameters?: Record<string, string>;
  readonly attachRequired?: boolean;
  readonly storageCapacity?: boolean;
  /** Stops its controller, if one runs, and starts another. */
  restartController(flag: string): Promise<Driver>;
  /** What the storage system has, a line for each volume, snapshot or grant. */
  contents(): Promise<string[]>;
  use(claim): Promise<User>;
  report?(): Promise<string>;
  stop?(): Promise<unknown>;
}

const only = (node: string) => [{ matchLabelExpressions: [{ key: 'hawser.dev/node', values: [node] }] }];
const isRaw = ({ spec }) => spec.volumeMode === 'Block';

export const namingSecret = (name: string, stem = 'secret') => ({
  [`${CSI}/${stem}-name`]: name,
  [`${CSI}/${stem}-namespace`]: 'default',
});

async function usePod(lab: ClaimsCluster, claim): Promise<User> {
  const { name } = claim.metadata;
  const user = { ...pod(name, [name]), metadata: claim.metadata };
  const path = `/${name}`;
  const device = { volumeMounts: [], volumeDevices: [{ name, devicePath: path }] };
  if (isRaw(claim)) Object.assign(user.spec.containers[0], device);
  await lab.create(user);
  await eventually(async () => expect((await lab.get(user)).status.phase).toBe('Running'), WAIT_MS);
  return {
    path,
    run: (script) => lab.kube.kubectl('exec', name, '--', 'sh', '-c', script),
    nudge: () => lab.patch(user, { metadata: { annotations: { nudge: `${Date.now()}` } } }),
    stop: () => lab.remove(user),
  };
}

/** Runs a back end's drivers on the lab's machines, beside the cluster's own. */
async function driversOf(lab: ClaimsCluster, backend: string, ...settings: string[]) {
  const spec = { attachRequired: false, podInfoOnMount: true };
  const metadata = { name: `${backend}.hawser.dev` };
  await lab.create({ apiVersion: 'storage.k8s.io/v1', kind: 'CSIDriver', metadata, spec });
  const drivers: Record<string, Driver> = {};
  const start = async (machine: string, account: string, ...role: string[]) => {
    await drivers[machine]?.stop();
    const flags = [`--backend=${backend}`, ...SHARED_STORE, `--node-id=${machine}`, ...settings, ...role];
    const prefix = [...lab.kube.prefix(machine), 'env', `KUBECONFIG=${account}`];
    return (drivers[machine] = await startDriver(`/var/lib/hawser-${backend}`, flags, prefix));
  };
  return {
    startNode: async (node: string) =>
      start(node, await lab.accounts.node(node), '--role=node', '--kubelet-dir=/var/lib/kubelet'),
    restartController: (flag: string) =>
      start('cp', lab.accounts.controller, '--role=controller', '--work-namespace=hawser-work', flag),
    report: async () =>
      Object.values(drivers)
        .map(({ output }) => output.stderr.slice(-4000))
        .join('\n'),
    stop: () => Promise.all(Object.values(drivers).map((driver) => driver.stop('KILL'))),
  };
}

/** The cluster's own back end: `local` with grants. */
export async function startGranting(lab: ClaimsCluster): Promise<LabBackend> {
  return {
    fsType: 'xfs',
    parameters: {},
    // The pool of node1 is too small.
    classOptions: { allowedTopologies: only('node2'), volumeBindingMode: 'WaitForFirstConsumer' },
    attachRequired: true,
    storageCapacity: true,
    async restartController(flag) {
      await lab.drivers.cp.stop();
      await lab.start('cp', flag);
      return lab.drivers.cp;
    },
    async contents() {
      const lists = await Promise.all(
        [[], ['--snapshots']].map((flag) => lab.drivers.cp.json('volume', 'list', ...flag)),
      );
      return [...lists.flat().map(({ handle }) => handle), ...lab.grantsOf({ metadata: { name: 'pvc-' } })];
    },
    use: (claim) => usePod(lab, claim),
  };
}

/** RBD. No driver has a key of its own, so nothing works without the Secret `ceph`. */
export async function startRbd(lab: ClaimsCluster): Promise<LabBackend> {
  const ceph = await startCeph({ prefix: lab.kube.prefix('cp'), address: '10.77.0.1', env: { CEPH_LAB_FS: '0' } });
  const { secrets, config } = await addUser(ceph, 'tenant', BOTH, scratch());
  const metadata = { name: 'ceph', namespace: 'default' };
  await lab.create({ apiVersion: 'v1', kind: 'Secret', metadata, stringData: secrets });
  const drivers = await driversOf(lab, 'ceph', `--set=configFile=${config.configFile}`);
  await Promise.all(NODES.map(drivers.startNode));
  const rbd = async (...words: string[]) => JSON.parse((await ceph.run(['rbd', ...words, '--format=json'])).stdout);
  return {
    ...drivers,
    fsType: 'xfs',
    parameters: { pool: 'rbd', ...namingSecret('ceph') },
    snapshotParameters: namingSecret('ceph', 'snapshotter-secret'),
    contents: async () => [
      ...(await rbd('ls', '--long')).map(({ image, snapshot = '' }) => `${image}@${snapshot}`),
      ...(await rbd('trash', 'ls', '--all')).map(({ name }) => name),
    ],
    use: (claim) => usePod(lab, claim),
    async stop() {
      await drivers.stop();
      // A FUSE helper that dies with its machine may be the last to hold a filesystem that it serves, and wait for itself.
      const helpers = `ps -eww -o pid=,args= | awk 'index($2, "/var/lib/hawser-ceph/") == 1 { print $1 }' | xargs -r kill -KILL`;
      for (const node of NODES) await lab.kube.on(node, ['sh', '-c', helpers], { reject: false });
    },
  };
}

/** ZFS, whose one node is the guest. That has no kubelet, so its volumes are mounted by hand. */
export async function startZfs(lab: ClaimsCluster): Promise<LabBackend> {
  const [guest, drivers] = await Promise.all([startZfsGuest(), driversOf(lab, 'zfs')]);
  // The guest is no Node, so no token of the nodes' account can name it.
  const kubeconfig = JSON.parse(readFileSync(lab.accounts.controller, 'utf8'));
  const { cluster } = kubeconfig.clusters[0];
  await guest.sh('cat >/ca.crt', { input: readFileSync(cluster['certificate-authority']) });
  Object.assign(cluster, { server: 'https://127.0.0.1:6443', 'certificate-authority': '/ca.crt' });
  await guest.sh('mkdir -p ~/.kube; cat >~/.kube/config', { input: JSON.stringify(kubeconfig) });
  await guest.reach(6443, join(lab.kube.dir, 'api.sock'));
  await guest.serve('guest', 'env', '--role=node', ...SHARED_STORE);
  return {
    fsType: 'zfs',
    parameters: { poolname: 'tank' },
    classOptions: { allowedTopologies: only('guest') },
    restartController: drivers.restartController,
    contents: () => guest.below('tank'),
    async use(claim) {
      await eventually(async () => expect((await lab.get(claim)).status.phase).toBe('Bound'), WAIT_MS);
      const metadata = { name: (await lab.get(claim)).spec.volumeName };
      const { spec } = await lab.get({ apiVersion: 'v1', kind: 'PersistentVolume', metadata });
      const path = `/mnt/${claim.metadata.name}`;
      await guest.admin.mount({ handle: spec.csi.volumeHandle, path, block: isRaw(claim) });
      return { path, run: guest.sh, nudge: () => Promise.resolve(), stop: () => guest.admin.unmount({ path }) };
    },
    report: async () => `${await drivers.report()}\n${await guest.sh('tail -c 4000 /run/hawser.log')}`,
    stop: () => Promise.all([drivers.stop(), guest.stop()]),
  };
}

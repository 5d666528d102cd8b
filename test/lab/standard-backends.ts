// The back ends that `long/standard` runs on one cluster. Each controller has the chart's rights, and a socket on `cp`.
import { readFileSync } from 'node:fs';
import { expect } from '@jest/globals';
import { BOTH, addUser } from './ceph-users.js';
import type { ClaimsCluster } from './claims-cluster.js';
import { type Driver, startDriver } from './driver.js';
import { buildLabImage } from './image-building.js';
import { IMAGE, pod } from './installed.js';
import { eventually, install, scratch, startCeph } from './labs.js';
import { REAL_NODE, type RealNode, placedOn, startRealNode } from './real-node.js';

const CSI = 'csi.storage.k8s.io';
const NODES = ['node1', 'node2'];
const SHARED_STORE = ['--store=kubernetes', '--namespace=hawser'];
const IMAGES_HAWSER = '/image/usr/local/lib/node_modules/@hawser/cli/bin/hawser.cjs';

export const WAIT_MS = 180_000;

/** Something that has a claim's volume at `path`. */
interface User {
  readonly path: string;
  run(script: string): Promise<string>;
  /** Has it look at its claim again. */
  nudge(): Promise<unknown>;
  stop(): Promise<unknown>;
}

export interface LabBackend {
  /** The parameters of its StorageClasses, by their names, and the rest of each class. */
  readonly classes: Record<string, Record<string, string>>;
  readonly classOptions?: object;
  readonly snapshotParameters?: Record<string, string>;
  readonly groupParameters?: Record<string, string>;
  readonly attachRequired?: boolean;
  readonly storageCapacity?: boolean;
  /** It has neither snapshots nor expansion. */
  readonly provisionsOnly?: boolean;
  /** Stops its controller, if one runs, and starts another. */
  restartController(flag: string): Promise<Driver>;
  /** What the storage system has, a line for each volume, snapshot or grant. */
  contents(): Promise<string[]>;
  use(claim): Promise<User>;
  report?(): Promise<string>;
  stop?(): Promise<unknown>;
}

/** A class of this filesystem, and one for raw volumes. */
const blockClasses = (name: string, fsType: string, parameters = {}) => ({
  [name]: { ...parameters, [`${CSI}/fstype`]: fsType },
  [`${name}-raw`]: parameters,
});

const only = (node: string) => [{ matchLabelExpressions: [{ key: 'hawser.dev/node', values: [node] }] }];
const isRaw = ({ spec }) => spec.volumeMode === 'Block';

export const namingSecret = (name: string, stem = 'secret') => ({
  [`${CSI}/${stem}-name`]: name,
  [`${CSI}/${stem}-namespace`]: 'default',
});

async function usePod(lab: ClaimsCluster, claim, placement = {}): Promise<User> {
  const { name } = claim.metadata;
  const user = { ...pod(name, [name]), metadata: claim.metadata };
  const path = `/${name}`;
  const device = { volumeMounts: [], volumeDevices: [{ name, devicePath: path }] };
  if (isRaw(claim)) Object.assign(user.spec.containers[0], device);
  Object.assign(user.spec, placement);
  await lab.create(user);
  await eventually(async () => expect((await lab.get(user)).status.phase).toBe('Running'), WAIT_MS);
  return {
    path,
    run: (script) => lab.kube.kubectl('exec', name, '--', 'sh', '-c', script),
    nudge: () => lab.patch(user, { metadata: { annotations: { nudge: `${Date.now()}` } } }),
    stop: () => lab.remove(user),
  };
}

let realNode: Promise<RealNode> | undefined;

/** The one emulated node, which can run the image's `hawser` outside any container. */
function joinRealNode({ kube }: ClaimsCluster) {
  return (realNode ??= (async () => {
    await install('node', 'image');
    await buildLabImage();
    const node = await startRealNode(kube);
    await node.sh(
      `mkdir /image; ctr -n k8s.io images mount ${IMAGE} /image; ln -sf /image/opt/node/bin/node /usr/local/bin/`,
    );
    return node;
  })());
}

async function copyAccount(kubeconfig: string, node: RealNode, dir: string) {
  const config = JSON.parse(readFileSync(kubeconfig, 'utf8'));
  config.clusters[0].cluster['certificate-authority'] = '/etc/kubernetes/ca.crt';
  await node.sh(`cat >${dir}.conf`, { input: JSON.stringify(config) });
  return `${dir}.conf`;
}

/** Runs a back end's drivers on the lab's machines, beside the cluster's own. */
async function driversOf(lab: ClaimsCluster, backend: string, ...settings: string[]) {
  const spec = { attachRequired: false, podInfoOnMount: true };
  const metadata = { name: `${backend}.hawser.dev` };
  await lab.create({ apiVersion: 'storage.k8s.io/v1', kind: 'CSIDriver', metadata, spec });
  const drivers: Record<string, Driver> = {};
  const start = async (role: 'node' | 'controller', machine: string | RealNode, ...more: string[]) => {
    const isReal = typeof machine !== 'string';
    const name = isReal ? machine.name : machine;
    await drivers[`${role} ${name}`]?.stop();
    const account = role === 'node' ? await lab.accounts.node(name) : lab.accounts.controller;
    const dir = `/var/lib/hawser-${backend}-${role}`;
    const flags = [
      `--backend=${backend}`,
      ...SHARED_STORE,
      `--role=${role}`,
      `--node-id=${name}`,
      ...settings,
      ...more,
    ];
    const [prefix, kubeconfig] = isReal
      ? [machine.prefix, await copyAccount(account, machine, dir)]
      : [lab.kube.prefix(name), account];
    const driver = await startDriver(
      dir,
      flags,
      [...prefix, 'env', `KUBECONFIG=${kubeconfig}`],
      isReal ? IMAGES_HAWSER : undefined,
    );
    return (drivers[`${role} ${name}`] = driver);
  };
  return {
    startNode: (node: string | RealNode) => start('node', node, '--kubelet-dir=/var/lib/kubelet'),
    restartController: (flag: string, machine: string | RealNode = 'cp') =>
      start('controller', machine, '--work-namespace=hawser-work', flag),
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
    classes: blockClasses('granting', 'xfs'),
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

/** RBD and CephFS. No driver has a key of its own, so nothing works without the Secret `ceph`. */
export async function startCephBackend(lab: ClaimsCluster): Promise<LabBackend> {
  const ceph = await startCeph({ prefix: lab.kube.prefix('cp'), address: '10.77.0.1' });
  const { secrets, config } = await addUser(ceph, 'tenant', BOTH, scratch());
  const metadata = { name: 'ceph', namespace: 'default' };
  await lab.create({ apiVersion: 'v1', kind: 'Secret', metadata, stringData: secrets });
  const drivers = await driversOf(lab, 'ceph', `--set=configFile=${config.configFile}`);
  await Promise.all(NODES.map(drivers.startNode));
  const ask = async (line: string) => JSON.parse((await ceph.run([...line.split(' '), '--format=json'])).stdout);
  await ceph.run(['ceph', 'fs', 'subvolumegroup', 'create', 'cephfs', 'csi']);
  return {
    ...drivers,
    classes: {
      ...blockClasses('ceph', 'xfs', { pool: 'rbd', ...namingSecret('ceph') }),
      cephfs: { fsName: 'cephfs', ...namingSecret('ceph') },
    },
    snapshotParameters: namingSecret('ceph', 'snapshotter-secret'),
    groupParameters: namingSecret('ceph', 'group-snapshotter-secret'),
    contents: async () => [
      ...(await ask('rbd ls --long')).map(({ image, snapshot = '' }) => `${image}@${snapshot}`),
      ...[...(await ask('rbd trash ls --all')), ...(await ask('ceph fs subvolume ls cephfs csi'))].map(
        ({ name }) => name,
      ),
    ],
    use: (claim) => usePod(lab, claim),
    async stop() {
      await drivers.stop();
      // A FUSE helper that dies with its machine may be the last to hold a filesystem that it serves, and wait for itself.
      const helpers = `ps -eww -o pid=,args= | awk 'index($2, "/var/lib/hawser-ceph-node/") == 1 { print $1 }' | xargs -r kill -KILL`;
      for (const node of NODES) await lab.kube.on(node, ['sh', '-c', helpers], { reject: false });
    },
  };
}

export async function startZfs(lab: ClaimsCluster): Promise<LabBackend> {
  const [node, drivers] = await Promise.all([joinRealNode(lab), driversOf(lab, 'zfs')]);
  await node.sh('zpool create -m none tank /dev/disk/by-id/virtio-blank1');
  await drivers.startNode(node);
  return {
    ...drivers,
    classes: blockClasses('zfs', 'zfs', { poolname: 'tank' }),
    classOptions: { allowedTopologies: only(REAL_NODE) },
    contents: async () => (await node.sh('zfs list -Ht all -o name')).split('\n'),
    use: (claim) => usePod(lab, claim, placedOn()),
  };
}

/** Only the emulated node's kernel has NFS, so it is the server, and runs the controller too. */
export async function startNfs(lab: ClaimsCluster): Promise<LabBackend> {
  const [node, drivers] = await Promise.all([joinRealNode(lab), driversOf(lab, 'nfs')]);
  await node.sh(`mkdir /export; echo '/export 127.0.0.1(rw,sync,no_root_squash,no_subtree_check)' >/etc/exports
    systemctl unmask nfs-server rpcbind; systemctl start nfs-server`);
  await Promise.all([drivers.startNode(node), lab.kube.on('cp', ['mkdir', '/var/lib/hawser-nfs-controller'])]);
  return {
    ...drivers,
    classes: { nfs: { server: '127.0.0.1', share: '/export', subDir: '${pvc.metadata.name}-${pv.metadata.name}' } },
    provisionsOnly: true,
    async restartController(flag) {
      const driver = await drivers.restartController(flag, node);
      await node.forward(new URL(driver.endpoint).pathname);
      return driver;
    },
    contents: async () => (await node.sh('ls /export')).split('\n').filter(Boolean),
    use: (claim) => usePod(lab, claim, placedOn()),
  };
}

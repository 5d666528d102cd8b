import { existsSync, mkdirSync, readdirSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { type EtcdLab, startEtcd } from '../lab/etcd.js';
import { scratch, startCeph } from '../lab/labs.js';
import { DataDisk } from './data-disk.js';
import { Driver, type DriverOptions } from './driver.js';
import { isAlive, run, signal, until } from './machine.js';
import { recordsInEtcd, recordsInStateFile } from './records.js';

export interface Flavor {
  name: string;
  parameters: Record<string, string>;
  /** What a pod gets. Only `ext4` can be frozen and trimmed. */
  form: 'raw' | 'ext4' | 'folder';
  /** Several nodes can write it. */
  shared?: boolean;
}

/** A process that faults can pause and kill. */
export interface Daemon {
  readonly pid?: number;
  kill(): Promise<unknown>;
  start(): Promise<unknown>;
  /** What it needs after a pause, besides SIGCONT. */
  recover?(): Promise<unknown>;
}

interface Contents {
  volumes: Record<string, number | null>;
  snapshots: string[];
  /** With what is half made or half deleted. */
  everything: string[];
}

/** Drivers and the storage behind them. Sites share nothing, so they take their faults at the same time. */
export interface Site {
  controllers: Driver[];
  nodes: Driver[];
  /** By their type. */
  daemons: Record<string, Daemon[]>;
  /** One for each claim of the workload. */
  flavors: Flavor[];
  /** Asks the storage system itself. */
  contents(): Promise<Contents>;
  /** The nodes that have a volume's folder, on a site whose volumes can move. */
  nodesWith?(volume: string): string[];
  /** The stores' records of volumes and operations, and the keys. */
  records(): Promise<string[]>;
  /** Folders of backup replicas, which are no volumes. */
  replicas: Set<string>;
  /** Its drivers have freezing, groups, limits, trimming and moves, which the released commit lacks. */
  isNewer?: boolean;
  /** How many times longer than on a real machine its calls may take. */
  slowness?: number;
  /** How long retries may take once everything is healed. */
  recoveryMs: number;
}

export type Setting = { hawser: string; logPrefix: string; release?: boolean };

const IMAGE: Flavor = { name: 'local ext4', form: 'ext4', parameters: { type: 'image' } };
const RAW_IMAGE: Flavor = { ...IMAGE, name: 'local raw', form: 'raw' };
const DIRECTORY: Flavor = { name: 'local directory', form: 'folder', parameters: { type: 'directory' } };
const RBD: Flavor = { name: 'RBD ext4', form: 'ext4', parameters: { pool: 'rbd', mounter: 'qemu-storage-daemon' } };
const RAW_RBD: Flavor = { ...RBD, name: 'RBD raw', form: 'raw' };
const CEPHFS: Flavor = {
  name: 'CephFS',
  form: 'folder',
  parameters: { fsName: 'cephfs', mounter: 'fuse' },
  shared: true,
};

const BY_SECRET = { type: 'image', encrypted: 'true' };
const BY_PROVIDER = { ...BY_SECRET, encryptionKMSID: 'folder' };
const ENCRYPTED: Flavor[] = [
  { name: 'ext4 with a Secret', form: 'ext4', parameters: BY_SECRET },
  { name: 'ext4 with a key provider', form: 'ext4', parameters: BY_PROVIDER },
  { name: 'raw with a key provider', form: 'raw', parameters: BY_PROVIDER },
];
const LUKS_HEADER_BYTES = 16 * 2 ** 20;

async function startDriver(setting: Setting, name: string, role: DriverOptions['role'], backend: string, args = []) {
  const dir = scratch();
  const disk = backend === 'local' && role !== 'controller' ? await new DataDisk(join(dir, 'disk')).make() : undefined;
  const logFile = `${setting.logPrefix}-${name}.log`;
  const driver = new Driver({ name, role, backend, args, dir, disk, logFile, hawser: setting.hawser });
  await driver.prepare();
  await driver.start();
  return driver;
}

function storeFlags({ endpoints, tls }: EtcdLab) {
  const files = ['--etcd-ca-file', tls.caFile, '--etcd-cert-file', tls.certFile, '--etcd-key-file', tls.keyFile];
  return ['--store', `etcd://${endpoints.join()}`, ...files];
}

export const localFolder = (node: Driver, ...parts: string[]) => join(node.dataDir, 'backends/local', ...parts);

function localSite(controllers: Driver[], nodes: Driver[], more: Partial<Site>, headerBytes = 0): Site {
  const replicas = new Set<string>();
  const list = (kind: string) =>
    nodes
      .map((node) => localFolder(node, kind))
      .filter((folder) => existsSync(folder))
      .flatMap((folder) => readdirSync(folder).map((name) => ({ name, path: join(folder, name) })))
      .filter(({ path }) => !replicas.has(path));
  const contents = async () => ({
    volumes: Object.fromEntries(
      list('volumes').flatMap(({ name, path }) => {
        const data = statSync(join(path, 'data'), { throwIfNoEntry: false });
        return data ? [[name, data.isFile() ? data.size - headerBytes : null]] : [];
      }),
    ),
    snapshots: list('snapshots').map(({ name }) => name),
    everything: ['volumes', 'snapshots', 'building', 'trash'].flatMap(list).map(({ path }) => path),
  });
  const flavors = [IMAGE, RAW_IMAGE, DIRECTORY, IMAGE];
  const records = () => recordsInStateFile(nodes[0]);
  return { controllers, nodes, daemons: {}, flavors, contents, records, replicas, recoveryMs: 60_000, ...more };
}

/** One driver on its embedded store. */
async function startLocal(setting: Setting) {
  const driver = await startDriver(setting, 'node', 'all', 'local');
  return localSite([driver], [driver], {});
}

/** The same with encrypted volumes, for a kernel that has dm-crypt. */
async function startEncrypted(setting: Setting) {
  const dir = scratch();
  const [folder, file] = [join(dir, 'keys'), join(dir, 'key-providers.json')];
  mkdirSync(folder);
  const provider = fileURLToPath(new URL('folder-keys.js', import.meta.url));
  writeFileSync(file, JSON.stringify({ folder: { provider, folder } }));
  const driver = await startDriver(setting, 'node', 'all', 'local', ['--key-providers', file]);
  const records = async () => [...(await recordsInStateFile(driver)), ...readdirSync(folder).map((id) => `key ${id}`)];
  return localSite(
    [driver],
    [driver],
    { flavors: ENCRYPTED, records, slowness: 4, recoveryMs: 240_000 },
    LUKS_HEADER_BYTES,
  );
}

/** The local back end on etcd, where a controller carries each operation to one of two nodes. */
async function startRouted(setting: Setting) {
  const etcd = await startEtcd();
  const args = [...storeFlags(etcd), ...(setting.release ? [] : ['--transfer-address', '127.0.0.1'])];
  const start = (name: string, role: DriverOptions['role']) => startDriver(setting, name, role, 'local', args);
  const nodes = [await start('node1', 'node'), await start('node2', 'node')];
  return localSite([await start('controller', 'controller')], nodes, {
    daemons: { etcd: etcd.members },
    nodesWith: (volume) =>
      nodes.filter((node) => existsSync(localFolder(node, 'volumes', volume))).map(({ name }) => name),
    records: () => recordsInEtcd(etcd),
  });
}

async function startCephSite(setting: Setting): Promise<Site> {
  const [ceph, etcd] = await Promise.all([startCeph(), startEtcd()]);
  // Ceph waits this long for a dead client. The defaults would have most of a run spent waiting.
  await Promise.all(
    [
      'config set osd osd_client_watch_timeout 10',
      'config set mds mds_reconnect_timeout 10',
      'fs set cephfs session_timeout 30',
    ].map((command) => ceph.run(['ceph', ...command.split(' ')])),
  );
  const daemon = (name: string): Daemon => ({
    get pid() {
      return ceph.pidOf(name);
    },
    async kill() {
      signal(this.pid, 'SIGKILL');
      await until(() => !isAlive(this.pid));
    },
    start: () => ceph.revive(name),
  });
  const [mon, mgr, OSD, MDS] = ['mon', 'mgr', 'osd', 'mds'].map((type) => ceph.daemons(type).map(daemon));
  // With a single OSD, a placement group whose read lease ran out stays laggy until it peers again.
  if (OSD.length === 1) OSD[0].recover = () => ceph.run(['ceph', 'osd', 'down', '0']);
  const args = [...storeFlags(etcd), '--set', `configFile=${ceph.configFile}`];
  const pair = (role: 'node' | 'controller') =>
    Promise.all([1, 2].map((number) => startDriver(setting, `${role}${number}`, role, 'ceph', args)));
  const script = fileURLToPath(new URL('ceph-contents.py', import.meta.url));
  return {
    controllers: await pair('controller'),
    nodes: await pair('node'),
    daemons: { mon, mgr, OSD, MDS, etcd: etcd.members },
    flavors: [RBD, RAW_RBD, CEPHFS, RBD, RAW_RBD, CEPHFS, CEPHFS],
    // Debian's own Python, which has Ceph's modules.
    contents: async () => JSON.parse((await run('timeout', '120', '/usr/bin/python3', script, ceph.configFile)).stdout),
    records: () => recordsInEtcd(etcd),
    replicas: new Set(),
    recoveryMs: 150_000,
  };
}

export const SITES = { local: startLocal, routed: startRouted, ceph: startCephSite, guest: startEncrypted };
export type SiteKind = keyof typeof SITES;

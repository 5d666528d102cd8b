import { existsSync, readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { type EtcdLab, startEtcd } from '../lab/etcd.js';
import { scratch, startCeph } from '../lab/labs.js';
import { DataDisk } from './data-disk.js';
import { Driver, type DriverOptions } from './driver.js';
import { isAlive, run, signal, until } from './machine.js';

export interface Flavor {
  name: string;
  parameters: Record<string, string>;
  raw?: boolean;
  /** Several nodes can write it. */
  shared?: boolean;
  /** A copy that is made while pods write is promised to be of one instant. */
  copiesLive?: boolean;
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
  /** Folders of backup replicas, which are no volumes. */
  replicas: Set<string>;
  /** How long retries may take once everything is healed. */
  recoveryMs: number;
}

export type Setting = { hawser: string; logPrefix: string };

const IMAGE = { name: 'local ext4', parameters: { type: 'image' }, copiesLive: true };
const RAW_IMAGE = { name: 'local raw', parameters: { type: 'image' }, raw: true };
const DIRECTORY = { name: 'local directory', parameters: { type: 'directory' } };
const RBD = { name: 'RBD ext4', parameters: { pool: 'rbd', mounter: 'qemu-storage-daemon' } };
const RAW_RBD = { ...RBD, name: 'RBD raw', raw: true };
const CEPHFS = { name: 'CephFS', parameters: { fsName: 'cephfs', mounter: 'fuse' }, shared: true };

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

function localSite(controllers: Driver[], nodes: Driver[], daemons: Site['daemons']): Site {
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
        return data ? [[name, data.isFile() ? data.size : null]] : [];
      }),
    ),
    snapshots: list('snapshots').map(({ name }) => name),
    everything: ['volumes', 'snapshots', 'building', 'trash'].flatMap(list).map(({ path }) => path),
  });
  const flavors = [IMAGE, RAW_IMAGE, DIRECTORY, IMAGE];
  return { controllers, nodes, daemons, flavors, contents, replicas, recoveryMs: 60_000 };
}

/** One driver on its embedded store. */
async function startLocal(setting: Setting) {
  const driver = await startDriver(setting, 'node', 'all', 'local');
  return localSite([driver], [driver], {});
}

/** The local back end on etcd, where a controller carries each operation to one of two nodes. */
async function startRouted(setting: Setting) {
  const etcd = await startEtcd();
  const start = (name: string, role: DriverOptions['role']) =>
    startDriver(setting, name, role, 'local', storeFlags(etcd));
  const nodes = [await start('node1', 'node'), await start('node2', 'node')];
  return localSite([await start('controller', 'controller')], nodes, { etcd: etcd.members });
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
    replicas: new Set(),
    recoveryMs: 150_000,
  };
}

export const SITES = { local: startLocal, routed: startRouted, ceph: startCephSite };
export type SiteKind = keyof typeof SITES;

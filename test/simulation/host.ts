import { BlockDevices, Executor, Filesystems, Machine, MountTable, Mounter, Unavailable } from '@hawser/sdk';
import { replace, startEngine } from '@hawser/sdk/engine';
import { FailoverController } from '../../packages/kube-controllers/src/failover/controller.js';
import { JournalStorage } from '../../packages/sdk/src/engine/node/journal.js';
import { DataFolder } from '../../packages/sdk/src/host/data-folder.js';
import { Freezer } from '../../packages/sdk/src/host/freezer.js';
import { AGENT_PORT } from './network.js';
import { Outage, Process } from './process.js';
import { BACKEND } from './storage.js';

export const DEFAULT_GRACE_MS = 15_000;

const nothing = async () => undefined;

/** A machine. Its mounts and attachments outlast a process, and its notes a reboot. */
export class Host {
  readonly frozen = new Outage();
  /** Its processes wait for seconds to get a CPU. Its kernel does not. */
  readonly saturated = new Outage();
  readonly cut = { api: new Outage(), storage: new Outage(), peers: new Outage() };
  /** Clients, by the ref of their disk. */
  readonly attached = new Map();
  /** Mounted filesystems, by path. A bind shares its source's. */
  readonly mounts = new Map();
  /** The latest process of each role. */
  readonly processes = new Map();
  private readonly notes = new Map();
  private table;
  private boots = 0;

  constructor(
    private readonly world,
    readonly node,
  ) {}

  reaches(target) {
    return !this.cut[target]?.on && !(target === 'api' && this.world.api.down.on);
  }

  powerOff() {
    for (const process of this.processes.values()) process.kill();
    this.attached.clear();
    this.mounts.clear();
    this.table = undefined;
    this.boots += 1;
  }

  /** Starts the real engine, and in a controller the real failover, unless they are running. */
  async start(role) {
    if (this.processes.get(role)?.dead === false) return;
    const { api, network, comparisonMs, explicitGraceMs } = this.world;
    const process = new Process(this.world, this, `${role} on ${this.node}`);
    process.server = this.world.random.pick(this.world.servers);
    this.processes.set(role, process);
    const say = (message, fields) =>
      process.dead || this.world.trace(`${process.name}: ${message} ${fields?.error ?? ''}`);
    const engine = await startEngine({
      backend: BACKEND,
      dataDir: '/data',
      probe: role === 'node' ? { port: AGENT_PORT, key: 'key' } : undefined,
      store: api.storeFor(process),
      log: { debug: () => undefined, info: say, warn: say, error: say },
      replacements: this.replacements(process, role),
    });
    process.engine = engine;
    if (process.dead) return process.kill();
    if (role !== 'controller') return;
    const stopping = new AbortController();
    const orchestrator = api.orchestratorFor(process, (notice) => process.dead || this.world.notices.push(notice));
    const prober = explicitGraceMs ? undefined : network.proberFor(process);
    const timing = { graceMs: explicitGraceMs ?? DEFAULT_GRACE_MS, comparisonMs };
    void new FailoverController({ engine, orchestrator, prober }, timing).run(stopping.signal);
    process.engine = { ...engine, stop: (ms) => (stopping.abort(), engine.stop(ms)) };
  }

  /** Like the real one, it is parsed again only when it has changed. */
  private mountTable() {
    const line = ([path, { client }], index) => `${index + 2} 1 ${client.id} / ${path} rw - ext4 ${client.id} rw\n`;
    return (this.table ??= new MountTable([...this.mounts].map(line).join('')));
  }

  /** `undefined` unmounts. */
  private setMount(path, mount) {
    if (mount) this.mounts.set(path, mount);
    else this.mounts.delete(path);
    this.table = undefined;
  }

  private replacements(process, role) {
    const { node, notes, mounts, attached } = this;
    const local = (name, effect) => process.step(name, 'host', effect);
    const clientOf = (device) => attached.get(device.replace('/dev/', ''));
    const write = (name, device, change) =>
      process.step(name, 'storage', () => {
        if (!this.world.storage.write(clientOf(device), change)) throw new Unavailable('Input/output error.');
      });
    return [
      replace(Process, process),
      replace(Machine, { node, role, bootId: `boot-${this.boots}`, dataDir: '/data', privileged: true }),
      replace(DataFolder, { open: nothing, close: nothing }),
      replace(Executor, { run: async () => ({ stdout: '{"blockdevices":[]}', stderr: '', exitCode: 0 }) }),
      replace(Freezer, { recover: nothing, interrupt: nothing }),
      replace(BlockDevices, { inspect: nothing }),
      replace(JournalStorage, {
        load: () => notes,
        write: (key, value) =>
          process.step(
            'note',
            'host',
            () => (value ? notes.set(key, value) : notes.delete(key)),
            !key.startsWith('volume'),
          ),
      }),
      replace(Mounter, {
        table: () => this.mountTable(),
        usage: async () => ({ bytes: {}, inodes: {} }),
        canonical: async (path) => path,
        makeMountPoint: nothing,
        removeMountPoint: nothing,
        bind: (from, path) => local(`bind ${path}`, () => this.setMount(path, mounts.get(from))),
        unmount: (path) => local(`unmount ${path}`, () => this.setMount(path, undefined)),
      }),
      replace(Filesystems, {
        probe: (device) => local('probe', () => (clientOf(device).disk.filesystem === 'clean' ? 'ext4' : undefined)),
        format: async (device) => {
          await write('mkfs begins', device, (disk) => Object.assign(disk, { filesystem: 'half made', blocks: [] }));
          await write('mkfs ends', device, (disk) => Object.assign(disk, { filesystem: 'clean', wasFormatted: true }));
        },
        prepare: (device) => write('fsck', device, () => undefined),
        // Like a real filesystem, it keeps in memory where the free space begins.
        mount: (device, path) =>
          write(`mount ${path}`, device, (disk) =>
            this.setMount(path, { client: clientOf(device), free: disk.blocks.length }),
          ),
      }),
    ];
  }
}

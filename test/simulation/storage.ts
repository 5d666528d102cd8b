import { InUse, Unavailable, defineBackend, inject, z } from '@hawser/sdk';
import { Outage, Process } from './process.js';

/** A storage system like Ceph: any client can write to any disk until it is on the blocklist. */
export class Storage {
  readonly disks = new Map();
  readonly blocklist = new Set();
  /** Without it nobody can be fenced or attach, while those who are attached write on. */
  readonly monitorDown = new Outage();
  clients = 0;

  constructor(
    private readonly checker,
    readonly fences: boolean,
  ) {}

  /** Applies a client's write to its disk, unless the client is cut off. */
  write(client, change) {
    if (this.blocklist.has(client.id) || !client.host.reaches('storage')) return false;
    this.checker.landed(client);
    change(client.disk);
    return true;
  }
}

/** The back end. Labels go by the process's own connection, which a fence does not cut. */
class Volumes {
  readonly reach = 'client';

  constructor(@inject(Process) private readonly process: Process) {}

  plan = () => ({ kind: 'block' });
  describe = async () => ({ pools: [] });
  identify = async (ref) => this.process.host.attached.get(ref).id;
  get = (ref) => this.ask('get', ({ disks }) => view(disks.get(ref)));
  delete = (ref) => this.ask('delete', ({ disks }) => disks.delete(ref));
  label = (ref, labels) => this.ask('label', ({ disks }) => Object.assign(disks.get(ref).labels, labels));
  unfence = (_ref, id) => this.askMonitor(`unfence ${id}`, ({ blocklist }) => blocklist.delete(id));
  fence = (_ref, id) => this.askMonitor(`fence ${id}`, ({ blocklist, fences }) => fences && blocklist.add(id));

  async *list() {
    yield* [...this.process.world.storage.disks.values()].map(view);
  }

  async create({ name: ref, size, labels }) {
    const disk = { ref, id: ref, kind: 'block', size, labels: labels(ref), filesystem: 'none', blocks: [] };
    this.process.world.storage.disks.set(ref, disk);
    return view(disk);
  }

  attach(ref) {
    const { host } = this.process;
    return this.askMonitor(`attach ${ref}`, (storage) => {
      if (!host.attached.has(ref)) {
        host.attached.set(ref, { id: `${host.node}#${++storage.clients}`, host, disk: storage.disks.get(ref) });
      }
      return { kind: 'block', device: `/dev/${ref}` };
    });
  }

  detach(ref) {
    const { attached, mounts } = this.process.host;
    return this.process.step(`detach ${ref}`, 'host', () => {
      if ([...mounts.values()].some(({ client }) => client.disk.ref === ref)) throw new InUse(`${ref} is open.`);
      attached.delete(ref);
    });
  }

  private ask(name, effect) {
    return this.process.step(name, 'storage', () => effect(this.process.world.storage));
  }

  private askMonitor(name, effect) {
    return this.ask(name, (storage) => {
      if (storage.monitorDown.on) throw new Unavailable('The monitor is down.');
      return effect(storage);
    });
  }
}

function view(disk) {
  return disk && { ref: disk.ref, id: disk.id, kind: disk.kind, size: disk.size, labels: { ...disk.labels } };
}

export const BACKEND = defineBackend({
  name: 'sim',
  scope: 'cluster',
  config: z.object({}),
  volumes: Volumes,
  inventory: Volumes,
  fencer: Volumes,
});

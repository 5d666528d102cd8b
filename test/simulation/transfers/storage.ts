import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { Refused, Unavailable, defineBackend, inject, z } from '@hawser/sdk';
import { ByteReader } from '../../../packages/sdk/src/archive/byte-reader.js';
import { END, headerOf, padded, readMember, withPadding } from '../../../packages/sdk/src/archive/members.js';
import { writeTo } from '../../../packages/sdk/src/util/streams.js';
import { Process, wait } from '../process.js';

const GIB = 2 ** 30;

const view = (thing) => thing && { ...thing, labels: { ...thing.labels } };

/** One node's volumes, each a folder of files that hold a number. It refuses nothing that the engine should. */
export class Storage {
  readonly disks = new Map();
  readonly snapshots = new Map();
  /** By ref and then by name, the files as a round of replication has sent them. */
  readonly marks = new Map();
  private made = 0;

  constructor(
    private readonly world,
    private readonly node,
  ) {}

  make(ref, labelsFor, files = {}) {
    const id = `${this.node}-${++this.made}`;
    const disk = { ref, id, kind: 'filesystem', pool: 'main', size: GIB, clients: new Map(), files: { ...files } };
    if (!this.disks.has(ref)) this.disks.set(ref, { ...disk, labels: { ...labelsFor(id) } });
    if (this.world.flaw === 'drops marks') delete this.disks.get(ref).labels.transfer;
    return view(this.disks.get(ref));
  }

  /** The programs that a transfer runs. Each file takes time, and is an effect of its own. */
  async run(process, [program, ...args], { signal }, { consume, feed } = {}) {
    const mount = args.map((arg) => process.host.mounts.get(arg.replace('--directory=', ''))).find(Boolean);
    const disk = this.disks.get(mount?.what.replace('/exports/', ''));
    const pace = () => wait(this.world.fileMs).then(() => signal.throwIfAborted());
    async function* pack() {
      for (const name of Object.keys(disk.files)) {
        await pace();
        const value = await process.step(`read ${name}`, 'host', () => String(disk.files[name]));
        yield Buffer.concat([headerOf(`files/${name}`, value.length), withPadding(value)]);
      }
      yield END;
    }
    if (consume) await consume(Readable.from(pack()));
    const tar = feed && new ByteReader(feed);
    for (let member; tar && (member = await readMember(tar));) {
      const value = Number((await tar.exactly(padded(member.size))).toString('latin1', 0, member.size));
      const name = member.path.replace('files/', '');
      await pace();
      await change(process, `write ${name}`, () => (disk.files[name] = value));
    }
    if (program === 'find') await change(process, 'empty', () => (disk.files = {}));
    return { stdout: program === 'du' ? '4096' : '{"blockdevices":[]}', stderr: '', exitCode: 0 };
  }
}

function change(process, name, effect) {
  return process.step(name, 'host', () => {
    const result = effect();
    process.world.storageChanged();
    return result;
  });
}

class Folders {
  protected readonly storage;

  constructor(@inject(Process) protected readonly process) {
    this.storage = process.host.storage;
  }

  protected change(name, effect) {
    return change(this.process, name, effect);
  }

  protected read(name, effect) {
    return this.process.step(name, 'host', effect, true);
  }

  plan = () => ({ kind: 'filesystem', pool: 'main' });
  describe = async () => ({
    pools: [{ name: 'main', id: this.process.host.node, size: 100 * GIB, free: 100 * GIB, health: 'healthy' }],
  });
  verify = async () => undefined;
  create = ({ name, labels }) => this.change(`create ${name}`, () => this.storage.make(name, labels));
  get = (ref) => this.read('get', () => view(this.storage.disks.get(ref)));
  label = (ref, labels) =>
    this.change(`label ${ref} ${labels.transfer}`, () => Object.assign(this.storage.disks.get(ref).labels, labels));
  delete = (ref) => this.change(`delete ${ref}`, () => this.storage.disks.delete(ref));
  attach = (ref) => this.read('attach', () => ({ kind: 'directory', path: `/exports/${ref}` }));
  detach = () => this.read('detach', () => undefined);
  async *list() {
    yield* await this.read('list', () => [...this.storage.disks.values()].map(view));
  }

  createSnapshot = (ref, { name, labels }) =>
    this.change(`snapshot ${name}`, () => {
      const { disks, snapshots } = this.storage;
      const { kind, size, files } = disks.get(ref);
      const snapshot = { ref: name, kind, size, files: { ...files }, createdAt: new Date(), labels: labels(name) };
      if (!snapshots.has(name)) snapshots.set(name, snapshot);
      return view(snapshots.get(name));
    });
  getSnapshot = (ref) => this.read('get', () => view(this.storage.snapshots.get(ref)));
  deleteSnapshot = (ref) => this.change(`delete ${ref}`, () => this.storage.snapshots.delete(ref));
  restore = (ref, { name, labels }) =>
    this.change(`restore ${name}`, () => this.storage.make(name, labels, this.storage.snapshots.get(ref).files));
  async *listSnapshots() {
    yield* await this.read('list', () => [...this.storage.snapshots.values()].map(view));
  }
}

/** The storage system's own ways, as ZFS has them. */
class Native extends Folders {
  rollBack = (ref, snapshot) =>
    this.change('roll back', () => {
      this.storage.disks.get(ref).files = { ...this.storage.snapshots.get(snapshot).files };
      return true;
    });

  async sendChanges(ref, { mark, base }, output, { signal }) {
    const { disks, marks, snapshots } = this.storage;
    const { fileMs, flaw } = this.process.world;
    const round = await this.change(`mark ${ref}`, () => {
      const before = base ? marks.get(ref)?.get(base) : {};
      if (!before) throw new Refused(`The mark ${base} is gone.`);
      const { files, labels } = disks.get(ref);
      marks.set(ref, new Map([...(marks.get(ref) ?? []), [mark, { ...files }]]));
      const changed = Object.entries(files).filter(([name, value]) => before[name] !== value);
      return { files: base && flaw === 'skips changes' ? [] : changed, labels, snapshots: [...snapshots.values()] };
    });
    await wait(fileMs * round.files.length);
    signal.throwIfAborted();
    await writeTo(output, Buffer.from(JSON.stringify(round)));
  }

  async receiveChanges(ref, { mark, base }, labels, input) {
    const { disks, marks, snapshots } = this.storage;
    const round = await text(input)
      .then(JSON.parse)
      .catch(() => Promise.reject(new Unavailable('The stream was cut.')));
    await this.change(`receive ${ref}`, () => {
      if (base !== this.newestMark(ref) || disks.has(ref) !== (base !== undefined))
        throw new Refused(`The copy is not at the mark ${base}.`);
      this.storage.make(ref, () => ({ ...round.labels, ...labels }));
      Object.assign(disks.get(ref).files, Object.fromEntries(round.files));
      marks.set(ref, new Map([[mark, {}]]));
      for (const one of round.snapshots) snapshots.set(one.ref, { ...one, createdAt: new Date(one.createdAt) });
    });
  }

  lastMark = (ref) => this.read('last mark', () => this.newestMark(ref));
  dropMarks = (ref) => this.change(`drop the marks of ${ref}`, () => this.storage.marks.delete(ref));

  private newestMark(ref) {
    return [...(this.storage.marks.get(ref)?.keys() ?? [])].at(-1);
  }
}

const define = (Part, ...more) =>
  defineBackend({
    name: 'memory',
    scope: 'node',
    parameters: z.object({}),
    ...Object.fromEntries(['volumes', 'inventory', 'snapshots', ...more].map((part) => [part, Part])),
  });

export const BACKENDS = { plain: define(Folders), native: define(Native, 'replication', 'rollback') };

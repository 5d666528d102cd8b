import { randomUUID } from 'node:crypto';
import * as fs from 'node:fs';
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import {
  CONFIG,
  InUse,
  InvalidArgument,
  Machine,
  NoSpace,
  PermissionDenied,
  defineRemoteBackend,
  inject,
  z,
} from '@hawser/sdk';
import { runConformance } from '@hawser/sdk/testing';

export const GIB = 2 ** 30;
export const ZONE = 'example.com/zone';

/** A storage system that needs no root. Its records are in memory, and each volume is a folder with at most one file. */
class Filer {
  readonly items = new Map();
  readonly pools = new Map([['main', 'main-1']]);
  /** Each is `REF NODE`. */
  readonly grants = new Set();
  readonly clients = new Set<string>();
  /** By client, which open files it has lost. */
  readonly bans = new Map();
  /** By client, the hold that it was last banned for. */
  readonly holds = new Map();
  /** For a broken back end's own records. */
  readonly notes = new Map();
  lastId = 0;

  constructor(readonly folder: string) {}

  path = (...parts) => join(this.folder, ...parts);
  named = (name) => [...this.items.values()].find((item) => item.name === name);
  of = (set, ref) => [...set].filter((entry) => entry.startsWith(`${ref} `));
  wipe = (ref) => fs.rmSync(this.path(ref, 'data'), { force: true });
  read = (ref) => (fs.existsSync(this.path(ref, 'data')) ? fs.readFileSync(this.path(ref, 'data')) : undefined);
  write = (ref, data) => data && fs.writeFileSync(this.path(ref, 'data'), data);
  isIn = (ref, fd) =>
    fs.existsSync(`/proc/self/fd/${fd}`) && fs.readlinkSync(`/proc/self/fd/${fd}`).startsWith(this.path(ref, 'data'));

  used() {
    const sizes = fs
      .readdirSync(this.folder)
      .map((name) => fs.lstatSync(this.path(name, 'data'), { throwIfNoEntry: false })?.size ?? 0);
    return sizes.reduce((sum, size) => sum + size, 0);
  }

  remove(ref) {
    if (this.items.delete(ref)) fs.rmSync(this.path(ref), { recursive: true });
  }
}

let filer: Filer;

/** A correct back end with every ability. It is as awkward as its traits say. */
class Sound {
  declare readonly traits;
  declare readonly hasGrants;
  readonly filer = filer;
  readonly instance = randomUUID();
  started = false;

  constructor(
    @inject(Machine) readonly machine: Machine,
    @inject(CONFIG) readonly config,
  ) {}

  get reach() {
    return 'client';
  }

  /** One request to the filer. */
  ask(call, what, answer) {
    return call.step(what, async () => {
      await setImmediate();
      if (!this.config.token) throw new PermissionDenied('The filer wants a token.');
      return answer();
    });
  }

  view(ref, isSnapshot) {
    const item = this.filer.items.get(ref);
    if (!item || isSnapshot !== (item.volume !== undefined)) return undefined;
    return { ...item, kind: 'filesystem', shared: true, pool: 'main', empty: !this.filer.read(ref) };
  }

  newRef(name) {
    return this.traits.assignedIds ? String(++this.filer.lastId) : name;
  }

  async make({ name, size, labels, topology, parameters }, call, origin?, more = {}) {
    const { filer } = this;
    const existing = await this.ask(call, 'looking', () => filer.named(name));
    if (existing) return this.view(existing.ref, existing.volume !== undefined);
    return this.ask(call, 'making', () => {
      const ref = this.newRef(name);
      fs.mkdirSync(filer.path(ref));
      if (origin) filer.write(ref, filer.read(origin));
      const made = {
        ref,
        name,
        size,
        origin,
        settings: { tier: 'cold', copies: '1', ...parameters },
        createdAt: new Date(),
        topology: { [ZONE]: topology?.[0]?.[ZONE] ?? 'a' },
      };
      filer.items.set(ref, { ...made, labels: labels(name), ...more });
      return this.view(ref, 'volume' in more);
    });
  }

  async *all(call, isSnapshot) {
    for (const ref of await this.ask(call, 'listing', () => [...this.filer.items.keys()])) {
      yield* [this.view(ref, isSnapshot) ?? []].flat();
    }
  }

  link = (ref) => join(this.machine.dataDir, ref);
  others = (ref) =>
    this.filer
      .of(this.filer.clients, ref)
      .filter((client) => client !== this.client(ref) && !this.filer.bans.has(client));
  client = (ref) => `${ref} ${this.machine.node}`;

  plan() {
    return { kind: 'filesystem', shared: true, pool: 'main' };
  }

  create(spec, call) {
    return this.make(spec, call);
  }

  get(ref, call) {
    return this.ask(call, 'getting', () => this.view(ref.replace(/^path\//, ''), false));
  }

  list(call) {
    return this.all(call, false);
  }

  async label(ref, labels, call) {
    const item = this.filer.items.get(ref);
    await this.ask(call, 'labelling', () => (item.labels = { ...item.labels, ...labels }));
  }

  delete(ref, call) {
    const { filer } = this;
    return this.ask(call, 'deleting', () => {
      const [user] = [...filer.of(filer.clients, ref), ...filer.of(filer.grants, ref)];
      if (user) throw new InUse(`It is exported: ${user}.`);
      const lost = [...filer.items.values()].filter(
        ({ volume }) => volume === ref && this.traits.snapshotsGoWithVolume,
      );
      for (const item of [{ ref }, ...lost]) filer.remove(item.ref);
    });
  }

  async attach(ref, access) {
    const { filer } = this;
    const client = this.client(ref);
    if (filer.bans.has(client) || (this.hasGrants && !filer.grants.has(client))) throw new Error('No access.');
    for (const other of this.others(ref)) if (!(await access.knows(other))) throw new InUse(`${other} has it.`);
    if (!filer.clients.has(client)) {
      if (filer.clients.size >= this.traits.volumesPerNode) throw new NoSpace('The node has too many volumes.');
      fs.symlinkSync(filer.path(ref), this.link(ref));
      filer.clients.add(client);
    }
    return { kind: 'directory', path: this.link(ref) };
  }

  async detach(ref) {
    if (this.filer.clients.delete(this.client(ref))) fs.unlinkSync(this.link(ref));
  }

  async check(ref) {
    return this.filer.clients.has(this.client(ref)) ? undefined : { state: 'dead', problem: 'It is not attached.' };
  }

  expand(ref, size, call) {
    const item = this.filer.items.get(ref);
    return this.ask(call, 'growing', () => (item.size = Math.max(item.size, size)));
  }

  async modifyParameters(ref, parameters, call) {
    if (parameters.tier === 'tape') throw new InvalidArgument('Only an archive can go to tape.');
    await this.ask(call, 'modifying', () => Object.assign(this.filer.items.get(ref).settings, parameters));
  }

  async createSnapshot(volume, spec, call) {
    const snapshot = await this.make({ ...spec, size: this.filer.items.get(volume).size }, call, volume, { volume });
    spec.captured?.();
    return snapshot;
  }

  getSnapshot(ref, call) {
    return this.ask(call, 'getting', () => this.view(ref, true));
  }

  listSnapshots(call) {
    return this.all(call, true);
  }

  async deleteSnapshot(ref, call) {
    await this.ask(call, 'deleting', () => this.view(ref, true) && this.filer.remove(ref));
  }

  restore(snapshot, spec, call) {
    return this.make(spec, call, snapshot);
  }

  clone(volume, spec, call) {
    return this.make(spec, call, volume);
  }

  grant(ref, node, call) {
    return this.ask(call, 'granting', () => this.filer.grants.add(`${ref} ${node}`) && { export: ref });
  }

  async withdraw(ref, node, call) {
    await this.ask(call, 'withdrawing', () => this.filer.grants.delete(`${ref} ${node}`));
  }

  async identify(ref) {
    return this.client(ref);
  }

  async fence(ref, client, call, hold) {
    this.filer.holds.set(client, hold);
    const lost = fs.readdirSync('/proc/self/fd').filter((fd) => this.filer.isIn(ref, fd));
    await this.ask(call, 'banning', () => this.filer.bans.set(client, (fd) => lost.includes(String(fd))));
  }

  async unfence(_ref, client, call, hold) {
    await this.ask(call, 'unbanning', () => this.filer.holds.get(client) === hold && this.filer.bans.delete(client));
  }

  async verify(_parameters, call) {
    await this.ask(call, 'reading the rights', () => undefined);
  }

  async resolve(_name, { path }) {
    return path && `path/${path}`;
  }

  async describe() {
    const pools = this.traits.unknownCapacity ? [...this.filer.pools].slice(0, 1) : [...this.filer.pools];
    const used = this.filer.used();
    return {
      pools: pools.map(([name, id]) => ({ name, id, size: 9 * GIB, free: 9 * GIB - used, used, health: 'healthy' })),
    };
  }

  async locateNode() {
    return { id: 'machine', topology: { [ZONE]: 'a' } };
  }

  async available(_parameters, _call, topology?) {
    return (topology?.[ZONE] ?? 'a') === 'a' ? 9 * GIB : 0;
  }

  async createPool({ name }) {
    if (!this.filer.pools.has(name)) this.filer.pools.set(name, randomUUID());
  }

  async start() {
    this.started = true;
  }

  async diagnose() {
    return [{ check: 'Filer', status: 'warning', detail: 'It is slow.', remedy: 'Wait.' }];
  }

  async checkSetup() {
    return [];
  }
}

/** What sets one back end apart: its traits, whether it has grants, and the methods that it has instead of the sound ones. */
export interface Variant {
  readonly traits?: object;
  readonly grants?: boolean;
  /** They reach the sound ones through `super`. */
  readonly methods?: object;
  readonly options?: object;
}

function backendOf({ traits = {}, grants = false, methods = {} }: Variant) {
  class Variant extends Sound {}
  Object.assign(Variant.prototype, { traits, hasGrants: grants }, Object.setPrototypeOf(methods, Sound.prototype));
  const parts = [
    ...['volumes', 'inventory', 'snapshots', 'cloning', 'expansion', 'fencer', 'statics', 'lifecycle', 'diagnostics'],
    'modification',
    ...(traits.unknownCapacity ? [] : ['capacity', 'pools']),
    ...(grants ? ['grants'] : []),
  ];
  const config = z.object({ token: z.string().optional() });
  const parameters = z.object({ tier: z.string().optional(), copies: z.string().optional() });
  return defineRemoteBackend({
    name: 'filer',
    config,
    parameters,
    mutableParameters: parameters,
    traits,
    ...Object.fromEntries(parts.map((part) => [part, Variant])),
  });
}

/** Runs the kit on a back end, with a filer of its own. Without root, a fence has to reach into `FileHandle`. */
export async function runOnFiler(tempDir: string, variant: Variant, selection = {}) {
  filer = new Filer(fs.mkdtempSync(join(tempDir, 'filer-')));
  const folder = await open(filer.folder);
  const handles = Object.getPrototypeOf(folder);
  const { write } = handles;
  handles.write = function (...args) {
    const isBanned = [...filer.bans.values()].some((hasLost) => hasLost(this.fd));
    return isBanned ? Promise.reject(new Error('EIO')) : write.apply(this, args);
  };
  const options = {
    backend: backendOf(variant),
    config: { token: 'token' },
    secrets: { password: 'open sesame' },
    staticAttributes: { path: '{ref}' },
    mutableParameters: { tier: 'hot', copies: '3' },
    unsuitableParameters: { tier: 'tape' },
    readParameter: async (ref, name) => filer.items.get(ref).settings[name],
    newPool: { name: 'second' },
    ...{ tempDir, privileged: false, settleMs: 50, pageSize: 5, ...variant.options },
  };
  try {
    const results = [];
    for await (const result of runConformance(options, selection)) results.push(result);
    return results;
  } finally {
    handles.write = write;
    await folder.close();
    fs.rmSync(filer.folder, { recursive: true });
  }
}

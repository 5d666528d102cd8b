import { readFile, readdir, rename, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Executor, Machine, defineBackend, inject, undefinedIfMissing } from '@hawser/sdk';

/** A correct back end that needs no root: `REF/data` is the volume, and `REF/record` says what it is. */
class Folders {
  constructor(
    @inject(Machine) readonly machine: Machine,
    @inject(Executor) readonly executor: Executor,
  ) {}

  path = (...parts) => join(this.machine.dataDir, ...parts);

  plan() {
    return { kind: 'filesystem', pool: 'folders' };
  }

  async describe() {
    return { pools: [{ name: 'folders', size: 2 ** 30, free: 2 ** 30, health: 'healthy' }] };
  }

  async get(ref) {
    if (ref.includes('/')) return undefined;
    const text = await readFile(this.path(ref, 'record'), 'utf8').catch(undefinedIfMissing);
    return text && { ref, id: ref, kind: 'filesystem', createdAt: new Date(), ...JSON.parse(text) };
  }

  async *all(snapshots) {
    for (const name of await readdir(this.path())) {
      const found = !name.includes('.') && name.startsWith('snap-') === snapshots && (await this.get(name));
      if (found) yield found;
    }
  }

  draftOf(name) {
    return this.path(`${name}.draft`);
  }

  async make({ name, size, labels }, call, origin?) {
    const existing = await this.get(name);
    if (existing) return existing;
    const draft = this.draftOf(name);
    await rm(draft, { recursive: true, force: true });
    await this.executor.run(origin ? ['cp', '-a', this.path(origin), draft] : ['mkdir', '-p', `${draft}/data`], call);
    await writeFile(join(draft, 'record'), JSON.stringify({ size, labels: labels(name) }));
    await rename(draft, this.path(name));
    return this.get(name);
  }

  async change(ref, change) {
    const { size, labels } = await this.get(ref);
    await writeFile(this.path(ref, 'next'), JSON.stringify({ size, labels, ...change({ size, labels }) }));
    await rename(this.path(ref, 'next'), this.path(ref, 'record'));
    return this.get(ref);
  }

  create(spec, call) {
    return this.make(spec, call);
  }

  list() {
    return this.all(false);
  }

  async label(ref, added) {
    await this.change(ref, ({ labels }) => ({ labels: { ...labels, ...added } }));
  }

  delete(ref) {
    return rm(this.path(ref), { recursive: true, force: true });
  }

  async attach(ref) {
    return { kind: 'directory', path: this.path(ref, 'data') };
  }

  async detach() {}

  async expand(ref, wanted) {
    return (await this.change(ref, ({ size }) => ({ size: Math.max(size, wanted) }))).size;
  }

  async createSnapshot(volume, spec, call) {
    return this.make({ ...spec, size: (await this.get(volume)).size }, call, volume);
  }

  getSnapshot(ref) {
    return this.get(ref);
  }

  listSnapshots() {
    return this.all(true);
  }

  deleteSnapshot(ref) {
    return rm(this.path(ref), { recursive: true, force: true });
  }

  restore(snapshot, spec, call) {
    return this.make(spec, call, snapshot);
  }

  clone(volume, spec, call) {
    return this.make(spec, call, volume);
  }
}

/** The back end, with some of its methods replaced. They reach the correct ones through `super`. */
export function folders(faults = {}, parts: string[] = []) {
  class Faulty extends Folders {}
  Object.assign(Faulty.prototype, Object.setPrototypeOf(faults, Folders.prototype));
  const roles = ['volumes', 'inventory', 'snapshots', 'cloning', 'expansion', ...parts];
  return defineBackend({ name: 'folders', scope: 'node', ...Object.fromEntries(roles.map((role) => [role, Faulty])) });
}

import { type Call, inject } from '@hawser/sdk';
import type { Outline } from './dataset.js';
import { isSnapshotName, poolOf, snapshotRef, splitSnapshot } from './names.js';
import { Zfs } from './zfs.js';

/**
 * Finds a snapshot without knowing its dataset, which ZFS can do only by listing every snapshot. What is remembered
 * here is a hint: a hit is read from ZFS, and a ref is said not to exist only after a new listing.
 */
export class SnapshotIndex {
  private places = new Map<string, Set<string>>();
  private readonly listedPools = new Set<string>();
  /** Renames under way, and how many have ended. */
  private readonly changes = new Set<Promise<unknown>>();
  private renames = 0;
  /** For each listing under way, the snapshots that were taken since it began. */
  private readonly newcomers = new Set<string[]>();

  constructor(@inject(Zfs) private readonly zfs: Zfs) {}

  async byRef(ref: string, call: Call): Promise<Outline | undefined> {
    const look = (): Promise<Outline | undefined> =>
      this.look(splitSnapshot(ref).snapshot, (name) => snapshotRef(name) === ref, call);
    for (let found = await look(); ;) {
      if (found) return found;
      await Promise.allSettled(this.changes);
      const before = this.renames;
      await this.relist(call);
      found = await look();
      // A listing can miss a dataset that is renamed meanwhile.
      if (!found && this.isQuietSince(before)) return undefined;
    }
  }

  /** Only this process takes Hawser's snapshots on this node, so a pool's listing stays good for this purpose. */
  async byName(snapshot: string, pool: string, call: Call): Promise<Outline | undefined> {
    if (!this.listedPools.has(pool)) await this.relist(call);
    this.listedPools.add(pool);
    for (const name of [...(this.places.get(snapshot) ?? [])]) {
      const found = await this.byRef(snapshotRef(name), call);
      if (found) return found;
    }
    return undefined;
  }

  add(name: string): void {
    this.place(name);
    for (const names of this.newcomers) names.push(name);
  }

  /** Destroys the snapshot, or has ZFS do so with its last clone. Returns the name that it had, if it existed. */
  async destroy(ref: string, call: Call): Promise<string | undefined> {
    const before = this.renames;
    const { name } = (await this.byRef(ref, call)) ?? {};
    if (name === undefined) return undefined;
    await this.zfs.destroySnapshot(name, call);
    const { snapshot } = splitSnapshot(name);
    this.places.get(snapshot)?.delete(name);
    if (this.places.get(snapshot)?.size === 0) this.places.delete(snapshot);
    // ZFS also succeeds if it finds nothing under that name, as when the dataset has just been renamed.
    return this.isQuietSince(before) ? name : ((await this.destroy(ref, call)) ?? name);
  }

  /** Renames a dataset, and with it its snapshots. */
  async rename(from: string, to: string, call: Call): Promise<void> {
    const change = this.zfs.run(['zfs', 'rename', from, to], call);
    this.changes.add(change);
    await change.finally(() => {
      this.changes.delete(change);
      this.renames += 1;
    });
  }

  private place(name: string): void {
    const { snapshot } = splitSnapshot(name);
    if (isSnapshotName(snapshot)) this.places.set(snapshot, (this.places.get(snapshot) ?? new Set<string>()).add(name));
  }

  private isQuietSince(renames: number): boolean {
    return this.renames === renames && this.changes.size === 0;
  }

  private async look(snapshot: string, fits: (name: string) => boolean, call: Call): Promise<Outline | undefined> {
    for (const name of [...(this.places.get(snapshot) ?? [])].filter(fits)) {
      const found = await this.zfs.outline(name, call);
      if (found && isLive(found)) return found;
    }
    return undefined;
  }

  private async relist(call: Call): Promise<void> {
    const meanwhile: string[] = [];
    this.newcomers.add(meanwhile);
    const names = await this.zfs.names(['-t', 'snapshot'], call).finally(() => this.newcomers.delete(meanwhile));
    this.places = new Map();
    // A pool that was exported or suspended is missing from this listing, and has to be listed again when it is back.
    this.listedPools.clear();
    for (const name of [...names, ...meanwhile]) {
      this.place(name);
      this.listedPools.add(poolOf(name));
    }
  }
}

/** A deleted snapshot stays, marked for deferred destruction, for as long as it has clones. */
export function isLive(snapshot: Outline): boolean {
  return snapshot.isMarked && snapshot.text('defer_destroy') !== 'on';
}

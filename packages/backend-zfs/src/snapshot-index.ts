import { type Call, inject } from '@hawser/sdk';
import type { Dataset } from './dataset.js';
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

  async byRef(ref: string, call: Call): Promise<Dataset | undefined> {
    const look = (): Promise<Dataset | undefined> =>
      this.look(splitSnapshot(ref).snapshot, (name) => snapshotRef(name) === ref, call);
    for (let found = await look(); ;) {
      if (found) return found;
      await Promise.allSettled(this.changes);
      const before = this.renames;
      await this.relist(call);
      found = await look();
      // A listing can miss a dataset that is renamed meanwhile.
      if (!found && this.renames === before && this.changes.size === 0) return undefined;
    }
  }

  /** Only this process takes Hawser's snapshots on this node, so a pool's listing stays good for this purpose. */
  async byName(snapshot: string, pool: string, call: Call): Promise<Dataset | undefined> {
    if (!this.listedPools.has(pool)) await this.relist(call);
    this.listedPools.add(pool);
    for (const name of [...(this.places.get(snapshot) ?? [])]) {
      const found = await this.byRef(snapshotRef(name), call);
      if (found) return found;
    }
    return undefined;
  }

  add(name: string): void {
    const { snapshot } = splitSnapshot(name);
    if (isSnapshotName(snapshot)) this.places.set(snapshot, (this.places.get(snapshot) ?? new Set<string>()).add(name));
    for (const names of this.newcomers) names.push(name);
  }

  remove(name: string): void {
    const { snapshot } = splitSnapshot(name);
    this.places.get(snapshot)?.delete(name);
    if (this.places.get(snapshot)?.size === 0) this.places.delete(snapshot);
  }

  /** Renames a dataset, and with it its snapshots. */
  async rename(from: string, to: string, call: Call): Promise<void> {
    const change = this.zfs.change(['zfs', 'rename', from, to], call);
    this.changes.add(change);
    await change.finally(() => {
      this.changes.delete(change);
      this.renames += 1;
    });
  }

  private async look(snapshot: string, fits: (name: string) => boolean, call: Call): Promise<Dataset | undefined> {
    for (const name of [...(this.places.get(snapshot) ?? [])].filter(fits)) {
      const found = await this.zfs.recall(name, call);
      if (found && isLive(found)) return found;
    }
    return undefined;
  }

  private async relist(call: Call): Promise<void> {
    const meanwhile: string[] = [];
    this.newcomers.add(meanwhile);
    const names = await this.zfs.names(['-t', 'snapshot'], call).finally(() => this.newcomers.delete(meanwhile));
    this.places = new Map();
    for (const name of [...names, ...meanwhile]) {
      this.add(name);
      this.listedPools.add(poolOf(name));
    }
  }
}

/** A deleted snapshot stays, marked for deferred destruction, for as long as it has clones. */
export function isLive(snapshot: Dataset): boolean {
  return snapshot.isMarked && snapshot.text('defer_destroy') !== 'on';
}

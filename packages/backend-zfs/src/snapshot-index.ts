import { type Call, inject } from '@hawser/sdk';
import type { DatasetSummary } from './dataset.js';
import { PARTIAL, isSnapshotName, poolOf, snapshotRef, splitSnapshot } from './names.js';
import { Zfs } from './zfs.js';

/**
 * Finds a snapshot without knowing its dataset, which ZFS can do only by listing every snapshot. What is remembered
 * here is a hint: a hit is read from ZFS, and a ref is said not to exist only after a new listing.
 */
export class SnapshotIndex {
  private namesBySnapshot = new Map<string, Set<string>>();
  private readonly listedPools = new Set<string>();
  /** Renames under way, and how many have ended. */
  private readonly runningRenames = new Set<Promise<unknown>>();
  private finishedRenames = 0;
  /** For each listing under way, the snapshots that were taken since it began. */
  private readonly takenDuringListings = new Set<string[]>();

  constructor(@inject(Zfs) private readonly zfs: Zfs) {}

  async byRef(ref: string, call: Call): Promise<DatasetSummary | undefined> {
    const findRemembered = (): Promise<DatasetSummary | undefined> =>
      this.findRemembered(splitSnapshot(ref).snapshot, (name) => snapshotRef(name) === ref, call);
    for (let found = await findRemembered(); ;) {
      if (found) return found;
      await Promise.allSettled(this.runningRenames);
      const before = this.finishedRenames;
      await this.relist(call);
      found = await findRemembered();
      // A listing can miss a dataset that is renamed meanwhile.
      if (!found && this.noRenameSince(before)) return undefined;
    }
  }

  /** Only this process takes Hawser's snapshots on this node, so each pool needs to be listed only once. */
  async byName(snapshot: string, pool: string, call: Call): Promise<DatasetSummary | undefined> {
    if (!this.listedPools.has(pool)) await this.relist(call);
    this.listedPools.add(pool);
    for (const name of [...(this.namesBySnapshot.get(snapshot) ?? [])]) {
      const found = await this.byRef(snapshotRef(name), call);
      if (found) return found;
    }
    return undefined;
  }

  add(name: string): void {
    this.remember(name);
    for (const names of this.takenDuringListings) names.push(name);
  }

  /** Destroys the snapshot, or has ZFS do so with its last clone. Returns the name that it had, if it existed. */
  async destroy(ref: string, call: Call): Promise<string | undefined> {
    const before = this.finishedRenames;
    const { name } = (await this.byRef(ref, call)) ?? {};
    if (name === undefined) return undefined;
    await this.zfs.destroySnapshot(name, call);
    const { snapshot } = splitSnapshot(name);
    this.namesBySnapshot.get(snapshot)?.delete(name);
    if (this.namesBySnapshot.get(snapshot)?.size === 0) this.namesBySnapshot.delete(snapshot);
    // ZFS also succeeds if it finds nothing under that name, as when the dataset has just been renamed.
    return this.noRenameSince(before) ? name : ((await this.destroy(ref, call)) ?? name);
  }

  /** Renames a dataset, and with it its snapshots. */
  async rename(from: string, to: string, call: Call): Promise<void> {
    const change = this.zfs.run(['zfs', 'rename', from, to], call);
    this.runningRenames.add(change);
    await change.finally(() => {
      this.runningRenames.delete(change);
      this.finishedRenames += 1;
    });
  }

  private remember(name: string): void {
    const { snapshot } = splitSnapshot(name);
    if (isSnapshotName(snapshot))
      this.namesBySnapshot.set(snapshot, (this.namesBySnapshot.get(snapshot) ?? new Set<string>()).add(name));
  }

  private noRenameSince(finishedRenames: number): boolean {
    return this.finishedRenames === finishedRenames && this.runningRenames.size === 0;
  }

  private async findRemembered(
    snapshot: string,
    fits: (name: string) => boolean,
    call: Call,
  ): Promise<DatasetSummary | undefined> {
    for (const name of [...(this.namesBySnapshot.get(snapshot) ?? [])].filter(fits)) {
      const found = await this.zfs.summary(name, call);
      if (found && isLive(found)) return found;
    }
    return undefined;
  }

  private async relist(call: Call): Promise<void> {
    const meanwhile: string[] = [];
    this.takenDuringListings.add(meanwhile);
    const names = await this.zfs
      .names(['-t', 'snapshot'], call)
      .finally(() => this.takenDuringListings.delete(meanwhile));
    this.namesBySnapshot = new Map();
    // A pool that was exported or suspended is missing from this listing, and has to be listed again when it is back.
    this.listedPools.clear();
    for (const name of [...names, ...meanwhile]) {
      this.remember(name);
      this.listedPools.add(poolOf(name));
    }
  }
}

/** A deleted snapshot stays, marked for deferred destruction, for as long as it has clones. A partial copy's do not count yet. */
export function isLive(snapshot: DatasetSummary): boolean {
  return snapshot.isOwned && snapshot.text('defer_destroy') !== 'on' && !snapshot.name.includes(`${PARTIAL}@`);
}

import { type Call, inject } from '@hawser/sdk';
import { OWN_SNAPSHOTS } from './channel-programs.js';
import { isUnwritable } from './failures.js';
import { MARK_PREFIX, splitSnapshot } from './names.js';
import { Zfs } from './zfs.js';

export function markName(dataset: string, mark: string): string {
  return `${dataset}@${MARK_PREFIX}${mark}`;
}

export function isMark(snapshot: string): boolean {
  return splitSnapshot(snapshot).snapshot.startsWith(MARK_PREFIX);
}

/** A move's marks are snapshots with no labels, so they are never listed as Hawser's. */
export class Marks {
  constructor(@inject(Zfs) private readonly zfs: Zfs) {}

  /** The marks and labelled snapshots of a dataset that is Hawser's, oldest first. `undefined` if there is no such dataset. */
  ownSnapshots(dataset: string, call: Call): Promise<string[] | undefined> {
    return this.zfs.evaluate(OWN_SNAPSHOTS, dataset, call).catch((error: unknown) => {
      // Nothing can be received into a read-only pool, or removed from it.
      if (!isUnwritable(error)) throw error;
      return undefined;
    });
  }

  async last(dataset: string, call: Call): Promise<string | undefined> {
    const newest = (await this.ownSnapshots(dataset, call))?.findLast(isMark);
    return newest?.slice(markName(dataset, '').length);
  }

  async dropAll(dataset: string, call: Call): Promise<void> {
    await this.zfs.destroySnapshots((await this.ownSnapshots(dataset, call))?.filter(isMark) ?? [], call);
  }
}

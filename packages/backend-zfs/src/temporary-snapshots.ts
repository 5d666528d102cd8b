import { randomUUID } from 'node:crypto';
import { type Call, inject } from '@hawser/sdk';
import { cleanUp } from '@hawser/sdk/util';
import { ignoreMissing } from './failures.js';
import { TEMPORARY_PREFIX, splitSnapshot } from './names.js';
import { TEMPORARY } from './properties.js';
import { Zfs } from './zfs.js';

/** Snapshots that one operation needs for a while, such as the one that a clone of a live volume starts from. */
export class TemporarySnapshots {
  private readonly needed = new Set<string>();

  constructor(@inject(Zfs) private readonly zfs: Zfs) {}

  /** Gives `work` a name for a snapshot of the dataset, and afterwards drops whatever has that name. */
  async reserve<T>(dataset: string, call: Call, work: (snapshot: string) => Promise<T>): Promise<T> {
    const snapshot = `${dataset}@${TEMPORARY_PREFIX}${randomUUID()}`;
    this.needed.add(snapshot);
    try {
      return await work(snapshot);
    } finally {
      this.needed.delete(snapshot);
      await cleanUp(call, (cleanUpCall) => this.dropAll(dataset, cleanUpCall));
    }
  }

  /** Runs `work` with a new snapshot of the dataset. */
  with<T>(dataset: string, call: Call, work: (snapshot: string) => Promise<T>): Promise<T> {
    return this.reserve(dataset, call, async (snapshot) => {
      await this.zfs.snapshot(snapshot, { [TEMPORARY]: 'yes' }, call);
      return work(snapshot);
    });
  }

  /** Drops a dataset's temporary snapshots that no call is using, which includes any that a crash left. */
  async dropAll(dataset: string, call: Call): Promise<void> {
    const isUnused = (name: string): boolean => name.includes(`@${TEMPORARY_PREFIX}`) && !this.needed.has(name);
    let names = (await this.zfs.snapshotsOf(dataset, call)).filter(isUnused);
    // A replica's temporary snapshots came with it, and its next incremental stream may start from one.
    if (names.length > 0 && !(await this.zfs.summary(dataset, call))?.isOwned) {
      const own = [
        'zfs',
        'get',
        '-Ho',
        'name',
        '-s',
        'local',
        '-t',
        'snapshot',
        '-d',
        '1',
        TEMPORARY,
        dataset,
      ] as const;
      names = ((await this.zfs.rows(own, call).catch(ignoreMissing)) ?? []).flat().filter(isUnused);
    }
    const unused = names.map((name) => splitSnapshot(name).snapshot);
    // With -d, a snapshot that has clones goes when the last of them does.
    for (let start = 0; start < unused.length; start += BATCH) {
      const batch = unused.slice(start, start + BATCH).join(',');
      await this.zfs.run(['zfs', 'destroy', '-d', `${dataset}@${batch}`], call).catch(ignoreMissing);
    }
  }
}

/** Linux takes at most 128 KiB in one argument. */
const BATCH = 1000;

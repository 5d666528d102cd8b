import { randomUUID } from 'node:crypto';
import { type Call, inject } from '@hawser/sdk';
import { cleanUp } from '@hawser/sdk/util';
import { unlessMissing } from './failures.js';
import { SCAFFOLD, splitSnapshot } from './names.js';
import { SCAFFOLDING } from './properties.js';
import { Zfs } from './zfs.js';

/** Snapshots that are only a means to an end, such as the one that a clone of a live volume starts from. */
export class Scaffolds {
  private readonly needed = new Set<string>();

  constructor(@inject(Zfs) private readonly zfs: Zfs) {}

  /** Gives `work` a name for a snapshot of the dataset, and afterwards drops whatever has that name. */
  async reserve<T>(dataset: string, call: Call, work: (snapshot: string) => Promise<T>): Promise<T> {
    const snapshot = `${dataset}@${SCAFFOLD}${randomUUID()}`;
    this.needed.add(snapshot);
    try {
      return await work(snapshot);
    } finally {
      this.needed.delete(snapshot);
      await cleanUp(call, (late) => this.dropAll(dataset, late));
    }
  }

  /** Runs `work` with a new snapshot of the dataset. */
  with<T>(dataset: string, call: Call, work: (snapshot: string) => Promise<T>): Promise<T> {
    return this.reserve(dataset, call, async (snapshot) => {
      await this.zfs.snapshot(snapshot, { [SCAFFOLDING]: 'yes' }, call);
      return work(snapshot);
    });
  }

  /** Drops those of a dataset that no call is using, which includes any that a crash left. */
  async dropAll(dataset: string, call: Call): Promise<void> {
    const isSpare = (name: string): boolean => name.includes(`@${SCAFFOLD}`) && !this.needed.has(name);
    let names = (await this.zfs.snapshotsOf(dataset, call)).filter(isSpare);
    // A replica's scaffolds came with it, and its next incremental stream may start from one.
    if (names.length > 0 && !(await this.zfs.outline(dataset, call))?.isMarked) {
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
        SCAFFOLDING,
        dataset,
      ] as const;
      names = ((await this.zfs.rows(own, call).catch(unlessMissing)) ?? []).flat().filter(isSpare);
    }
    const spare = names.map((name) => splitSnapshot(name).snapshot);
    // With -d, a snapshot that has clones goes when the last of them does.
    for (let start = 0; start < spare.length; start += BATCH) {
      const batch = spare.slice(start, start + BATCH).join(',');
      await this.zfs.run(['zfs', 'destroy', '-d', `${dataset}@${batch}`], call).catch(unlessMissing);
    }
  }
}

/** Linux takes at most 128 KiB in one argument. */
const BATCH = 1000;

import { type Call, Refused, inject } from '@hawser/sdk';
import { DESTROY, ROLL_BACK } from './channel-programs.js';
import { ignoreMissing } from './failures.js';
import { guidOf } from './kstat.js';
import { Marks } from './marks.js';
import { looksLikeTombstone, poolOf, splitSnapshot, tombstoneName } from './names.js';
import { ADOPTED, DELETED } from './properties.js';
import { TemporarySnapshots } from './temporary-snapshots.js';
import { SnapshotIndex } from './snapshot-index.js';
import { UseDetector, busy } from './use-detector.js';
import { Zfs } from './zfs.js';

/**
 * ZFS cannot destroy a dataset that has snapshots, nor a snapshot that has clones. It can defer the second by itself.
 * For the first, the dataset is renamed to a tombstone, which is not listed as a volume, and is destroyed after its
 * last snapshot. One that was taken over is marked instead, since the other driver finds its snapshots by its name.
 */
export class Tombstones {
  constructor(
    @inject(Zfs) private readonly zfs: Zfs,
    @inject(UseDetector) private readonly useDetector: UseDetector,
    @inject(TemporarySnapshots) private readonly temporarySnapshots: TemporarySnapshots,
    @inject(SnapshotIndex) private readonly index: SnapshotIndex,
    @inject(Marks) private readonly marks: Marks,
  ) {}

  /** Destroys a dataset, or makes it a tombstone. Returns `false` if there was none. */
  async destroyOrTombstone(name: string, call: Call): Promise<boolean> {
    const outcome = await this.destroy(name, call);
    if (outcome !== 'has snapshots') return outcome === 'destroyed';
    await this.useDetector.requireIdle(name, call);
    const dataset = await this.zfs.find(name, call);
    if (!dataset) return false;
    const tombstone = dataset.isAdopted ? name : tombstoneName(name, dataset.text('guid') ?? '');
    if (dataset.isAdopted) await this.zfs.set(name, { [ADOPTED]: name + DELETED }, call);
    else await this.index.rename(name, tombstone, call);
    await this.reclaim(tombstone, call);
    return true;
  }

  /** If the dataset is a tombstone, gives back as much of its space as its snapshots allow. */
  async reclaim(name: string, call: Call): Promise<void> {
    const mayBeOne = looksLikeTombstone(name) || (await this.zfs.summary(name, call))?.isTombstone;
    const dataset = mayBeOne ? await this.zfs.find(name, call) : undefined;
    if (!dataset?.isTombstone) return;
    await this.temporarySnapshots.dropAll(name, call);
    await this.marks.dropAll(name, call);
    if ((await this.destroy(name, call)) !== 'has snapshots') return;
    if (dataset.number('reservation') + dataset.number('refreservation') > 0) {
      await this.zfs.set(name, { reservation: 'none', refreservation: 'none' }, call).catch(ignoreMissing);
    }
    await this.zfs.evaluate(ROLL_BACK, name, call);
  }

  /** Finishes an interrupted deletion. Its tombstone is not known, so this reclaims all those in the pool of `member`. */
  async reclaimAll(member: string, call: Call): Promise<void> {
    await this.zfs.requirePool(member, call);
    for (const name of await this.candidates(call, poolOf(member))) await this.reclaim(name, call);
  }

  /** The datasets that may be tombstones, in these pools or else in all. */
  async candidates(call: Call, ...pools: string[]): Promise<string[]> {
    const list = ['zfs', 'list', '-Hr', '-t', 'filesystem,volume', '-o', `name,${ADOPTED}`, ...pools] as const;
    const rows = await this.zfs.rows(list, call);
    return rows.flatMap(([name = '', mark]) => (looksLikeTombstone(name) || mark === name + DELETED ? [name] : []));
  }

  private async destroy(name: string, call: Call): Promise<'destroyed' | 'absent' | 'has snapshots'> {
    const args = { guid: guidOf(poolOf(name)) ?? '' };
    let answer = await this.zfs.evaluate(DESTROY, name, call, args);
    if (answer?.state === 'open') {
      await this.useDetector.requireIdle(name, call);
      answer = await this.zfs.evaluate(DESTROY, name, call, args);
    }
    switch (answer?.state) {
      case 'open':
        throw busy(name);
      case 'foreign':
        throw new Refused(`${name} was not made by Hawser, so it is not destroyed.`);
      case 'has children':
        throw new Refused(`${name} has datasets below it, which Hawser did not make. Move or destroy them first.`);
      case 'has snapshots':
        return 'has snapshots';
      case 'destroyed':
        if (answer.origin) await this.reclaim(splitSnapshot(answer.origin).dataset, call);
        return 'destroyed';
      default:
        return 'absent';
    }
  }
}

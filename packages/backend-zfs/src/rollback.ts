import { type Call, NotFound, type Ref, Refused, type Rollback, inject } from '@hawser/sdk';
import { ROLL_BACK_TO } from './channel-programs.js';
import { Marks } from './marks.js';
import { splitSnapshot } from './names.js';
import { SnapshotIndex } from './snapshot-index.js';
import { TemporarySnapshots } from './temporary-snapshots.js';
import { UseDetector, busy } from './use-detector.js';
import { Zfs } from './zfs.js';

const NAMED = 10;
const OR_RESTORE = 'or restore the snapshot to a new volume.';

/** Rolls a volume back to its newest snapshot, which is the only one that ZFS can go back to without destroying others. */
export class ZfsRollback implements Rollback {
  constructor(
    @inject(Zfs) private readonly zfs: Zfs,
    @inject(SnapshotIndex) private readonly index: SnapshotIndex,
    @inject(Marks) private readonly marks: Marks,
    @inject(TemporarySnapshots) private readonly temporarySnapshots: TemporarySnapshots,
    @inject(UseDetector) private readonly useDetector: UseDetector,
  ) {}

  async rollBack(volume: Ref, ref: Ref, call: Call): Promise<boolean> {
    const { name: snapshot } = (await this.zfs.withPoolCheck(ref, call, () => this.index.byRef(ref, call))) ?? {};
    // A promoted clone has taken it, or it is on the tombstone of an earlier volume of this name.
    if (snapshot === undefined || splitSnapshot(snapshot).dataset !== volume) return false;
    await this.useDetector.requireIdle(volume, call);
    await this.temporarySnapshots.dropAll(volume, call);
    await this.marks.dropAll(volume, call);

    const answer = await this.zfs.evaluate(ROLL_BACK_TO, volume, call, { snapshot });
    const refusal = (reason: string): Refused => new Refused(`${volume} is not rolled back to ${snapshot}: ${reason}`);
    switch (answer?.state) {
      case 'rolled back':
        return true;
      case 'elsewhere':
        return false;
      case 'open':
        throw busy(volume);
      case 'later':
        throw refusal(`ZFS would destroy what came later: ${listOf(answer.names)}. Delete those first, ${OR_RESTORE}`);
      case 'bookmarked':
        throw refusal(
          `ZFS would destroy a later bookmark. See "zfs list -t bookmark ${volume}". Destroy it, ${OR_RESTORE}`,
        );
      case 'no room':
        throw refusal(`its refquota or its pool has no room for that. Make room, ${OR_RESTORE}`);
      default:
        throw new NotFound(`The dataset ${volume} does not exist.`);
    }
  }
}

function listOf(names: readonly string[]): string {
  const more = names.length > NAMED ? `, and ${names.length - NAMED} more` : '';
  return names.slice(0, NAMED).join(', ') + more;
}

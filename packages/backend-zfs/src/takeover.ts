import {
  type Attributes,
  type Call,
  type Foreign,
  type ForeignDriver,
  type ForeignHandle,
  type Labels,
  type Ref,
  Refused,
  type Takeover,
  inject,
} from '@hawser/sdk';
import { AdoptionHints } from './adoption-hints.js';
import { ADOPT } from './channel-programs.js';
import type { Dataset, DatasetSummary } from './dataset.js';
import { guidOf } from './kstat.js';
import { LOCALPV, POOL_ATTRIBUTE, localPv, nameByAttributes, refuseReservedName } from './localpv.js';
import { lastNameOf, parentOf, poolOf, snapshotRef, splitSnapshot } from './names.js';
import type { Parameters } from './parameters.js';
import { ADOPTED, LABELS, POOL, type Properties, SIZE, TAKEN, formatLabels } from './properties.js';
import { SnapshotIndex } from './snapshot-index.js';
import { Tombstones } from './tombstones.js';
import { UnusedZvols } from './unused-zvols.js';
import { Zfs } from './zfs.js';

/** A volume or a snapshot that has a handle's name. */
interface Candidate {
  readonly item: DatasetSummary;
  /** The item itself, or the snapshot's volume. */
  readonly volume: DatasetSummary;
}

/** Serves the volumes and snapshots of OpenEBS ZFS LocalPV, whose own records are in Kubernetes and not in ZFS. */
export class ZfsTakeover implements Takeover<Parameters> {
  constructor(
    @inject(Zfs) private readonly zfs: Zfs,
    @inject(AdoptionHints) private readonly hints: AdoptionHints,
    @inject(SnapshotIndex) private readonly index: SnapshotIndex,
    @inject(Tombstones) private readonly tombstones: Tombstones,
    @inject(UnusedZvols) private readonly unusedZvols: UnusedZvols,
  ) {}

  foreignDriver(driver: string): ForeignDriver | undefined {
    return driver === LOCALPV ? localPv : undefined;
  }

  async findForeign(
    { kind, handle }: ForeignHandle,
    call: Call,
    attributes?: Attributes,
  ): Promise<Foreign<Parameters> | undefined> {
    const named = nameByAttributes(handle, attributes);
    const found = await (named === undefined ? this.byHandle(handle, call) : this.byName(named, call));
    if (!found || isDeleted(found.item)) return undefined;
    const { name, isAdopted } = found.item;
    if (!isAdopted) await this.refuseUnknownLayout(found, call);
    if (kind === 'volume') return { ref: name, name: handle };
    const { dataset, snapshot } = splitSnapshot(handle);
    return { ref: snapshotRef(name), name: snapshot, volume: dataset };
  }

  async adoptForeign({ kind, handle }: ForeignHandle, ref: Ref, labels: Labels, call: Call): Promise<void> {
    const name = kind === 'volume' ? ref : `${splitSnapshot(ref).dataset}/${handle}`;
    const own = kind === 'volume' ? { [POOL]: guidOf(poolOf(name)) } : await this.describeSnapshot(name, call);
    await this.hints.save(name);
    await this.zfs.evaluate(ADOPT, name, call, { ...own, [ADOPTED]: name, [LABELS]: formatLabels(labels) });
  }

  async forgetForeign({ handle }: ForeignHandle, call: Call): Promise<void> {
    const name = await this.hints.nameOf(handle);
    if (name === undefined) return;
    const found = await this.read(name, call);
    if (found && !isDeleted(found.item)) return;
    // A deletion may have been cut short after its volume's last snapshot.
    await this.tombstones.reclaim(splitSnapshot(name).dataset, call);
    await this.hints.remove(handle);
  }

  isForeignUnused(ref: Ref, call: Call): Promise<boolean> {
    return this.unusedZvols.isUnused(ref, call);
  }

  /** Later calls have only the handle, so it must never come to mean two things on this node. */
  private async byName(name: string, call: Call): Promise<Candidate | undefined> {
    const found = await this.read(name, call);
    if (found && isTied(found)) return found;
    const handle = lastNameOf(name);
    const other = (await this.search(handle, call)).find((one) => isTied(one) && !isDeleted(one.item));
    if (!other || other.item.name === name) return found;
    throw new Refused(
      `${handle} was taken over as ${other.item.name}, so it cannot be ${name} too. Check its PersistentVolume.`,
    );
  }

  private async byHandle(handle: string, call: Call): Promise<Candidate | undefined> {
    const hint = await this.hints.nameOf(handle);
    const hinted = hint === undefined ? undefined : await this.read(hint, call);
    if (hinted && isTied(hinted)) return hinted;
    if (hint !== undefined && !hinted) return undefined;

    const candidates = (await this.search(handle, call)).filter(({ item }) => !isDeleted(item));
    const tied = candidates.filter(isTied);
    if (tied.length > 1) throw new Refused(`${namesOf(tied)} were each taken over as ${handle}. Rename all but one.`);
    const unknown = candidates.filter(({ volume }) => !volume.isOwned);
    if (tied.length > 0 || unknown.length === 0) return tied[0];
    throw new Refused(
      `${handle} has not been taken over on this node, and nothing says that it is ${namesOf(unknown)}, which is left ` +
        `alone. Use it once by its PersistentVolume, which has the attribute "${POOL_ATTRIBUTE}".`,
    );
  }

  /** Everything on this node that a handle could mean. */
  private async search(handle: string, call: Call): Promise<Candidate[]> {
    await this.zfs.requireEveryPool(call);
    const suffix = `/${splitSnapshot(handle).dataset}`;
    const volumes = (await this.zfs.names(['-t', 'filesystem,volume'], call)).filter((name) => name.endsWith(suffix));
    const found = await Promise.all(volumes.map((volume) => this.read(`${parentOf(volume)}/${handle}`, call)));
    return found.filter((one) => one !== undefined);
  }

  private read(name: string, call: Call): Promise<Candidate | undefined> {
    return this.zfs.withPoolCheck(name, call, async () => {
      const { dataset, snapshot } = splitSnapshot(name);
      const volume = await this.zfs.summary(dataset, call);
      const item = volume && snapshot ? await this.zfs.summary(name, call) : volume;
      return volume && item && { item, volume };
    });
  }

  private async refuseUnknownLayout({ item, volume }: Candidate, call: Call): Promise<void> {
    const { name } = item;
    const refusal = (reason: string): Refused => new Refused(`${name} is not taken over, since ${reason}`);
    refuseReservedName(name);
    if (item.isReplica && item.own(LABELS) !== undefined) {
      throw refusal(
        `it has Hawser's labels from another pool or name. If it has replaced its original, run "zfs inherit ${LABELS} ${name}".`,
      );
    }
    if (item === volume) {
      const [, child] = await this.zfs.names(['-t', 'filesystem,volume', '-d', '1', name], call);
      if (child !== undefined) throw refusal(`it has datasets below it, such as ${child}. Move them first.`);
      return;
    }
    if (volume.isOwned && !volume.isAdopted)
      throw refusal('Hawser made its volume, and renames that when it is deleted.');
    const namesake = await this.index.byRef(snapshotRef(name), call);
    if (namesake && namesake.name !== name)
      throw refusal(`Hawser has ${namesake.name}, and could not tell the two apart.`);
  }

  private async describeSnapshot(name: string, call: Call): Promise<Properties> {
    const [snapshot, volume] = [
      await this.zfs.read(name, call),
      await this.zfs.read(splitSnapshot(name).dataset, call),
    ];
    return { [SIZE]: sizeOf(snapshot, volume), [TAKEN]: snapshot.number('creation') * 1000 };
  }
}

/** A PersistentVolume has named it or its volume before. */
function isTied({ item, volume }: Candidate): boolean {
  return item.isAdopted || volume.isAdopted;
}

function isDeleted(item: DatasetSummary): boolean {
  return item.isTombstone || item.text('defer_destroy') === 'on';
}

function namesOf(candidates: readonly Candidate[]): string {
  return candidates.map(({ item }) => item.name).join(' and ');
}

/** ZFS does not keep the quota that a filesystem had, so today's stands in for it. */
function sizeOf(snapshot: Dataset, volume: Dataset): number {
  if (snapshot.isZvol) return snapshot.size;
  return volume.number('quota') + volume.number('refquota') > 0 ? volume.size : snapshot.number('logicalreferenced');
}

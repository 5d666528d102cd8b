import {
  type Call,
  InvalidArgument,
  MAX_REF_LENGTH,
  NotFound,
  type Ref,
  type Snapshot,
  type SnapshotSpec,
  type Snapshots,
  type Volume,
  type VolumeSpec,
  fitsHandle,
  inject,
  messageOf,
} from '@hawser/sdk';
import { Copies } from './copies.js';
import type { DatasetSummary } from './dataset.js';
import { isMissing, isAlreadyExists } from './failures.js';
import { isDatasetName, isSnapshotName, poolOf, snapshotRef, splitSnapshot } from './names.js';
import type { Parameters } from './parameters.js';
import { LABELS, SIZE, TAKEN, formatLabels, parseLabels } from './properties.js';
import { SnapshotIndex, isLive } from './snapshot-index.js';
import { Tombstones } from './tombstones.js';
import { Zfs } from './zfs.js';

export class ZfsSnapshots implements Snapshots<Parameters> {
  constructor(
    @inject(Zfs) private readonly zfs: Zfs,
    @inject(SnapshotIndex) private readonly index: SnapshotIndex,
    @inject(Tombstones) private readonly tombstones: Tombstones,
    @inject(Copies) private readonly copies: Copies,
  ) {}

  async createSnapshot(volume: Ref, spec: SnapshotSpec, call: Call): Promise<Snapshot> {
    const dataset = this.zfs.lastSummary(volume, call) ?? (await this.zfs.volumeSummary(volume, call));
    const name = `${volume}@${spec.name}`;
    const ref = snapshotRef(name);
    if (!fitsHandle(ref)) {
      throw new InvalidArgument(
        `The snapshot ${ref} has more than the ${MAX_REF_LENGTH} characters that fit into a handle. Clone the volume ` +
          'into a class with a shorter poolname.',
      );
    }
    const earlier = await this.index.byName(spec.name, poolOf(volume), call);
    if (earlier) return toSnapshot(earlier);

    const { size, isZvol } = dataset;
    const [labels, createdAt] = [spec.labels(ref), new Date()];
    const properties = { [LABELS]: formatLabels(labels), [SIZE]: size, [TAKEN]: createdAt.getTime() };
    const take = (): Promise<void> => this.zfs.snapshot(name, properties, call);
    try {
      await take();
    } catch (error) {
      const existing = isAlreadyExists(error) ? await this.zfs.find(name, call) : undefined;
      if (!existing?.isOwned) throw error;
      if (isLive(existing)) return toSnapshot(existing);
      // It was deleted, and ZFS keeps it until its clones are gone.
      await this.zfs.run(['zfs', 'rename', name, `${name}.${existing.text('guid') ?? ''}`], call);
      await take();
    } finally {
      // Even a call that failed may have taken it.
      this.index.add(name);
    }
    return { ref, kind: isZvol ? 'block' : 'filesystem', size, createdAt, labels };
  }

  async getSnapshot(ref: Ref, call: Call): Promise<Snapshot | undefined> {
    const found = await this.find(ref, call);
    return found && toSnapshot(found);
  }

  async *listSnapshots(call: Call): AsyncIterable<Snapshot> {
    for (const snapshot of (await this.zfs.all('snapshot', call)).filter(isLive)) {
      try {
        yield toSnapshot(snapshot);
      } catch (error) {
        call.log.warn('A snapshot was left out of a listing.', { error: messageOf(error) });
      }
    }
  }

  async deleteSnapshot(ref: Ref, call: Call): Promise<void> {
    if (!isSnapshotRef(ref)) return;
    const name = await this.zfs.withPoolCheck(ref, call, () => this.index.destroy(ref, call));
    if (name === undefined) await this.tombstones.reclaimAll(ref, call);
    else await this.tombstones.reclaim(splitSnapshot(name).dataset, call);
  }

  async restore(ref: Ref, spec: VolumeSpec<Parameters>, call: Call): Promise<Volume> {
    const volume =
      (await this.copies.findExisting(spec, call)) ??
      (await this.use(ref, call, async ({ name }) => {
        const origin = await this.zfs.read(splitSnapshot(name).dataset, call);
        return this.copies.copy(name, origin, spec, call);
      }));
    if (!volume) throw new NotFound(`The snapshot ${ref} does not exist.`);
    return volume;
  }

  private async find(ref: Ref, call: Call): Promise<DatasetSummary | undefined> {
    return isSnapshotRef(ref) ? this.zfs.withPoolCheck(ref, call, () => this.index.byRef(ref, call)) : undefined;
  }

  /**
   * Runs `work` on the snapshot, if it exists. It tries twice, since deleting the volume meanwhile renames the
   * snapshot.
   */
  private async use<T>(ref: Ref, call: Call, work: (snapshot: DatasetSummary) => Promise<T>): Promise<T | undefined> {
    const attempt = async (): Promise<T | undefined> => {
      const found = await this.find(ref, call);
      return found && work(found);
    };
    return attempt().catch((error: unknown) => {
      if (!isMissing(error)) throw error;
      return attempt();
    });
  }
}

function isSnapshotRef(ref: Ref): boolean {
  const { dataset, snapshot } = splitSnapshot(ref);
  return isDatasetName(dataset) && isSnapshotName(snapshot);
}

function toSnapshot(snapshot: DatasetSummary): Snapshot {
  return {
    ref: snapshotRef(snapshot.name),
    kind: snapshot.isZvol ? 'block' : 'filesystem',
    // A zvol may have grown between the reading of its size and the snapshot.
    size: Math.max(snapshot.number(SIZE), snapshot.number('volsize')),
    createdAt: new Date(snapshot.number(TAKEN)),
    labels: parseLabels(snapshot.own(LABELS), snapshot.name),
  };
}

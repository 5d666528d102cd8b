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
import type { Outline } from './dataset.js';
import { isMissing, isTaken } from './failures.js';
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
    const dataset = this.zfs.lastOutline(volume, call) ?? (await this.zfs.volumeOutline(volume, call));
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
    const facts = { [LABELS]: formatLabels(labels), [SIZE]: size, [TAKEN]: createdAt.getTime() };
    const take = (): Promise<void> => this.zfs.snapshot(name, facts, call);
    try {
      await take();
    } catch (error) {
      const namesake = isTaken(error) ? await this.zfs.peek(name, call) : undefined;
      if (!namesake?.isMarked) throw error;
      if (isLive(namesake)) return toSnapshot(namesake);
      // It was deleted, and lingers for its clones.
      await this.zfs.run(['zfs', 'rename', name, `${name}.${namesake.text('guid') ?? ''}`], call);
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
    const name = await this.zfs.surely(ref, call, () => this.index.destroy(ref, call));
    if (name === undefined) await this.tombstones.releaseAll(ref, call);
    else await this.tombstones.release(splitSnapshot(name).dataset, call);
  }

  async restore(ref: Ref, spec: VolumeSpec<Parameters>, call: Call): Promise<Volume> {
    const volume =
      (await this.copies.madeEarlier(spec, call)) ??
      (await this.use(ref, call, async ({ name }) => {
        const origin = await this.zfs.read(splitSnapshot(name).dataset, call);
        return this.copies.copy(name, origin, spec, call);
      }));
    if (!volume) throw new NotFound(`The snapshot ${ref} does not exist.`);
    return volume;
  }

  private async find(ref: Ref, call: Call): Promise<Outline | undefined> {
    return isSnapshotRef(ref) ? this.zfs.surely(ref, call, () => this.index.byRef(ref, call)) : undefined;
  }

  /** Runs `work` on the snapshot, if it exists. Its name changes once, should its volume be deleted meanwhile. */
  private async use<T>(ref: Ref, call: Call, work: (snapshot: Outline) => Promise<T>): Promise<T | undefined> {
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

function toSnapshot(snapshot: Outline): Snapshot {
  return {
    ref: snapshotRef(snapshot.name),
    kind: snapshot.isZvol ? 'block' : 'filesystem',
    // A zvol may have grown between the look at its size and the snapshot.
    size: Math.max(snapshot.number(SIZE), snapshot.number('volsize')),
    createdAt: new Date(snapshot.number(TAKEN)),
    labels: parseLabels(snapshot.own(LABELS), snapshot.name),
  };
}

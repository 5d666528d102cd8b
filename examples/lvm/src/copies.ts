import { InvalidArgument, NotFound, inject, withSignal } from '@hawser/sdk';
import type { Call, Classes, Cloning, Ref, Snapshot, SnapshotSpec, Snapshots, Volume, VolumeSpec } from '@hawser/sdk';
import { INACTIVE, Lvm, SNAPSHOT_REF, groupOf, tags } from './lvm.js';
import type { Parameters } from './volumes.js';

/** Snapshots, restores and clones are all thin snapshots, which LVM takes at one instant. */
export class Copies implements Snapshots<Parameters>, Cloning<Parameters>, Classes {
  constructor(@inject(Lvm) private readonly lvm: Lvm) {}

  async createSnapshot(volume: Ref, { name, labels }: SnapshotSpec, call: Call): Promise<Snapshot> {
    const existing = (await this.lvm.thinVolumes(call)).find(({ ref }) => ref.endsWith(`/${name}`));
    if (existing) return existing;
    const ref = `${groupOf(volume)}/${name}`;
    await this.lvm.run(
      ['lvcreate', '--snapshot', `--name=${ref}`, ...INACTIVE, ...tags('--addtag', labels(ref)), volume],
      call,
    );
    return this.lvm.require(ref, call);
  }

  async getSnapshot(ref: Ref, call: Call): Promise<Snapshot | undefined> {
    return SNAPSHOT_REF.test(ref) ? this.lvm.find(ref, call) : undefined;
  }

  async *listSnapshots(call: Call): AsyncIterable<Snapshot> {
    yield* (await this.lvm.thinVolumes(call)).filter(({ ref }) => SNAPSHOT_REF.test(ref));
  }

  async deleteSnapshot(ref: Ref, call: Call): Promise<void> {
    if (SNAPSHOT_REF.test(ref)) await this.lvm.remove(ref, call);
  }

  /** An export restores a snapshot, and a move makes a volume. Both need to know the pool. */
  async parametersOf(_kind: 'volume' | 'snapshot', ref: Ref, call: Call): Promise<Parameters> {
    return { pool: (await this.lvm.require(ref, call)).pool };
  }

  restore(snapshot: Ref, spec: VolumeSpec<Parameters>, call: Call): Promise<Volume> {
    return this.clone(snapshot, spec, call);
  }

  async clone(from: Ref, spec: VolumeSpec<Parameters>, call: Call): Promise<Volume> {
    const { pool } = spec.parameters;
    const ref = `${groupOf(pool)}/${spec.name}`;
    // Asked for all groups, LVM would leave out one whose disks are offline, and the origin would seem to be gone.
    const thinVolumes = await this.lvm.thinVolumes(call, groupOf(from));
    const find = (wanted: Ref): Volume | undefined => thinVolumes.find((thin) => thin.ref === wanted);
    const [existing, origin] = [find(ref), find(from)];
    if (existing) return existing;
    if (!origin) throw new NotFound(`The logical volume ${from} does not exist.`);
    if (origin.pool !== pool)
      throw new InvalidArgument(`A copy of ${from} must be in its pool. Use the origin's class.`);

    // A larger copy takes two commands, so until it has grown it has a name that no volume can have.
    const grows = spec.size > origin.size;
    const draft = grows ? `${ref}.draft` : ref;
    if (Object.keys(find(draft)?.labels ?? {}).length > 0) await this.lvm.remove(draft, call);
    const labels = tags('--addtag', spec.labels(ref));
    await this.lvm.run(['lvcreate', '--snapshot', `--name=${draft}`, ...INACTIVE, ...labels, from], call);
    if (grows) {
      // A cancelled copy may never be retried, so an abort here would leave the draft behind.
      const unabortable = withSignal(call, new AbortController().signal);
      await this.lvm.run(['lvextend', `--size=${spec.size}b`, draft], unabortable);
      await this.lvm.run(['lvrename', draft, ref], unabortable);
    }
    return this.lvm.require(ref, call);
  }
}

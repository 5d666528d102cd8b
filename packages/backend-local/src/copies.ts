import {
  type Call,
  type Classes,
  type Cloning,
  type Ref,
  type Snapshot,
  type SnapshotSpec,
  type Snapshots,
  type Volume,
  type VolumeSpec,
  inject,
} from '@hawser/sdk';
import { ConsistentCopier } from './consistent-copier.js';
import { withFsync, growTo } from './files.js';
import { type Entry, type VolumeDirectory, DataDirectories } from './volume-directory.js';
import { Trash } from './trash.js';
import { LocalVolumes, type Parameters, toVolume, traitsOf } from './volumes.js';

/** Snapshots, restores and clones. Each is an independent copy, so they can be deleted in any order. */
export class LocalCopies implements Snapshots<Parameters>, Cloning<Parameters>, Classes {
  readonly startsZeroed = true;

  constructor(
    @inject(DataDirectories) private readonly directories: DataDirectories,
    @inject(LocalVolumes) private readonly volumes: LocalVolumes,
    @inject(ConsistentCopier) private readonly copier: ConsistentCopier,
    @inject(Trash) private readonly trash: Trash,
  ) {}

  async createSnapshot(volume: Ref, spec: SnapshotSpec, call: Call): Promise<Snapshot> {
    const { snapshots, volumes } = this.directories;
    const existing = await snapshots.findDurable(spec.name);
    if (existing) return toSnapshot(existing);
    const origin = volumes.get(volume);
    const description = { type: origin.type, size: toVolume(origin).size, labels: spec.labels(spec.name) };
    return toSnapshot(await snapshots.add(spec.name, description, (data) => this.copy(origin, spec, data, call), call));
  }

  getSnapshot(ref: Ref): Promise<Snapshot | undefined> {
    return Promise.resolve().then(() => {
      const entry = this.directories.snapshots.find(ref);
      return entry && toSnapshot(entry);
    });
  }

  async *listSnapshots(call: Call): AsyncIterable<Snapshot> {
    for await (const entry of this.directories.snapshots.list(call)) yield toSnapshot(entry);
  }

  deleteSnapshot(ref: Ref, call: Call): Promise<void> {
    return this.directories.snapshots.remove(ref, call);
  }

  restore(snapshot: Ref, spec: VolumeSpec<Parameters>, call: Call): Promise<Volume> {
    return this.makeFrom(this.directories.snapshots, snapshot, spec, call);
  }

  clone(volume: Ref, spec: VolumeSpec<Parameters>, call: Call): Promise<Volume> {
    return this.makeFrom(this.directories.volumes, volume, spec, call);
  }

  parametersOf(kind: 'volume' | 'snapshot', ref: Ref): Promise<Parameters> {
    return Promise.resolve().then(() => ({ type: this.directories[`${kind}s`].get(ref).type }));
  }

  private makeFrom(directory: VolumeDirectory, ref: Ref, spec: VolumeSpec<Parameters>, call: Call): Promise<Volume> {
    return this.volumes.make(spec, call, async (data) => {
      const origin = directory.get(ref);
      await this.copy(origin, spec, data, call);
      if (origin.type === 'image') await withFsync(data, 'r+', (file) => growTo(file, spec.size));
    });
  }

  private async copy(
    origin: Entry,
    { name, captured }: Pick<SnapshotSpec, 'name' | 'captured'>,
    to: string,
    call: Call,
  ): Promise<void> {
    // The draft of an aborted attempt may still take the space that this one needs. If it stays, the copy may fit anyway.
    await this.trash.empty(call, name).catch(() => call.signal.throwIfAborted());
    await this.copier.copy(origin, to, call, captured);
  }
}

function toSnapshot({ name, type, size, createdAt, labels }: Entry): Snapshot {
  return { ref: name, kind: traitsOf(type).kind, size, createdAt: new Date(createdAt), labels };
}

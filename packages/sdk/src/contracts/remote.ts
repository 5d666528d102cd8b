import type { Snapshot, SnapshotSpec } from './abilities.js';
import type { Call } from './call.js';
import type { RemoteDisk } from './remote-disk.js';
import type { Access, Labels, Ref, Source, Volume, VolumeManager, VolumeSpec } from './volume-manager.js';

// The contracts of `defineRemoteBackend`. Each method means what it does in the contract that it stands for, and leaves
// out what the engine can do itself. The engine completes them, so that their tokens give the whole contracts.

/** A {@link Volume} as a storage server describes it. */
export interface RemoteVolume extends Omit<Volume, 'id' | 'labels'> {
  /** The `name` of the spec that it was made from. */
  readonly name: string;
  /** The `ref` by default. */
  readonly id?: string;
  /** Left out where the store has the labels. */
  readonly labels?: Labels;
}

/** A {@link Snapshot} as a storage server describes it. */
export interface RemoteSnapshot extends Omit<Snapshot, 'labels'> {
  /** The `name` of the spec that it was taken from. */
  readonly name: string;
  /** Left out where the store has the labels. */
  readonly labels?: Labels;
}

/** Stands for {@link VolumeManager}. It needs `label` unless the store has the labels. Back ends implement it. */
export interface RemoteVolumes<Parameters = unknown>
  extends
    Pick<VolumeManager<Parameters>, 'plan' | 'delete' | 'check'>,
    Partial<Pick<VolumeManager, 'label' | 'detach'>> {
  create(spec: VolumeSpec<Parameters>, call: Call): Promise<RemoteVolume>;
  get(ref: Ref, call: Call): Promise<RemoteVolume | undefined>;
  /** Yields every volume, from every page. */
  list(call: Call): AsyncIterable<RemoteVolume>;
  /** Says where the volume is. A back end that attaches it itself returns a `Source`, and needs `detach`. */
  attach(ref: Ref, access: Access, call: Call): Promise<RemoteDisk | Source>;
}

/** Stands for `Snapshots`. Back ends implement it. */
export interface RemoteSnapshots<Parameters = unknown, SnapshotParameters = unknown> {
  createSnapshot(volume: Ref, spec: SnapshotSpec<SnapshotParameters>, call: Call): Promise<RemoteSnapshot>;
  getSnapshot(ref: Ref, call: Call): Promise<RemoteSnapshot | undefined>;
  /** Yields every snapshot, from every page. */
  listSnapshots(call: Call): AsyncIterable<RemoteSnapshot>;
  deleteSnapshot(ref: Ref, call: Call): Promise<void>;
  restore(snapshot: Ref, spec: VolumeSpec<Parameters>, call: Call): Promise<RemoteVolume>;
}

/** Stands for `Cloning`. Back ends implement it. */
export interface RemoteCloning<Parameters = unknown> {
  clone(volume: Ref, spec: VolumeSpec<Parameters>, call: Call): Promise<RemoteVolume>;
}

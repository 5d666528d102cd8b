import type { Call } from './call.js';
import type { NodeIdentity } from './node-inventory.js';
import { type Token, contractToken } from './token.js';
import type {
  Access,
  Attributes,
  Labels,
  Ref,
  Source,
  Topology,
  Traits,
  Volume,
  VolumeSpec,
} from './volume-manager.js';

// Each interface here is optional, and a driver advertises those that its back end has. No two share a method name, so
// that one class can implement several. All of them follow `VolumeManager`'s rule: safe to kill, safe to repeat.

/** A snapshot to be taken. Outsiders only call it. */
export interface SnapshotSpec<Parameters = unknown> {
  /** 29 characters from `a-z0-9-`, a letter first. A retry has the same name; no volume has it. */
  readonly name: string;
  /** The snapshot class's parameters, checked against the back end's `snapshotParameters`. */
  readonly parameters: Parameters;
  /**
   * The snapshot's labels, which depend on the `ref` that it is going to have. With the trait `assignedIds`, pass `name`.
   * It inherits none from its volume.
   */
  labels(ref: Ref): Labels;
  /**
   * The engine may have frozen the volume's filesystem. Call this as soon as no later write can get into the snapshot, if
   * work remains after that, and its writers go on sooner. Otherwise they wait until `createSnapshot` resolves.
   */
  readonly captured?: () => void;
}

/** A snapshot that is ready to be restored. */
export interface Snapshot {
  /** Must stay valid after its volume is deleted. */
  readonly ref: Ref;
  /** The volume that it was taken from. Needed with the trait `snapshotsGoWithVolume`. */
  readonly volume?: Ref;
  readonly kind: Traits['kind'];
  /** Its volume's size when it was taken, in bytes. */
  readonly size: number;
  readonly createdAt: Date;
  readonly labels: Labels;
}

/**
 * Snapshots. A volume, its snapshots and their restores can be deleted in any order, and the others keep their data,
 * but for the trait `snapshotsGoWithVolume`. Back ends implement it.
 */
export interface Snapshots<Parameters = unknown, SnapshotParameters = unknown> {
  /** Captures the volume at one instant. If a snapshot of that name exists, of whichever volume, returns it unchanged. */
  createSnapshot(volume: Ref, spec: SnapshotSpec<SnapshotParameters>, call: Call): Promise<Snapshot>;
  /** Returns `undefined` only if the snapshot surely does not exist. */
  getSnapshot(ref: Ref, call: Call): Promise<Snapshot | undefined>;
  /** Yields every snapshot that has labels. */
  listSnapshots(call: Call): AsyncIterable<Snapshot>;
  /** Also called when `getSnapshot` finds nothing, so that it can finish a deletion that was cut short. */
  deleteSnapshot(ref: Ref, call: Call): Promise<void>;
  /** Like `create`, with the snapshot's data. `spec.size` may be larger than the snapshot. It may take hours. */
  restore(snapshot: Ref, spec: VolumeSpec<Parameters>, call: Call): Promise<Volume>;
}

/** The token by which a back end's `Snapshots` is injected, replaced or wrapped. */
export const Snapshots: Token<Snapshots> = contractToken('Snapshots');

/** Copies of live volumes. Back ends implement it. */
export interface Cloning<Parameters = unknown> {
  /** Like `create`, with the volume's data at one instant. `spec.size` may be larger. It may take hours. */
  clone(volume: Ref, spec: VolumeSpec<Parameters>, call: Call): Promise<Volume>;
}

/** The token by which a back end's `Cloning` is injected, replaced or wrapped. */
export const Cloning: Token<Cloning> = contractToken('Cloning');

/** Growing volumes, in use or not. The engine grows the filesystem on a `block` volume. Back ends implement it. */
export interface Expansion {
  /**
   * Grows the volume to at least `size` bytes and returns its size. It never shrinks one. A volume that was taken over comes
   * with `ledger`, which tells Hawser's clients from the other driver's.
   */
  expand(ref: Ref, size: number, call: Call, ledger?: Pick<Access, 'knows'>): Promise<number>;
  /** Makes this node's block device take the volume's new size, where it does not by itself. */
  refresh?(ref: Ref, source: Source, call: Call): Promise<void>;
}

/** The token by which a back end's `Expansion` is injected, replaced or wrapped. */
export const Expansion: Token<Expansion> = contractToken('Expansion');

/** Changing a volume's own parameters, in use or not, as a VolumeAttributesClass does. Back ends implement it. */
export interface Modification<MutableParameters = unknown> {
  /**
   * Applies those of the back end's `mutableParameters` that are given, and leaves the rest as they are. Throws
   * `InvalidArgument`, having changed nothing, if one does not suit this volume.
   */
  modifyParameters(ref: Ref, parameters: MutableParameters, call: Call): Promise<void>;
}

/** The token by which a back end's `Modification` is injected, replaced or wrapped. */
export const Modification: Token<Modification> = contractToken('Modification');

/**
 * Volumes that somebody else made. The engine holds and mounts them, and never formats or deletes them. Back ends
 * implement it.
 */
export interface StaticVolumes {
  /**
   * Finds the ref that a hand-written volume means, or `undefined` if it means none of this back end's. `name` is its
   * CSI handle, and empty for a Flex volume that has only options. The ref may be of any length.
   */
  resolve(name: string, attributes: Attributes, call: Call): Promise<Ref | undefined>;
}

/** The token by which a back end's `StaticVolumes` is injected, replaced or wrapped. */
export const StaticVolumes: Token<StaticVolumes> = contractToken('StaticVolumes');

/**
 * Free space that the pools of the `NodeInventory` do not show, such as what a parent's quota leaves. Back ends
 * implement it.
 */
export interface Capacity<Parameters = unknown> {
  /** The bytes that new volumes with these parameters can still take, in `topology` if the caller named one. */
  available(parameters: Parameters, call: Call, topology?: Topology): Promise<number>;
}

/** The token by which a back end's `Capacity` is injected, replaced or wrapped. */
export const Capacity: Token<Capacity> = contractToken('Capacity');

/** A pool to be made. */
export interface PoolSpec {
  /** Up to 63 characters from `a-z0-9-`, a letter first. */
  readonly name: string;
  /** As the user wrote them. Check them with `parseSettings`. */
  readonly parameters: Readonly<Record<string, string>>;
  /** Paths under `/dev`, for a `node`-scope back end. Refuse any that is not empty. */
  readonly devices: readonly string[];
}

/** Making pools. Nothing ever deletes one. Back ends implement it. */
export interface Pools {
  /** Makes the pool, or leaves it alone if it exists. */
  createPool(spec: PoolSpec, call: Call): Promise<void>;
}

/** The token by which a back end's `Pools` is injected, replaced or wrapped. */
export const Pools: Token<Pools> = contractToken('Pools');

/** Who is to reach a volume, and how. Outsiders only call it. */
export interface Grantee extends NodeIdentity {
  /** The node will not write. */
  readonly readOnly: boolean;
  /** Other nodes may have the volume at the same time. */
  readonly shared: boolean;
}

/**
 * Letting a node reach a volume from the controller's side, as with LUN masking or cloud disks. Back ends implement
 * it.
 */
export interface Grants {
  /**
   * What it returns is added to the node's `Access.attributes`. The engine always passes `grantee`. A grant should not lift
   * a fence. Where it cannot help that, the engine grants nothing to a node while that node is fenced.
   */
  grant(ref: Ref, node: string, call: Call, grantee?: Grantee): Promise<Attributes>;
  /**
   * Undoes `grant`, and succeeds if there is nothing to undo. A node that has left the cluster has no `identity`, so keep
   * the node's name with the grant. The engine does not count this as a fence.
   */
  withdraw(ref: Ref, node: string, call: Call, identity?: NodeIdentity): Promise<void>;
}

/** The token by which a back end's `Grants` is injected, replaced or wrapped. */
export const Grants: Token<Grants> = contractToken('Grants');

/** Connections and background work. Back ends implement it. */
export interface Lifecycle {
  /** Runs before the first call. Throwing stops Hawser from starting, so only warn of what may fix itself. */
  start?(call: Call): Promise<void>;
  /** Runs after the last call. Attachments must be left as they are. */
  stop?(): Promise<void>;
}

/** The token by which a back end's `Lifecycle` is injected, replaced or wrapped. */
export const Lifecycle: Token<Lifecycle> = contractToken('Lifecycle');

/** The outcome of one check. */
export interface Finding {
  /** What was checked, in a few words. */
  readonly check: string;
  readonly status: 'ok' | 'warning' | 'failure';
  readonly detail: string;
  /** What to do, unless all is well. */
  readonly remedy?: string;
}

/** The back end's part of `hawser doctor`. Back ends implement it. */
export interface Diagnostics {
  /** Checks tools, kernel modules and credentials, and changes nothing. It must work without `Lifecycle.start`. */
  diagnose(call: Call): Promise<readonly Finding[]>;
  /**
   * The part of `diagnose` without which this process can serve no volume, such as a kernel module or a usable key. The
   * driver is not ready while this has a `failure`. It is asked every few seconds, so it must be cheap. It must not
   * depend on shared storage being up: an outage would then make every pod unready, and halt a rollout.
   */
  checkSetup?(call: Call): Promise<readonly Finding[]>;
}

/** The token by which a back end's `Diagnostics` is injected, replaced or wrapped. */
export const Diagnostics: Token<Diagnostics> = contractToken('Diagnostics');

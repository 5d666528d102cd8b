import type { Secrets } from '../contracts/call.js';
import type { NodeIdentity, NodeReport } from '../contracts/node-inventory.js';
import type { ForeignHandle } from '../contracts/takeover.js';
import type { Attributes, Claim, Topology, Traits } from '../contracts/volume-manager.js';
import type { IoLimits } from '../host/io-limits.js';
import type { Amount } from '../host/usage.js';
import type { TransferMark } from './volumes/transfer-mark.js';
import type { Hold, Pod } from '../ledger/hold.js';
import type { HoldFilter } from '../ledger/ledger.js';
import type { AccessMode } from '../ledger/modes.js';

// What the engine offers to front ends. Every method is safe to repeat, and fails with a `HawserError`.

/** Whoever waits for an operation. */
export interface Caller {
  /** Two minutes by default. The work stops when its last caller has given up, unless it is a copy or a check. */
  readonly timeoutMs?: number;
  /** Gives up early. */
  readonly signal?: AbortSignal;
  readonly secrets?: Secrets;
  /** The driver that the request was meant for, if that is one of `Engine.takenOver`. Only then is a volume of it adopted. */
  readonly driver?: string;
}

/** How a volume is to be used. */
export interface Usage {
  readonly mode: AccessMode;
  /** As a raw block device, with no filesystem. */
  readonly block?: boolean;
  readonly fsType?: string;
  readonly mountFlags?: readonly string[];
}

/** The sizes that would do, in bytes. */
export interface SizeRange {
  readonly required?: number;
  readonly limit?: number;
}

/** A StorageClass's or VolumeSnapshotClass's parameters, as they were written. */
export type ClassParameters = Readonly<Record<string, string>>;

/** What a volume is a copy of. */
export interface VolumeOrigin {
  readonly kind: 'snapshot' | 'volume';
  readonly handle: string;
}

/** Asks for a volume. The same name gives the same volume. */
export interface CreateVolumeRequest {
  /** Any text of up to 256 bytes. */
  readonly name: string;
  /** By default 1 GiB, or the origin's size. */
  readonly size?: SizeRange;
  /** It must be able to serve each of these. */
  readonly usages: readonly Usage[];
  /** `csi.storage.k8s.io/pvc/name` and `csi.storage.k8s.io/pvc/namespace` name its claim, as in CSI. */
  readonly parameters?: ClassParameters;
  /** A VolumeAttributesClass's. They go before the class's own. */
  readonly mutableParameters?: ClassParameters;
  readonly origin?: VolumeOrigin;
  /** It must be reachable from one of these. */
  readonly requisite?: readonly Topology[];
  /** Best first. */
  readonly preferred?: readonly Topology[];
}

/** A volume that Hawser made, or has taken over. */
export interface VolumeInfo {
  readonly handle: string;
  readonly name: string;
  /** What its users get, which leaves out the header of an encrypted volume. */
  readonly size: number;
  readonly kind: Traits['kind'];
  readonly attributes: Attributes;
  /** The node that has it, with a `node`-scope back end. */
  readonly node?: string;
  /** Absent if it is reachable from everywhere. */
  readonly topology?: Topology;
  readonly origin?: VolumeOrigin;
  readonly fsType?: string;
  /** The claim that it was made for, if the request named one. */
  readonly claim?: Claim;
  readonly failover: 'auto' | 'manual';
  readonly recycle: boolean;
  readonly encrypted?: true;
  /** Absent if it has none. */
  readonly limits?: IoLimits;
  /** The driver that made it, if it was taken over. */
  readonly takenOverFrom?: string;
  /** Its part in a transfer. Only the engine reads it. */
  readonly transfer?: TransferMark;
  /** What the ledger knows it by. Only `getVolume` sets it. */
  readonly key?: string;
  /** What is wrong with it, with its pool, or on a node that has it. Only `getVolume` and `listVolumes` set it. */
  readonly problem?: string;
}

/** A snapshot that Hawser took, ready to be restored. */
export interface SnapshotInfo {
  readonly handle: string;
  readonly name: string;
  /** The handle of the volume that it was taken from. */
  readonly volume: string;
  readonly size: number;
  /** In ISO 8601. */
  readonly createdAt: string;
  /** The handle of the group that it was taken in. It is deleted only with that. */
  readonly group?: string;
  /** The name that its group was asked for by. */
  readonly groupName?: string;
  /** Tells the attempts apart at a snapshot that had to be frozen. Only the engine reads it. */
  readonly attempt?: string;
}

/** Snapshots of several volumes, all of one instant. */
export interface GroupSnapshotInfo {
  readonly handle: string;
  /** In the order of their volumes' handles. */
  readonly snapshots: readonly SnapshotInfo[];
  /** In ISO 8601. */
  readonly createdAt: string;
}

/** The controller's operations on groups. They need a back end with snapshots, and no more. Outsiders only call it. */
export interface GroupSnapshots {
  /** Takes up to 100 volumes. If they cannot be captured at one instant, it fails, and leaves no snapshot. */
  createGroupSnapshot(
    request: { readonly name: string; readonly volumes: readonly string[]; readonly parameters?: ClassParameters },
    caller?: Caller,
  ): Promise<GroupSnapshotInfo>;
  /** `snapshots` are the handles that the caller knows as its members. If they are not, it throws `InvalidArgument`. */
  getGroupSnapshot(
    request: HandleRequest & { readonly snapshots?: readonly string[] },
    caller?: Caller,
  ): Promise<GroupSnapshotInfo>;
  /** Deletes every member, and succeeds if they are gone. `snapshots` is as for `getGroupSnapshot`. */
  deleteGroupSnapshot(
    request: HandleRequest & { readonly snapshots?: readonly string[] },
    caller?: Caller,
  ): Promise<void>;
}

/** Names a volume or a snapshot. */
export interface HandleRequest {
  readonly handle: string;
}

/** Another driver's volume or snapshot, and what its PersistentVolume says of it. */
export interface ForeignRequest extends ForeignHandle {
  /** For a snapshot, those of its volume. */
  readonly attributes?: Attributes;
  /** The node that has it, with a `node`-scope back end on a cluster. */
  readonly node?: string;
  /** Left as it is by default. It applies from the volume's next stage. */
  readonly failover?: 'auto' | 'manual';
}

/** Asks for a volume to be held, attached, and mounted at `path` unless it is used raw. */
export interface StageRequest extends HandleRequest {
  readonly path: string;
  readonly usage: Usage;
  readonly attributes?: Attributes;
  /**
   * The caller may be in another mount namespace, as kubelet is, and has made the path's parent. The path is refused
   * unless the caller would see a mount there.
   */
  readonly external?: boolean;
}

/** Asks for a staged volume to be bound at `path`. */
export interface PublishRequest extends StageRequest {
  readonly stagingPath: string;
  /** Stages it again if the stage is gone, as after a fence. For a caller such as kubelet, which never stages twice. */
  readonly restage?: boolean;
  readonly readOnly?: boolean;
  readonly pod?: Pod;
}

/** Asks for staging and publishing in one step. */
export interface MountRequest {
  /** Without one, the attributes must name a static volume. */
  readonly handle?: string;
  readonly path: string;
  /** Without a mode: any number of readers, or one writing pod unless the volume allows several. */
  readonly usage?: Partial<Usage>;
  readonly readOnly?: boolean;
  readonly attributes?: Attributes;
  readonly pod?: Pod;
  /** As in {@link StageRequest}. */
  readonly external?: boolean;
}

/** How a volume is doing on this node. */
export interface VolumeStats {
  /** Absent if the mount is broken. A raw block volume has only a `total`, and the rest is zero. */
  readonly bytes?: Amount;
  /** Absent if the filesystem has no limit on them. */
  readonly inodes?: Amount;
  readonly problem?: string;
}

/** The operations on this node. Undoing one needs neither secrets nor a reachable store. Outsiders only call it. */
export interface Mounts {
  stage(request: StageRequest, caller?: Caller): Promise<void>;
  unstage(request: HandleRequest & { readonly path: string }, caller?: Caller): Promise<void>;
  publish(request: PublishRequest, caller?: Caller): Promise<void>;
  /** Also removes the mount point. */
  unpublish(request: HandleRequest & { readonly path: string }, caller?: Caller): Promise<void>;
  /** The volume is staged in Hawser's own folder, once per node. */
  mount(request: MountRequest, caller?: Caller): Promise<void>;
  /** Undoes `mount`, and leaves the folder. The last one to leave detaches the volume and releases the hold. */
  unmount(request: { readonly path: string }, caller?: Caller): Promise<void>;
  /** Grows the device and its filesystem after `expandVolume`. The volume is found by `path`, or else by `handle`. */
  expand(
    request: { readonly handle?: string; readonly path?: string; readonly size?: number },
    caller?: Caller,
  ): Promise<{ size?: number }>;
  stats(request: HandleRequest & { readonly path: string }, caller?: Caller): Promise<VolumeStats>;
  /** Where this node is. */
  topology(caller?: Caller): Promise<Topology>;
}

/** The ledger, for failover and for administrators. Reads are always fresh. Outsiders only call it. */
export interface Holds {
  list(filter?: HoldFilter, caller?: Caller): Promise<Hold[]>;
  get(key: string, caller?: Caller): Promise<Hold | undefined>;
  /** Reports the holds there are, resolves, and reports changes until the signal aborts. */
  watch(listener: (key: string, hold: Hold | undefined) => void, signal: AbortSignal): Promise<void>;
  /** Takes the volume from one holder by fencing it. If the fence fails, the holder keeps it. */
  revoke(
    request: { readonly key: string; readonly token: string; readonly reason: string },
    caller?: Caller,
  ): Promise<void>;
  /** Adds a line to a held volume's history. */
  annotate(request: { readonly key: string; readonly message: string }, caller?: Caller): Promise<void>;
}

/** One of a machine's disks. */
export interface Disk {
  readonly path: string;
  readonly size: number;
  readonly rotational: boolean;
  /** It has no partition, no signature and no user. */
  readonly empty: boolean;
}

/** What a node's agent last published. */
export interface NodeInfo extends NodeReport {
  readonly name: string;
  readonly topology: Topology;
  readonly addresses: readonly string[];
  /** For a back end with connectors, or with `NodeInventory.locateNode`. */
  readonly identity?: NodeIdentity;
  readonly disks: readonly Disk[];
  /** Why the figures are out of date, if they are. */
  readonly stale?: string;
  /** Present if its agent takes probes. */
  readonly probe?: ProbeEndpoint;
}

/** Where a node's agent can be reached without the store, to learn whether it and other nodes are up. */
export interface ProbeEndpoint {
  readonly port: number;
  /** Signs requests to it. */
  readonly key: string;
}

/** The nodes that run this back end. Outsiders only call it. */
export interface Nodes {
  /** Sorted by name. */
  list(caller?: Caller): Promise<NodeInfo[]>;
  /** Returns `undefined` if the node has no agent. */
  get(node: string, caller?: Caller): Promise<NodeInfo | undefined>;
  /** Reports the nodes in a shared store, resolves, and reports changes until the signal aborts: `undefined` for one that left. */
  watch(listener: (node: string, info: NodeInfo | undefined) => void, signal: AbortSignal): Promise<void>;
  /** Reads a token that changes with each heartbeat of the node's agent. It is `undefined` if the node has no agent. */
  heartbeat(node: string, signal: AbortSignal): Promise<string | undefined>;
  /** Like `watch`, for those tokens. */
  watchHeartbeats(listener: (node: string, heartbeat: string | undefined) => void, signal: AbortSignal): Promise<void>;
}

/** Long work, such as a copy. It is listed until it ends. */
export interface Job {
  readonly id: string;
  /** `clone`, `restore`, `snapshot`, `free`, or a back end's own word. */
  readonly kind: string;
  /** The name of what it makes or removes. */
  readonly subject: string;
  /** Where it runs, or last ran. */
  readonly node: string;
  /** An `interrupted` job is resumed when its request is repeated, as Kubernetes does by itself. */
  readonly state: 'running' | 'cancelling' | 'interrupted';
  /** In ISO 8601. */
  readonly startedAt: string;
  /** In bytes, if the back end reports it. */
  readonly progress?: { readonly done: number; readonly total: number };
}

/** The jobs of every process that shares the store. Outsiders only call it. */
export interface Jobs {
  /** Oldest first. */
  list(caller?: Caller): Promise<Job[]>;
  get(id: string, caller?: Caller): Promise<Job>;
  /** Asks a job to stop, which takes a few seconds if it runs elsewhere. Whoever waits for it gets `Refused`. */
  cancel(id: string, caller?: Caller): Promise<void>;
}

/** An operation under way. */
export interface OperationStatus {
  readonly operation: string;
  readonly subject: string;
  readonly ageMs: number;
  /** What it is doing now, or what it waits for. */
  readonly step: string;
}

/** What is wrong in this process, as last seen. */
export interface Health {
  /** Background tasks that have failed, and have not run since. Each is being restarted. */
  readonly tasks: readonly { readonly name: string; readonly problem: string }[];
  /** Why this process cannot write its state file, if it cannot. */
  readonly state?: string;
  /** Each volume that is attached on this node, and why a write to it would not work, if it would not. */
  readonly volumes: readonly { readonly handle: string; readonly problem?: string }[];
}

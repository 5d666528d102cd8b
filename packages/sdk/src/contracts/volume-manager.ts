import type { Call } from './call.js';
import { type Token, contractToken } from './token.js';

/**
 * A back end's own address of a volume or snapshot, such as `pool/name`. It goes into the handle, so it must locate
 * the volume with no other memory, for good. It has at most {@link MAX_REF_LENGTH} characters from `A-Za-z0-9_.:@/+=,~-`,
 * and each part between slashes starts with a letter, a digit or `_`: no ref can be taken for an option, or lead out of a folder.
 * A ref can be made up by a user, so answer "no such volume" to one that you would not have made.
 */
export type Ref = string;

/** The longest {@link Ref} that fits into a handle of 128 bytes. */
export const MAX_REF_LENGTH = 94;

/**
 * The engine's metadata on a volume, which the back end keeps with it and never reads. Keys are lower-case letters.
 * Values are 1 to 512 characters from `A-Za-z0-9_.-`, so that any storage system takes them unescaped.
 */
export type Labels = Readonly<Record<string, string>>;

/** Where something can be reached from, as Kubernetes node labels: `{ 'topology.kubernetes.io/zone': 'a' }`. */
export type Topology = Readonly<Record<string, string>>;

/** Settings that are needed again to attach a volume. Kubernetes keeps them in the PersistentVolume, in plain view. */
export type Attributes = Readonly<Record<string, string>>;

/** What the engine must know of a volume to decide who may use it, and how. */
export interface Traits {
  /** A `block` volume is used raw, or gets a filesystem from the engine. A `filesystem` volume already is one. */
  readonly kind: 'block' | 'filesystem';
  /** Several nodes may write at once. A `block` volume is only ever shared raw. */
  readonly shared?: boolean;
  /** The pool that it takes space from, as the `NodeInventory` names it. Gives the volume its capacity and health. */
  readonly pool?: string;
}

/** What a class's parameters would make. */
export interface Plan extends Traits {
  /** Whether the class limits a volume to one pod, or allows several on a node. Without it, the front end decides. */
  readonly pods?: 'one' | 'many';
  /** Replaces the engine's default options for mkfs. */
  readonly mkfsOptions?: readonly string[];
  /** It is a plain folder, so a mount option that belongs to a filesystem could not take effect, and is refused. */
  readonly folder?: boolean;
}

/** The PersistentVolumeClaim that a volume was made for. Both parts are DNS names, of up to 253 characters. */
export interface Claim {
  readonly name: string;
  readonly namespace: string;
}

/** A volume to be made. Outsiders only call it. */
export interface VolumeSpec<Parameters = unknown> {
  /** Up to 40 characters from `a-z0-9-`, a letter first. A retry has the same name; no snapshot has it. */
  readonly name: string;
  /** In bytes, a multiple of 1 MiB and of the back end's `sizeStep`. The volume may be larger. */
  readonly size: number;
  /** The class's parameters, checked against the back end's schema. */
  readonly parameters: Parameters;
  /** The filesystem that the user asked for, if any. The engine makes it on a `block` volume. */
  readonly fsType?: string;
  /** Where the volume should be reachable from, best first. Empty means anywhere. */
  readonly topology: readonly Topology[];
  /**
   * For people to read, so a back end may put it where its storage system's tools show it best. The labels `claim` and
   * `namespace` have it too, in plain text.
   */
  readonly claim?: Claim;
  /**
   * Set for the restore that a transfer reads and then deletes. It is only attached read-only, so it may be the snapshot
   * itself, whose deletion must then throw `InUse`.
   */
  readonly temporary?: boolean;
  /**
   * The volume's first labels, which depend on the `id` that it is going to have. With the trait `assignedIds`, pass
   * `name`. A copy gets only these.
   */
  labels(id: string): Labels;
}

/** A volume as the storage system has it now. */
export interface Volume extends Traits {
  readonly ref: Ref;
  /**
   * The same for every ref that reaches this volume, and different for every other volume, copies included. Holds are
   * kept under it. Where a volume has just one ref, that ref will do.
   */
  readonly id: string;
  /** In bytes. */
  readonly size: number;
  /** Empty for a volume that Hawser did not make. Never a parent's or an origin's. */
  readonly labels: Labels;
  /** Come back in {@link Access.attributes}. */
  readonly attributes?: Attributes;
  /** Where a `cluster`-scope volume can be reached from, if not from everywhere. */
  readonly topology?: Topology;
  /**
   * The storage system knows that nothing was ever written to it. Where the store has the labels, this spares the engine
   * reading a new volume to its end before formatting it. Never guess.
   */
  readonly empty?: boolean;
  /** What is wrong with it, as a sentence. The health of its pool is added by the engine. */
  readonly problem?: string;
}

/** One attachment as the storage system knows it, such as a Ceph client's address and nonce. */
export type ClientId = string;

/** How a node wants a volume attached. Outsiders only call it. */
export interface Access {
  /** If so, the storage system or the device must refuse writes. */
  readonly readOnly: boolean;
  /** Other nodes may have the volume attached at the same time. */
  readonly shared: boolean;
  /** With `auto`, this attachment may be fenced while its writer still runs. Refuse a client that would hide that. */
  readonly failover: 'auto' | 'manual';
  /** The volume's own attributes, overlaid with those of the request and of a grant. */
  readonly attributes: Attributes;
  /**
   * The user's mount options that belong to the filesystem, such as `rasize=0` or `sync`. Only a back end that mounts the
   * volume itself needs them. The engine applies those of a single mount, such as `noexec`.
   */
  readonly mountOptions?: readonly string[];
  /**
   * The engine has lost its state file, and asks where the volume is. Return an attachment that this node still has even if
   * it is dead, so that the mounts on it can be found and undone.
   */
  readonly recovering?: boolean;
  /** Whether the ledger accounts for a client that has the volume open. Refuse to attach beside one that it does not. */
  knows(client: ClientId): Promise<boolean>;
}

/** Where an attached volume is on this node. */
export type Source =
  | { readonly kind: 'block'; readonly device: string }
  /** The engine runs `mount -t TYPE -o OPTIONS FROM`, so the options must hold no secret. */
  | { readonly kind: 'filesystem'; readonly type: string; readonly from: string; readonly options?: readonly string[] }
  /** A plain folder, or a filesystem that the back end has mounted itself, with `applied` of `Access.mountOptions`. */
  | { readonly kind: 'directory'; readonly path: string; readonly applied?: readonly string[] };

/** Why a write to an attached volume would not work. */
export interface AttachmentFault {
  /** A `stuck` attachment may recover by itself. A `dead` one never will, and has to be attached afresh. */
  readonly state: 'stuck' | 'dead';
  /** A sentence, such as "The process that maps the image has ended." */
  readonly problem: string;
}

/**
 * Makes, finds, attaches and deletes the volumes of one storage system. Back ends implement it.
 *
 * Any method may be killed at any point and called again, and must then finish the work and leak nothing. The engine
 * runs one operation per volume at a time, except that `detach` does not wait for a copy or a snapshot. It takes care
 * of holds, ownership, filesystems and mounts.
 */
export interface VolumeManager<Parameters = unknown> {
  /** Says what these parameters would make, with no I/O. Throws `InvalidArgument` if they do not go together. */
  plan(parameters: Parameters, fsType: string | undefined): Plan;

  /**
   * Makes an empty volume, which shows no old data. If one of that name exists, returns it unchanged, whoever made it:
   * the engine checks whether it is the one asked for. `get` and `list` must not show a new volume without its labels.
   */
  create(spec: VolumeSpec<Parameters>, call: Call): Promise<Volume>;

  /** Returns `undefined` only if the volume surely does not exist. If the storage system cannot say, it throws. */
  get(ref: Ref, call: Call): Promise<Volume | undefined>;

  /** Yields every volume that has labels. It may yield others too. */
  list(call: Call): AsyncIterable<Volume>;

  /**
   * Yields every volume that was made with this {@link VolumeSpec.name}, and may yield others too. Without it, a look-up by
   * name reads all of `list`.
   */
  listNamed?(name: string, call: Call): AsyncIterable<Volume>;

  /**
   * Sets these labels and leaves the others. Resolves only once they would survive a power cut. Two nodes may label one
   * volume at once, and neither's keys may be lost. Where the storage cannot do that, use the trait `labels: 'store'`.
   */
  label(ref: Ref, labels: Labels, call: Call): Promise<void>;

  /**
   * Deletes the volume, and succeeds if it is gone already. Its snapshots and copies keep their data. Throws `InUse`
   * if the storage system shows it in use.
   */
  delete(ref: Ref, call: Call): Promise<void>;

  /** Makes the volume reachable on this node, without writing to it. Returns the same source if it already is. */
  attach(ref: Ref, access: Access, call: Call): Promise<Source>;

  /**
   * Undoes `attach`, or as much of it as happened, and succeeds if there is nothing to undo. Resolving is the proof that
   * this node can write no more, so nothing may be left to finish later: throw `InUse` while the device is open. It
   * must work with no secrets, after a restart or a reboot, and when this node is fenced. `attributes` are those that
   * `attach` got, unless the node has lost its record of them.
   */
  detach(ref: Ref, call: Call, attributes?: Attributes): Promise<void>;

  /**
   * Says what is wrong with this node's attachment, where the kernel would not show it: a helper that has died, or a
   * lost session. It is asked every few seconds, with no secrets, and beside any other method. It must not open or
   * touch the volume, which could hang. An attachment counts as stuck if this takes more than five seconds.
   */
  check?(ref: Ref, source: Source, call: Call): Promise<AttachmentFault | undefined>;
}

/** The token by which a back end's `VolumeManager` is injected, replaced or wrapped. */
export const VolumeManager: Token<VolumeManager> = contractToken('VolumeManager');

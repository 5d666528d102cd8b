import type { Replacement } from '../backend/replacements.js';
import type { Backend } from '../backend/define.js';
import type { PoolSpec } from '../contracts/abilities.js';
import type { Secrets } from '../contracts/call.js';
import type { Attributes, Ref } from '../contracts/volume-manager.js';
import type { ClassParameters } from '../engine/api.js';
import type { Logger } from '../log.js';

/** The back end to check, and the class to check it with. Run the kit once for each kind of volume. */
export interface ConformanceOptions {
  readonly backend: Backend;
  /** As `--set` gives it. */
  readonly config?: Readonly<Record<string, unknown>>;
  /** A StorageClass's parameters. */
  readonly parameters?: ClassParameters;
  /** A VolumeSnapshotClass's parameters. */
  readonly snapshotParameters?: ClassParameters;
  /** Values of the back end's `mutableParameters` for the group `modify` to try. Each must differ from the class's. */
  readonly mutableParameters?: ClassParameters;
  /** Mutable parameters that the schema takes, and that do not suit this class's volumes. */
  readonly unsuitableParameters?: ClassParameters;
  /** Asks the storage system what value a volume has for a mutable parameter. It may spell that in its own way. */
  readonly readParameter?: (ref: Ref, name: string) => Promise<string>;
  /** Passed on the calls that have secrets in a cluster, and on no others. */
  readonly secrets?: Secrets;
  readonly fsType?: string;
  /** The size of each volume, in bytes, rounded up to the back end's `sizeStep`. 32 MiB by default. */
  readonly size?: number;
  /**
   * The most volumes or snapshots that the storage system lists in one answer. The group `list` makes one more. By
   * default it makes up to 101, and stops after two seconds or when one is refused. No other check has more than four.
   */
  readonly pageSize?: number;
  /** Kills each operation at no more than so many of its points, evenly spread. At all of them by default. */
  readonly maxKills?: number;
  /**
   * A node's settings, with the trait `credentials: 'controller'`. By default `config`, without those whose names end in
   * `token`, `secret`, `password` or `key`, and without the file of one such as `tokenFile`.
   */
  readonly nodeConfig?: Readonly<Record<string, unknown>>;
  /** The secrets that such a node gets. None by default. */
  readonly nodeSecrets?: Secrets;
  /**
   * How a hand-written PersistentVolume would name one of the kit's volumes. `{name}`, `{ref}` and `{ATTRIBUTE}` in a value
   * stand for that volume's. By default its own attributes are tried, with its ref as the handle.
   */
  readonly staticAttributes?: Attributes;
  /** A pool for the group `new-pool` to make, which is skipped without one. The pool stays. */
  readonly newPool?: Pick<PoolSpec, 'name'> & Partial<PoolSpec>;
  /** Where the kit makes its data folder. The system's temporary folder by default. */
  readonly tempDir?: string;
  /** Whether to attach devices and mount. By default, if this process has `CAP_SYS_ADMIN`. */
  readonly privileged?: boolean;
  /** The limit for one call. Two minutes by default. */
  readonly timeoutMs?: number;
  /** How long the space of a deleted volume may take to come back, and a killed call's lock to expire. 30 seconds by default. */
  readonly settleMs?: number;
  /** Gets the engine's and the back end's log. Silent by default. */
  readonly log?: Logger;
  /** Parts to replace or wrap. The kit replaces the `Executor` itself. */
  readonly replacements?: readonly Replacement[];
}

/** Which checks to run. Each word is a check's id, such as `volume/create`, or a group, such as `interrupt`. */
export interface Selection {
  /** All of them by default. */
  readonly only?: readonly string[];
  readonly skip?: readonly string[];
  /**
   * The checks that do not apply to this back end. With this list, any other check of the basic groups fails if it is
   * skipped, unless it needs root. A listed one fails if it runs, unless it is `pool/space` or in the group `interrupt`.
   */
  readonly expectedSkips?: readonly string[];
}

/** One promise that a back end makes. */
export interface CheckInfo {
  /** `GROUP/NAME`. */
  readonly id: string;
  readonly promise: string;
  /** What usually fixes a failure. In the result of a check that failed, what fits that failure. */
  readonly remedy: string;
}

/** How a check went. */
export interface CheckResult extends CheckInfo {
  readonly status: 'passed' | 'failed' | 'skipped';
  /** What happened instead, why it was skipped, or how far a check that passed has looked. */
  readonly detail?: string;
  readonly durationMs: number;
}

import type { Replacement } from '../backend/replacements.js';
import type { Backend } from '../backend/define.js';
import type { Secrets } from '../contracts/call.js';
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
  /** Passed on the calls that have secrets in a cluster, and on no others. */
  readonly secrets?: Secrets;
  readonly fsType?: string;
  /** The size of each volume, in bytes. 32 MiB by default. At most four exist at a time. */
  readonly size?: number;
  /** Where the kit makes its data folder. The system's temporary folder by default. */
  readonly tempDir?: string;
  /** Whether to attach devices and mount. By default, if this process has `CAP_SYS_ADMIN`. */
  readonly privileged?: boolean;
  /** The limit for one call. Two minutes by default. */
  readonly timeoutMs?: number;
  /** How long the space of a deleted volume may take to come back. 30 seconds by default. */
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
   * The checks that do not apply to this back end. With this list, any other check fails if it is skipped, unless it
   * needs root, and a listed one fails if it runs, unless it is `pool/space` or in the group `interrupt`.
   */
  readonly expectedSkips?: readonly string[];
}

/** One promise that a back end makes. */
export interface CheckInfo {
  /** `GROUP/NAME`. */
  readonly id: string;
  readonly promise: string;
  /** What usually fixes a failure. */
  readonly remedy: string;
}

/** How a check went. */
export interface CheckResult extends CheckInfo {
  readonly status: 'passed' | 'failed' | 'skipped';
  /** What happened instead, or why it was skipped. */
  readonly detail?: string;
  readonly durationMs: number;
}

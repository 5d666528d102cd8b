import type { Writable } from 'node:stream';
import type { Caller, ClassParameters, CreateVolumeRequest, HandleRequest, VolumeInfo, VolumeOrigin } from '../api.js';

/** For a back end that cannot say how a volume was made. They go before what it says. */
interface WithParameters {
  readonly parameters?: ClassParameters;
}

/** The controller's operations that carry a volume's data. Each is a job, and waits for a day by default. Outsiders only call it. */
export interface Transfers {
  /**
   * Writes a volume or a snapshot as a tar file, and does not end `output`. A volume whose key is in a provider needs the secret
   * `encryptionPassphrase`, which then opens the archive. One that its storage system encrypts needs `decrypt`, and leaves as plain data.
   */
  exportVolume(
    request: { readonly origin: VolumeOrigin; readonly decrypt?: boolean } & WithParameters,
    output: Writable,
    caller?: Caller,
  ): Promise<void>;

  /** Makes a volume from such a file. By default it has the archive's size, and from the same back end its parameters. */
  importVolume(request: ImportRequest, archive: AsyncIterable<Uint8Array>, caller?: Caller): Promise<VolumeInfo>;

  /** Gives an idle volume the data of one of its snapshots. If this is interrupted, it cannot be mounted until that is finished. */
  rollBackVolume(
    request: HandleRequest & { readonly snapshot: string } & WithParameters,
    caller?: Caller,
  ): Promise<void>;

  /**
   * Begins to move a `node`-scope volume to another node, under the same handle, or finds that move under way. The leading
   * controller carries it on.
   */
  moveVolume(request: HandleRequest & { readonly node: string } & WithParameters, caller?: Caller): Promise<Move>;

  /** The volume's move. One that has ended is kept for ten minutes. */
  getMove(request: HandleRequest, caller?: Caller): Promise<Move | undefined>;

  /**
   * Leaves the volume where it was, and does not wait for that. Throws `Refused` once it has switched over, unless
   * the new node has left the cluster before it confirmed that.
   */
  cancelMove(request: HandleRequest, caller?: Caller): Promise<void>;
}

/** Asks for a volume that is filled from an archive. */
export type ImportRequest = Omit<CreateVolumeRequest, 'origin' | 'usages'> &
  Partial<Pick<CreateVolumeRequest, 'usages'>>;

/**
 * `copying`: it is still in use. `stopping`: it takes no new mounts, and waits for the last to go. `finishing`: the rest is sent.
 * `switching`: the copy is in charge, and `cleaning` removes the original. `undoing` ends in `failed` or `cancelled`.
 */
export type MovePhase =
  'copying' | 'stopping' | 'finishing' | 'switching' | 'cleaning' | 'done' | 'undoing' | 'failed' | 'cancelled';

/** A volume's way from one node to another. */
export interface Move {
  /** Tells it from an earlier move of that volume. */
  readonly id: string;
  readonly handle: string;
  readonly from: string;
  readonly to: string;
  readonly phase: MovePhase;
  /** In bytes, of the round under way. */
  readonly progress?: { readonly done: number; readonly total: number };
  /** Why it failed, or what holds it up. */
  readonly problem?: string;
}

/** What a move needs of the system that runs the volume's users. Outsiders implement it. Each call may be repeated. */
export interface MoveOrchestrator {
  /** Throws, before anything is done, if the volume's users could not follow it. */
  check(volume: VolumeInfo, node: string, signal: AbortSignal): Promise<void>;
  /** Asks those that use the volume to stop, and does not wait. It is called every few seconds until they have. */
  stopUsers(handle: string, signal: AbortSignal): Promise<void>;
  /** Has them start where the volume is now. It is called until it succeeds, by whichever controller leads. */
  follow(volume: VolumeInfo, signal: AbortSignal): Promise<void>;
}

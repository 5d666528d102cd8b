import type { Readable, Writable } from 'node:stream';
import type { Call } from './call.js';
import { type Token, contractToken } from './token.js';
import type { Labels, Ref } from './volume-manager.js';

// The engine exports, imports, moves and rolls back any back end's volumes by copying their data. These abilities make that
// easier or faster. All of them follow `VolumeManager`'s rule: safe to kill, safe to repeat.

/**
 * Says how a volume was made. A transfer restores snapshots and makes volumes, and without this it does so with the schema's
 * defaults and whatever its user gives. Back ends implement it.
 */
export interface Classes {
  /** A new block volume surely reads as zeros. Otherwise a transfer, which skips zeros, first clears it. */
  readonly startsZeroed?: boolean;
  /** The parameters, as a class would have them, of a volume like this one, or like this snapshot's. Include `fstype` if `plan` reads it. */
  parametersOf(kind: 'volume' | 'snapshot', ref: Ref, call: Call): Promise<Readonly<Record<string, string>>>;
  /** Whether the storage system encrypts it by itself. An export would have its plain data, and so must be asked for that way. */
  isEncrypted?(kind: 'volume' | 'snapshot', ref: Ref, call: Call): Promise<boolean>;
}

/** The token by which a back end's `Classes` is injected, replaced or wrapped. */
export const Classes: Token<Classes> = contractToken('Classes');

/** The storage system's own way back to a snapshot. Back ends implement it. */
export interface Rollback {
  /**
   * Gives an idle volume the data of one of its own snapshots, which has the same size. The volume keeps its ref, its id and
   * its labels. Throws `Refused` or `InUse` only if nothing has changed, as it must if another snapshot or a copy would be
   * lost. Returns `false`, having changed nothing, to leave this case to the engine.
   */
  rollBack(volume: Ref, snapshot: Ref, call: Call): Promise<boolean>;
}

/** The token by which a back end's `Rollback` is injected, replaced or wrapped. */
export const Rollback: Token<Rollback> = contractToken('Rollback');

/** One of the rounds in which a volume is sent. Outsiders only call it. */
export interface Pass {
  /** Names the volume's state at this round. It is new, and has up to 40 characters from `a-z0-9-`. */
  readonly mark: string;
  /** The mark of the last round that arrived whole. Absent if the copy does not exist yet. */
  readonly base?: string;
}

/**
 * The storage system's own way to copy a volume to the same ref on another node, in rounds, while it is in use. A move then
 * stops the volume's users only for the last round. A `node`-scope back end implements it.
 */
export interface Replication {
  /**
   * Marks the volume's state at this instant, and writes what has changed since `base`. Take along as many of its snapshots as
   * can keep their refs and labels. The stream must let the receiver tell damage, and a cut. Do not end `output`.
   */
  sendChanges(ref: Ref, pass: Pass, output: Writable, call: Call): Promise<void>;

  /**
   * Applies one round, whole or not at all, and resolves once it would survive a power cut. The copy must never be seen
   * without these labels, which override those of its original: they keep it from being mounted.
   */
  receiveChanges(ref: Ref, pass: Pass, labels: Labels, input: Readable, call: Call): Promise<void>;

  /** The mark of the last round that the copy has received whole. */
  lastMark(ref: Ref, call: Call): Promise<string | undefined>;

  /** Removes all marks, and what a round that was cut short has left. It runs at both ends, also where there is no such volume. */
  dropMarks(ref: Ref, call: Call): Promise<void>;
}

/** The token by which a back end's `Replication` is injected, replaced or wrapped. */
export const Replication: Token<Replication> = contractToken('Replication');

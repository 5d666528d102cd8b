import { constants } from 'node:os';
import { CommandFailed, type ErrorCode, HawserError } from '@hawser/sdk';

// The ZFS commands exit with 1 or 255 whatever went wrong, so only their messages distinguish failures.

const NO_MODULE = /ZFS modules (are not |cannot be auto-)loaded|\/dev\/zfs and \S+ are required/;

const KNOWN_FAILURES: readonly (readonly [pattern: RegExp, code: ErrorCode, advice: string])[] = [
  [NO_MODULE, 'Unavailable', 'The ZFS kernel module is not loaded. Run "modprobe zfs" on the node.'],
  [
    /^nsenter: /,
    'Unavailable',
    "Hawser runs the node's own commands. Install OpenZFS there, and run Hawser privileged, with hostPID.",
  ],
  [/permission denied/i, 'PermissionDenied', 'Run Hawser as root, or in a privileged container.'],
  [/no such pool/, 'InvalidArgument', 'Import or create the pool on this node, or correct "poolname".'],
  [/parent does not exist/, 'InvalidArgument', 'Create the parent with "zfs create -p", or correct "poolname".'],
  [/parent is not a filesystem/, 'InvalidArgument', '"poolname" must name a pool or a filesystem, not a zvol.'],
  [
    /out of space|greater than available space|quota exceeded|No space left/,
    'NoSpace',
    "Free some space in the pool, raise the parent's quota, or ask for less.",
  ],
  [
    /has been modified\s+since most recent snapshot/,
    'Unavailable',
    "Keep other programs from writing to a move's copy, and from taking snapshots of an encrypted one.",
  ],
  [/less than current used or reserved space/, 'NoSpace', 'The data does not fit into that limit. Expand the volume.'],
  [/is busy/, 'InUse', 'Stop whatever has it open, and try again.'],
  [/I\/O is currently suspended|pool is unavailable/, 'Unavailable', 'See "zpool status" on the node.'],
  [/pool is read-only/, 'Refused', 'Import the pool writable.'],
  [/Incorrect key/, 'PermissionDenied', 'Give the key that the volume, or its origin, was made with.'],
  [/Failed to open key material|Couldn't GET|Failed to connect/, 'Refused', 'Make "keylocation" readable on the node.'],
  [
    /(Passphrase|key) too (short|long)|Invalid hex|Keyformat required|Encryption must be turned on/i,
    'InvalidArgument',
    'Check the class\'s "encryption", "keyformat" and "keylocation", and the secret "encryptionKey".',
  ],
  [
    /must be (a )?power of 2|must be one of|must be upgraded|name is reserved|invalid vdev specification/,
    'InvalidArgument',
    'Correct the parameters.',
  ],
];

/** The commands' messages for the kernel's error numbers, so that one table explains both. */
const ERRNO_TEXT: Readonly<Record<number, string>> = {
  [constants.errno.ENOENT]: 'dataset does not exist',
  [constants.errno.EEXIST]: 'dataset already exists',
  [constants.errno.EBUSY]: 'dataset is busy',
  [constants.errno.ENOSPC]: 'out of space',
  [constants.errno.EDQUOT]: 'quota exceeded',
  [constants.errno.EPERM]: 'permission denied',
  [constants.errno.EACCES]: 'permission denied',
  [constants.errno.EAGAIN]: 'pool I/O is currently suspended',
  [constants.errno.ENXIO]: 'pool is unavailable',
  [constants.errno.EROFS]: 'pool is read-only',
  [constants.errno.ENODEV]: 'the ZFS modules are not loaded',
};

/** A call through libzfs_core has failed. */
export class KernelFailed extends HawserError {
  constructor(doing: string, errno: number, detail?: string) {
    super('Internal', `${doing} failed: ${detail ?? ERRNO_TEXT[errno] ?? `error ${errno}`}`);
  }
}

/** Gives a failure its type, and says what to do about it. */
export function explain(error: unknown): unknown {
  const known = KNOWN_FAILURES.find(([pattern]) => failedWith(error, pattern));
  if (!known) return error;
  const [, code, advice] = known;
  const words = errorTextOf(error).trim().replace(/\s+/g, ' ').replace(/\.?$/, '.');
  return new HawserError(code, `ZFS says: ${words} ${advice}`, { cause: error });
}

/** Whether ZFS's message matches. It works before and after `explain`. */
export function failedWith(error: unknown, words: RegExp): boolean {
  return words.test(errorTextOf(error));
}

function errorTextOf(error: unknown): string {
  if (error instanceof CommandFailed) return error.result.stderr;
  if (error instanceof KernelFailed) return error.message;
  return error instanceof HawserError ? errorTextOf(error.cause) : '';
}

/** Also true if the pool is not imported: ZFS gives the same message. */
export function isMissing(error: unknown): boolean {
  return failedWith(error, /dataset does not exist|could not find any snapshots/);
}

export function isAlreadyExists(error: unknown): boolean {
  return failedWith(error, /dataset already exists/);
}

/** A channel program names only a pool, so that is what is missing. */
export function isPoolAbsent(error: unknown): boolean {
  return isMissing(error) || failedWith(error, NO_MODULE);
}

/** A read-only pool runs no channel program, not even one that only reads. */
export function isUnwritable(error: unknown): boolean {
  return failedWith(error, /pool is read-only/);
}

/** For `catch`, where a missing dataset is not a failure. */
export function ignoreMissing(error: unknown): undefined {
  if (!isMissing(error)) throw error;
  return undefined;
}

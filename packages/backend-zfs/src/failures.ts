import { CommandFailed, type ErrorCode, HawserError } from '@hawser/sdk';

// The ZFS commands exit with 1 or 255 whatever went wrong, so only their words tell one failure from another.

const NO_MODULE = /ZFS modules (are not|cannot be auto-)loaded|\/dev\/zfs and \S+ are required/;

const MEANINGS: readonly (readonly [said: RegExp, code: ErrorCode, advice: string])[] = [
  [NO_MODULE, 'Unavailable', 'The ZFS kernel module is not loaded. Run "modprobe zfs" on the node.'],
  [/permission denied/i, 'PermissionDenied', 'Run Hawser as root, or in a privileged container.'],
  [/no such pool/, 'InvalidArgument', 'Import or create the pool on this node, or correct "poolname".'],
  [/parent does not exist/, 'InvalidArgument', 'Create the parent with "zfs create -p", or correct "poolname".'],
  [/parent is not a filesystem/, 'InvalidArgument', '"poolname" must name a pool or a filesystem, not a zvol.'],
  [
    /out of space|greater than available space|quota exceeded|No space left/,
    'NoSpace',
    "Free some space in the pool, raise the parent's quota, or ask for less.",
  ],
  [/is busy/, 'InUse', 'Stop whatever has it open, and try again.'],
  [/I\/O is currently suspended|pool is unavailable/, 'Unavailable', 'See "zpool status" on the node.'],
  [/Incorrect key/, 'PermissionDenied', 'Give the key that the volume, or its origin, was made with.'],
  [/Failed to open key material|Couldn't GET|Failed to connect/, 'Refused', 'Make "keylocation" readable to Hawser.'],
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

/** Gives a failed command its type, and says what to do about it. */
export function explain(error: unknown): unknown {
  const meaning = MEANINGS.find(([pattern]) => said(error, pattern));
  if (!meaning || !(error instanceof CommandFailed)) return error;
  const [, code, advice] = meaning;
  const words = error.result.stderr.trim().replace(/\s+/g, ' ').replace(/\.?$/, '.');
  return new HawserError(code, `ZFS says: ${words} ${advice}`, { cause: error });
}

/** Whether this is the failure of a command that printed these words, explained or not. */
export function said(error: unknown, words: RegExp): boolean {
  if (error instanceof CommandFailed) return words.test(error.result.stderr);
  return error instanceof HawserError && said(error.cause, words);
}

/** A pool that is not imported reads the same as a dataset that is gone. */
export function isMissing(error: unknown): boolean {
  return said(error, /dataset does not exist|could not find any snapshots/);
}

export function isTaken(error: unknown): boolean {
  return said(error, /dataset already exists/);
}

export function isPoolAbsent(error: unknown): boolean {
  return said(error, /no such pool/) || said(error, NO_MODULE);
}

/** For `catch`, where it is as good that the dataset has gone. */
export function unlessMissing(error: unknown): undefined {
  if (!isMissing(error)) throw error;
  return undefined;
}

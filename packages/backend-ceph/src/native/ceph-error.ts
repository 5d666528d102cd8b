import { constants } from 'node:os';
import { type ErrorCode, HawserError } from '@hawser/sdk';

const NAMES = new Map<number, string>([
  ...Object.entries(constants.errno)
    .filter(([name]) => name !== 'EWOULDBLOCK' && name !== 'ENOTSUP')
    .map(([name, number]) => [number, name] as const),
  [108, 'EBLOCKLISTED'],
]);

type Meaning = readonly [code: ErrorCode, explanation: string];

const DENIED: Meaning = ['PermissionDenied', 'The user lacks the right. Compare `ceph auth get` with docs/ceph.md.'];
const NO_ANSWER: Meaning = ['Unavailable', 'The cluster did not answer in time. Check the network and `ceph status`.'];

const MEANINGS: Readonly<Record<string, Meaning>> = {
  EPERM: DENIED,
  EACCES: DENIED,
  ETIMEDOUT: NO_ANSWER,
  ENOTCONN: NO_ANSWER,
  ENOSPC: ['NoSpace', 'The pool is full. Delete something, or add OSDs.'],
  EDQUOT: ['NoSpace', 'The pool is full: it has reached its quota. Delete something, or raise the quota.'],
  EBUSY: ['InUse', 'Another client is using it.'],
  EROFS: ['Refused', 'It is read-only: a mirror that is not primary, or locked by a client that will not yield.'],
  EAGAIN: ['Unavailable', 'Try again shortly.'],
  EBLOCKLISTED: ['Unavailable', 'This connection is blocklisted. The next attempt makes a new one.'],
  EINTR: ['Unavailable', 'Try again shortly.'],
  EINVAL: ['InvalidArgument', ''],
};

/** Ceph answered with an error number. */
export class CephError extends HawserError {
  /** Such as `ENOENT`. */
  readonly errno: string;

  constructor(result: number, context: string, stderr = '') {
    // A failed comparison of bytes is reported as -4095 less the offset of the first difference.
    const errno = result <= -4095 ? 'ECANCELED' : (NAMES.get(-result) ?? `unexpected result ${result}`);
    const [code, explanation] = MEANINGS[errno] ?? ['Internal', ''];
    super(code, `${context} (${[errno, stderr.trim()].filter(Boolean).join(': ')}). ${explanation}`.trim());
    this.errno = errno;
  }
}

export function failedWith(error: unknown, ...errnos: string[]): boolean {
  return error instanceof CephError && errnos.includes(error.errno);
}

/** Whether a compare-and-swap of a record or of image metadata failed, because somebody else had changed it first. */
export function isWriteConflict(error: unknown): boolean {
  return error instanceof Error && failedWith(error.cause, 'ECANCELED');
}

/** For `catch`: turns these errors into `undefined`. */
export function ignore(...errnos: string[]): (error: unknown) => undefined {
  return (error) => {
    if (!failedWith(error, ...errnos)) throw error;
    return undefined;
  };
}

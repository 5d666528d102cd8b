import { type ErrorCode, HawserError, errnoOf, messageOf } from '@hawser/sdk';

const REASONS: Readonly<Record<string, readonly [ErrorCode, string]>> = {
  ENOSPC: ['NoSpace', 'the disk is full. Free some space, or choose another place.'],
  EDQUOT: ['NoSpace', 'the quota is used up. Free some space, or choose another place.'],
  EPIPE: ['Unavailable', 'the program that read it has stopped. What it got is not whole.'],
  ENOENT: ['NotFound', 'there is no such file or folder.'],
  EACCES: ['PermissionDenied', 'this user is not allowed to.'],
  EISDIR: ['InvalidArgument', "it is a folder. Give a file's name."],
};

/** Says why an archive could not be read or written, with the exit code of that cause. */
export function fileError(what: string, cause: unknown): HawserError {
  const [code, reason] = REASONS[errnoOf(cause) ?? ''] ?? ['Internal', messageOf(cause)];
  return new HawserError(code, `${what}: ${reason}`, { cause });
}

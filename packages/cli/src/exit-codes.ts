import type { ErrorCode } from '@hawser/sdk';
import { CommanderError } from 'commander';

const EXIT_CODES: Readonly<Record<ErrorCode, number>> = {
  Internal: 1,
  InvalidArgument: 2,
  OutOfRange: 2,
  Unsupported: 2,
  NotFound: 3,
  AlreadyExists: 4,
  InUse: 4,
  Refused: 4,
  NoSpace: 5,
  PermissionDenied: 6,
  Unavailable: 7,
  Timeout: 7,
};

/** Prints why a command failed, and returns its exit code. */
export function reportError(thrown: unknown): number {
  // commander has already printed its message.
  if (thrown instanceof CommanderError) return thrown.exitCode === 0 ? 0 : EXIT_CODES.InvalidArgument;
  const error = thrown instanceof Error ? thrown : new Error(String(thrown));
  process.stderr.write(`hawser: ${error.message}\n`);
  return (
    Object.entries(EXIT_CODES).find(([code]) => 'code' in error && error.code === code)?.[1] ?? EXIT_CODES.Internal
  );
}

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

/** Like the sdk's `HawserError`, for commands that do not load the sdk. */
export class Failure extends Error {
  constructor(
    readonly code: ErrorCode,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** Prints why a command failed, and returns its exit code. */
export function report(thrown: unknown): number {
  // commander has printed its own.
  if (thrown instanceof CommanderError) return thrown.exitCode === 0 ? 0 : EXIT_CODES.InvalidArgument;
  const error = thrown instanceof Error ? thrown : new Error(String(thrown));
  process.stderr.write(`hawser: ${error.message}\n`);
  return (
    Object.entries(EXIT_CODES).find(([code]) => 'code' in error && error.code === code)?.[1] ?? EXIT_CODES.Internal
  );
}

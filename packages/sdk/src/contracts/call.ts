import type { Logger } from '../log.js';

/** Credentials that came with a request. They must reach no log, error, label or command line. */
export type Secrets = Readonly<Record<string, string>>;

/**
 * What every method of a back end is given. One operation passes the same object to all the methods that it uses.
 * Outsiders only call it, and get their own from `backgroundCall` or `withSignal`.
 */
export interface Call {
  /**
   * Aborts when the deadline passes. Hand it to whatever can wait; the `Executor` does so by itself. If its reason is a
   * `Refused`, a user has cancelled the job and no retry may come, so discard what you would otherwise resume.
   * After any other abort a retry is likely, but not certain, so also clear away old drafts in the background.
   */
  readonly signal: AbortSignal;
  /** Names the operation and its volume on each line, and blanks out the call's secrets. */
  readonly log: Logger;
  /** Empty on calls that have none: detaching, listing and fencing. */
  readonly secrets: Secrets;
  /** Names a part of the work, such as "waiting for the device", so that a caller who times out learns what is stuck. */
  step<T>(description: string, work: () => Promise<T>): Promise<T>;
  /** Reports how many bytes of a copy or other long work are done, for `hawser job`. Absent if the work is not a job. */
  readonly progress?: (done: number, total: number) => void;
}

/** Makes a `Call` for work that no request asked for, such as freeing space in the background. */
export function backgroundCall(log: Logger, signal: AbortSignal): Call {
  return { signal, log, secrets: {}, step: (_description, work) => work() };
}

/** The same call, ended by another signal. */
export function withSignal(call: Call, signal: AbortSignal): Call {
  const { log, secrets, progress } = call;
  return { signal, log, secrets, progress, step: (description, work) => call.step(description, work) };
}

import { inspect, isDeepStrictEqual } from 'node:util';
import type { CheckInfo } from './options.js';
import type { Trial } from './trial.js';

export interface Check extends CheckInfo {
  /** Whether it applies can differ from run to run, so it may run although it is among the expected skips. */
  readonly skipVaries?: boolean;
  /** Throws if the promise is broken. What it makes through the trial is removed afterwards. */
  run(trial: Trial): Promise<void>;
}

/** Ends a check that cannot be made here. */
export class Skip extends Error {}

/** Ends a check that this user has no right to make. It says nothing about the back end. */
export class NeedsRoot extends Skip {}

export function skip(reason: string): never {
  throw new Skip(reason);
}

export function ensure(condition: unknown, breach: string): asserts condition {
  if (!condition) throw new Error(breach);
}

export function ensureSame(what: string, actual: unknown, expected: unknown): void {
  // Cloning gives both this realm's prototypes, which a test runner's sandbox and `Object.create(null)` do not have.
  if (isDeepStrictEqual(structuredClone(actual), structuredClone(expected))) return;
  const show = (value: unknown): string => inspect(value, { breakLength: Infinity, maxStringLength: 40 });
  throw new Error(`${what}: expected ${show(expected)}, and got ${show(actual)}.`);
}

/** Like `Promise.all`, but leaves nothing under way when it fails, so that the clean-up sees everything. */
export async function together<T>(work: readonly Promise<T>[]): Promise<T[]> {
  await Promise.allSettled(work);
  return Promise.all(work);
}

import { inspect, isDeepStrictEqual } from 'node:util';

/** Thrown to skip a check that does not apply here. */
export class Skip extends Error {}

/** Thrown to skip a check that needs root. It need not be among the expected skips. */
export class NeedsRoot extends Skip {}

export function skip(reason: string): never {
  throw new Skip(reason);
}

export function ensure(condition: unknown, message: string): asserts condition {
  if (!condition) throw new Error(message);
}

export function ensureSame(what: string, actual: unknown, expected: unknown): void {
  // Cloning gives both this realm's prototypes, which a test runner's sandbox and `Object.create(null)` do not have.
  if (isDeepStrictEqual(structuredClone(actual), structuredClone(expected))) return;
  const show = (value: unknown): string => inspect(value, { breakLength: Infinity, maxStringLength: 40 });
  throw new Error(`${what}: expected ${show(expected)}, and got ${show(actual)}.`);
}

/** Like `Promise.all`, but waits for all of them before it fails, so that the clean-up sees everything. */
export async function allOrThrow<T>(work: readonly Promise<T>[]): Promise<T[]> {
  await Promise.allSettled(work);
  return Promise.all(work);
}

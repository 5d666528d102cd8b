import { inspect, isDeepStrictEqual } from 'node:util';

/** Thrown to skip a check that does not apply here. */
export class Skip extends Error {}

/** A skip that need not be among the expected ones, such as for a lack of root. */
export class ExcusedSkip extends Skip {}

/** The back end broke a promise. Without a remedy of its own, the check's fits. */
export class Breach extends Error {
  constructor(
    message: string,
    readonly remedy?: string,
  ) {
    super(message);
  }
}

export function skip(reason: string): never {
  throw new Skip(reason);
}

export function ensure(condition: unknown, message: string, remedy?: string): asserts condition {
  if (!condition) throw new Breach(message, remedy);
}

export function isSame(actual: unknown, expected: unknown): boolean {
  // Cloning gives both this realm's prototypes, which a test runner's sandbox and `Object.create(null)` do not have.
  return isDeepStrictEqual(structuredClone(actual), structuredClone(expected));
}

export function ensureSame(what: string, actual: unknown, expected: unknown, remedy?: string): void {
  if (isSame(actual, expected)) return;
  const show = (value: unknown): string => inspect(value, { breakLength: Infinity, maxStringLength: 40 });
  throw new Breach(`${what}: expected ${show(expected)}, and got ${show(actual)}.`, remedy);
}

/** Like `Promise.all`, but waits for all of them before it fails, so that the clean-up sees everything. */
export async function allOrThrow<T>(work: readonly Promise<T>[]): Promise<T[]> {
  await Promise.allSettled(work);
  return Promise.all(work);
}

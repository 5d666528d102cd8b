/**
 * Makes Jest report the running test as skipped. Jest has no call for that, and whether a check applies is known
 * only once it runs. So this changes jest-circus's record of the test, whose `status` the reporters read. Under another
 * runner it does nothing.
 */
export function skipRunningJestTest(): void {
  const key = Object.getOwnPropertySymbols(globalThis).find(({ description }) => description === 'JEST_STATE_SYMBOL');
  const test = member(key && member(globalThis, key), 'currentlyRunningTest');
  const errors = member(test, 'errors');
  if (!Array.isArray(errors)) return;
  // Jest sets `done` when the test returns. A hook that fails afterwards must still show.
  Object.defineProperty(test, 'status', { get: () => (errors.length > 0 ? 'done' : 'skip'), set: () => undefined });
}

function member(owner: unknown, key: PropertyKey): unknown {
  return typeof owner === 'object' && owner !== null ? Reflect.get(owner, key) : undefined;
}

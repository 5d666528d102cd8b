import { randomUUID } from 'node:crypto';
import type { Call } from '@hawser/sdk';
import { cleanUp, sleep } from '@hawser/sdk/util';
import type { Pool } from '../native/pool.js';

/** The object that lists a pool's deleted images. */
export const DELETED = 'hawser.deleted';
const LOCK = 'hawser.removal';

/**
 * Two clients that remove one image take each other for its users, and both give up. So controllers take turns.
 * Returns `undefined` if it is another's turn. That of a controller which has died or stalled lapses after `seconds`.
 */
export async function inRemovalTurn<T>(
  pool: Pool,
  call: Call,
  work: () => Promise<T>,
  seconds = 30,
): Promise<T | undefined> {
  const cookie = randomUUID();
  const take = (): Promise<boolean> => pool.lock(DELETED, LOCK, cookie, seconds, call);
  if (!(await take())) return undefined;
  const done = new AbortController();
  const keep = async (): Promise<never> => {
    for (;;) {
      await sleep((seconds * 1000) / 3, done.signal);
      // No data depends on the turn, so the work goes on without it.
      await take().catch(() => false);
    }
  };
  const keeping = keep().catch(() => undefined);
  try {
    return await work();
  } finally {
    done.abort();
    await keeping;
    await cleanUp(call, (late) => pool.unlock(DELETED, LOCK, cookie, late));
  }
}

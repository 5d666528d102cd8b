import { channel } from 'node:diagnostics_channel';
import { open } from 'node:fs/promises';
import { errnoOf } from '../errors.js';
import { systemCall } from './libc.js';

const LOCK_EX = 2;
const LOCK_NB = 4;

/** The channel that gets each lock's release, for the conformance kit, which simulates the death of a process. */
export const LOCK_TAKEN = 'hawser.lock';

/**
 * Takes an exclusive lock on a file, making it if need be. Returns the function that gives it up, or `undefined` if it
 * is taken. The kernel gives it up when the process dies, so it is never stale.
 */
export async function tryLock(path: string): Promise<(() => Promise<void>) | undefined> {
  const file = await open(path, 'a', 0o600);
  try {
    await systemCall('flock', file.fd, LOCK_EX | LOCK_NB);
    const unlock = (): Promise<void> => file.close();
    channel(LOCK_TAKEN).publish(unlock);
    return unlock;
  } catch (error) {
    await file.close();
    if (errnoOf(error) === 'EAGAIN') return undefined;
    throw error;
  }
}

import type { Call } from '@hawser/sdk';
import { addressIn } from '../cluster/client-address.js';
import type { Locker } from '../native/pool.js';
import { type ImageId, headerOf } from './header.js';

/** The lock behind the image feature `exclusive-lock`. */
const LOCK = 'rbd_lock';

export function exclusiveLockOwners(image: ImageId, call: Call): Promise<Locker[]> {
  return image.pool.lockers(headerOf(image), LOCK, call);
}

/** Breaks the lock if this client has it. The client must be unable to write by now. */
export async function breakExclusiveLock(image: ImageId, client: string, call: Call): Promise<void> {
  for (const locker of await exclusiveLockOwners(image, call)) {
    if (addressIn(locker.address) === client) await image.pool.breakLock(headerOf(image), LOCK, locker, call);
  }
}

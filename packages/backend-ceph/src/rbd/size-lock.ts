import { randomUUID } from 'node:crypto';
import { type Call, Unavailable, backgroundCall } from '@hawser/sdk';
import { cleanUp, waitUntil, withTimeout } from '@hawser/sdk/util';
import { addressIn } from '../cluster/client-address.js';
import { blocklist, blocklistOf } from '../fencing/blocklist.js';
import type { Connection } from '../native/connection.js';
import type { Locker } from '../native/pool.js';
import { type ImageId, headerOf } from './header.js';

// An OSD stores whatever size it is sent, so a client that stalls between reading a size and setting one would undo a
// later expansion. Two kinds of client set the size: a controller that grows the image, and QEMU 7, which learns a size
// only by setting it. Both hold a lock that never expires, and that is broken only once its owner can no longer reach
// the OSDs. A controller's lock cookie is random. A node's is the address of the helper that it holds the lock for.

const LOCK = 'hawser.size';
const OWNER_TIMEOUT_MS = 10_000;
const UNLOCK_MS = 30_000;
const BLOCKLIST_SECONDS = 7 * 86_400;

/** The cookies of this process's locks that it is done with, but could not confirm as released. */
const abandoned = new Map<string, Connection>();

/** Lets this process set the image's size during `work`. */
export async function withSizeLock<T>(image: ImageId, call: Call, work: () => Promise<T>): Promise<T> {
  const { pool } = image;
  const cookie = randomUUID();
  try {
    await take(image, cookie, call);
    return await work();
  } finally {
    // An OSD keeps the order of one client's writes to an object, so even a resize that timed out lands before this.
    abandoned.set(cookie, pool.connection);
    await cleanUp(call, (cleanupCall) =>
      pool.unlock(headerOf(image), LOCK, cookie, cleanupCall).then(() => abandoned.delete(cookie)),
    );
  }
}

/**
 * Lets a helper set the image's size during `work`, which must end only once the helper can no longer act on it. The
 * lock must not be held for that helper already.
 */
export async function withSizeLockFor(
  helper: string,
  image: ImageId,
  call: Call,
  work: () => Promise<void>,
): Promise<void> {
  try {
    await take(image, helper, call);
    await work();
  } finally {
    // Not `cleanUp`, which hides a failure: the caller must see it and retry, because the retry releases the lock.
    await withTimeout(UNLOCK_MS, undefined, (signal) =>
      releaseSizeLock(image, (owner) => owner === helper, backgroundCall(call.log, signal)),
    );
  }
}

/** The helper for which the lock is held, if any. */
export async function helperWithSizeLock(image: ImageId, call: Call): Promise<string | undefined> {
  return addressIn((await ownerOf(image, call))?.cookie ?? '');
}

/** Releases the lock if it is held for a helper that can no longer set the size. */
export async function releaseSizeLock(
  image: ImageId,
  isDone: (helper: string) => boolean | Promise<boolean>,
  call: Call,
): Promise<void> {
  const owner = await ownerOf(image, call);
  const helper = addressIn(owner?.cookie ?? '');
  if (owner && helper !== undefined && (await isDone(helper))) await breakLock(image, owner, call);
}

function take(image: ImageId, cookie: string, call: Call): Promise<void> {
  const attempt = (): Promise<boolean> => image.pool.lock(headerOf(image), LOCK, cookie, undefined, call);
  return call.step('waiting for another client to finish resizing the image', async () => {
    while (!(await attempt())) {
      const owner = await ownerOf(image, call);
      if (!owner) continue;
      if (!(await isSafeToBreak(owner, image, call))) {
        if (await waitUntil(attempt, OWNER_TIMEOUT_MS, call.signal)) return;
        if ((await ownerOf(image, call))?.cookie !== owner.cookie) continue;
        await blocklistOwner(owner, image, call);
      }
      // After this, the header's OSD serves our next request only once it has the latest blocklist.
      await image.pool.connection.waitForLatestMap(call);
      await breakLock(image, owner, call);
    }
  });
}

/**
 * True if the owner is a blocklisted helper, or if this connection abandoned the lock: a request to break it cannot
 * overtake the same connection's resize.
 */
async function isSafeToBreak({ cookie }: Locker, { pool }: ImageId, call: Call): Promise<boolean> {
  const helper = addressIn(cookie);
  if (helper === undefined) return abandoned.get(cookie) === pool.connection;
  return (await blocklistOf(pool.connection, call))(helper);
}

/** A blocklisted controller just reconnects. Blocklisting a helper would break its volume, so this fails instead. */
async function blocklistOwner({ cookie, address }: Locker, { pool, name }: ImageId, call: Call): Promise<void> {
  const [image, helper] = [pool.path(name), addressIn(cookie)];
  if (helper !== undefined) {
    throw new Unavailable(
      `Image ${image} cannot grow now: the qemu-storage-daemon that is Ceph client ${helper} has not finished its ` +
        'last resize, and could shrink it again. Check that node, and try again. If the volume is mounted nowhere, mount it once.',
    );
  }
  call.log.warn('A controller has stalled or died while growing an image, and is blocklisted.', { image, address });
  await blocklist(pool.connection, addressIn(address) ?? address, call, BLOCKLIST_SECONDS);
}

async function ownerOf(image: ImageId, call: Call): Promise<Locker | undefined> {
  return (await image.pool.lockers(headerOf(image), LOCK, call))[0];
}

async function breakLock(image: ImageId, owner: Locker, call: Call): Promise<void> {
  await image.pool.breakLock(headerOf(image), LOCK, owner, call);
  abandoned.delete(owner.cookie);
}

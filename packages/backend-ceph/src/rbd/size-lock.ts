import { randomUUID } from 'node:crypto';
import { type Call, Unavailable, backgroundCall } from '@hawser/sdk';
import { cleanUp, waitUntil, withTimeout } from '@hawser/sdk/util';
import { addressIn } from '../cluster/client-address.js';
import { blocklist, blocklistOf } from '../fencing/blocklist.js';
import type { Connection } from '../native/connection.js';
import type { Locker } from '../native/pool.js';
import { type ImageId, headerOf } from './header.js';

// An OSD stores whatever size it is sent, so a client that stalls between reading a size and setting one would undo a
// later expansion. Two do that: a controller that grows the image, and QEMU 7, which learns a size only by setting it.
// Both work under a lock that never lapses, and that is broken only once its owner can no longer reach the OSDs.
// A controller's cookie is random. A node's is the address of the helper that it holds the lock for.

const LOCK = 'hawser.size';
const PATIENCE_MS = 10_000;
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
    await cleanUp(call, (late) =>
      pool.unlock(headerOf(image), LOCK, cookie, late).then(() => abandoned.delete(cookie)),
    );
  }
}

/** Lets a helper set the image's size during `work`, which must end only once the helper can no longer act on it. */
export async function withSizeLockFor(
  helper: string,
  image: ImageId,
  call: Call,
  work: () => Promise<void>,
): Promise<void> {
  try {
    await releaseSize(image, (owner) => owner === helper, call);
    await take(image, helper, call);
    await work();
  } finally {
    // A failure is not swallowed: the caller's retry is what releases the lock then.
    await withTimeout(UNLOCK_MS, undefined, (signal) =>
      releaseSize(image, (owner) => owner === helper, backgroundCall(call.log, signal)),
    );
  }
}

/** The helper for which the lock is held, if any. */
export async function sizeHolder(image: ImageId, call: Call): Promise<string | undefined> {
  return addressIn((await ownerOf(image, call))?.cookie ?? '');
}

/** Releases the lock if it is held for a helper that can no longer set the size. */
export async function releaseSize(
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
      if (!(await isHarmless(owner, image, call))) {
        if (await waitUntil(attempt, PATIENCE_MS, call.signal)) return;
        if ((await ownerOf(image, call))?.cookie !== owner.cookie) continue;
        await cutOff(owner, image, call);
      }
      // The header's OSD then takes the next request only once it has the latest blocklist.
      await image.pool.connection.catchUp(call);
      await breakLock(image, owner, call);
    }
  });
}

/** A lock that this connection abandoned is harmless too, since breaking it cannot overtake the connection's resize. */
async function isHarmless({ cookie }: Locker, { pool }: ImageId, call: Call): Promise<boolean> {
  const helper = addressIn(cookie);
  if (helper === undefined) return abandoned.get(cookie) === pool.connection;
  return (await blocklistOf(pool.connection, call))(helper);
}

/** A controller reconnects when it is blocklisted. A helper would take its volume down, so it is waited for. */
async function cutOff({ cookie, address }: Locker, { pool, name }: ImageId, call: Call): Promise<void> {
  const [image, helper] = [pool.path(name), addressIn(cookie)];
  if (helper !== undefined) {
    throw new Unavailable(
      `Image ${image} cannot grow now: the qemu-storage-daemon that is Ceph client ${helper} has not finished taking its ` +
        'last size, and could shrink it again. Check that node, and try again. If the volume is mounted nowhere, mount it once.',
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

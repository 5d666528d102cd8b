import type { Call } from '@hawser/sdk';
import { ExpiringLock } from '../cluster/expiring-lock.js';
import { failedWith, ignore } from '../native/ceph-error.js';
import { removeImage, withImage } from '../native/librbd.js';
import { type Pool, change } from '../native/pool.js';
import { CLONE_SNAPSHOT } from '../parameters.js';
import { enlist, listImages, listedName, unlink, unlist } from './directory.js';
import { type ImageId, readImage } from './header.js';
import { hasOnlyLeftovers } from './leftover-snapshots.js';
import { isMirrored } from './mirroring.js';
import { removeDataIfSparse } from './sparse-removal.js';
import { addTombstone } from './tombstones.js';

/** The object that lists a pool's deleted images. */
export const REMOVAL_QUEUE = 'hawser.deleted';
const REMOVAL_LOCK = 'hawser.removal';
const DELETED_PREFIX = 'hawser-deleted.';
const TRASH_STATE = { normal: 0, restoring: 3 };

/** An image is `kept` for its snapshots, its clones or an administrator. It is `busy` while a client is at work on it. */
export type RemovalOutcome = 'removed' | 'kept' | 'busy';

/** The name that a deleted image has until it is removed. */
export function deletedName(id: string): string {
  return `${DELETED_PREFIX}${id}`;
}

/**
 * False if somebody has restored the image by renaming it. One that is half removed, or in Ceph's trash, is not listed,
 * and counts as deleted.
 */
export async function isDeleted(image: ImageId, call: Call): Promise<boolean> {
  return ((await listedName(image.pool, image.id, call)) ?? image.name) === image.name;
}

/** Whether the image is still deleted and no snapshot needs it. A `thorough` check first removes temporary snapshots. */
export async function isRemovable(image: ImageId, thorough: boolean, call: Call): Promise<boolean> {
  if (!(await isDeleted(image, call))) return false;
  if (!(await readImage(image, call))?.snapshots) return true;
  if (thorough) return removeCloneSnapshots(image, call);
  if (await hasOnlyLeftovers(image, call).catch(ignore('ENOENT'))) return true;
  // Mirroring has snapshots of its own, which librbd removes with the image.
  return (await isMirrored(image, call)) && (await snapshotsOf(image, call)).length === 0;
}

/**
 * Two clients that remove one image each see the other as a user of it, and both give up. So only one controller at a
 * time removes a pool's images. Returns `undefined` if another one has the lock.
 */
export async function withRemovalLock<T>(
  pool: Pool,
  call: Call,
  work: () => Promise<T>,
  seconds = 30,
): Promise<T | undefined> {
  const lock = new ExpiringLock(pool, REMOVAL_QUEUE, REMOVAL_LOCK, seconds);
  if (!(await lock.tryAcquire(call))) return undefined;
  return lock.releaseAfter(call, () => lock.renewDuring(call, work));
}

/**
 * When librbd gives up a removal, it puts the image's name back, even if another client has removed the image
 * meanwhile. This can happen to a controller whose removal lock has expired, and to Hawser 0.1.0, which takes no lock.
 */
export async function clearStrayNames(pool: Pool, call: Call): Promise<void> {
  for await (const page of listImages(pool, call, { after: DELETED_PREFIX, pageSize: 64n })) {
    for (const [name, id] of page) {
      if (!name.startsWith(DELETED_PREFIX)) return;
      if (name === deletedName(id)) await clearNameIfGone({ pool, id, name }, call);
    }
  }
}

/** Removes an image that `isRemovable`. The caller holds the removal lock. */
export async function removeDeleted(image: ImageId, call: Call): Promise<RemovalOutcome> {
  const { pool, id, name } = image;
  const found = await readImage(image, call);
  if (found) await removeDataIfSparse(found, () => mayRemoveData(image, call), call);
  try {
    await removeImage(pool, name, found?.size ?? 0, call).catch(ignore('ENOENT', 'ENOTEMPTY', 'ECHILD'));
  } catch (error) {
    if (!failedWith(error, 'EBUSY')) throw error;
    // If a client died while librbd was putting the name back, the trash's entry would say "busy" for ever.
    const reset = change.method(['trash_state_set', id, TRASH_STATE.normal, TRASH_STATE.restoring]);
    await pool.write('rbd_trash', [reset], call).catch(ignore('ENOENT', 'ESTALE'));
    return 'busy';
  }
  return (await clearNameIfGone(image, call)) ? 'removed' : 'kept';
}

/** Like `removeDeleted`, for a discarded draft. Its maker may have written more of it since, and may yet. */
export async function removeDiscarded(image: ImageId, draftName: string, call: Call): Promise<RemovalOutcome> {
  const { pool, id, name } = image;
  await unlink(pool, id, draftName, call);
  // librbd removes only what the directory or the trash lists.
  const inTrash = await pool.read('rbd_trash', [['trash_get', id]], call).catch(ignore('ENOENT'));
  if (!inTrash) await enlist(pool, id, name, call);
  const outcome = await removeDeleted(image, call);
  if (outcome === 'removed') await addTombstone({ pool, id, name: draftName }, call);
  return outcome;
}

/** Removes the name of an image that no longer exists. Returns `false` if the image still does. */
async function clearNameIfGone(image: ImageId, call: Call): Promise<boolean> {
  if (await readImage(image, call)) return false;
  await unlink(image.pool, image.id, image.name, call);
  await unlist(image.pool, image.id, image.name, call);
  return true;
}

/**
 * Removes the snapshots that unfinished clones left, and says whether no others remain. librbd would find that out too,
 * but only under the image's exclusive lock, and a snapshot that was being deleted meanwhile would be refused.
 */
async function removeCloneSnapshots(image: ImageId, call: Call): Promise<boolean> {
  const names = await snapshotsOf(image, call);
  const temporary = names.filter((name) => name.startsWith(CLONE_SNAPSHOT));
  for (const name of temporary) await withImage(image, 'change', call, (open) => open.removeSnapshot(name));
  return temporary.length === names.length;
}

async function snapshotsOf(image: ImageId, call: Call): Promise<string[]> {
  return (await withImage(image, 'read', call, (open) => open.snapshots()).catch(ignore('ENOENT'))) ?? [];
}

/** Data may be removed only while the image is listed as deleted. One in the trash may be waiting to be restored. */
async function mayRemoveData(image: ImageId, call: Call): Promise<boolean> {
  return (
    (await listedName(image.pool, image.id, call)) === image.name && (await readImage(image, call))?.snapshots === 0
  );
}

import type { Call } from '@hawser/sdk';
import { failedWith, ignore } from '../native/ceph-error.js';
import { removeImage, withImage } from '../native/librbd.js';
import { type Pool, change } from '../native/pool.js';
import { CLONE_SNAPSHOT } from '../parameters.js';
import { listImages, listedName, unlink, unlist } from './directory.js';
import { emptyIfThin } from './emptying.js';
import { type ImageId, readImage } from './header.js';
import { inRemovalTurn } from './removal-turn.js';

const RETIRED = 'hawser-deleted.';
const TRASH_STATE = { normal: 0, restoring: 3 };

/** An image is `kept` for its snapshots, its clones or an administrator. It is `busy` while a client is at work on it. */
export type Outcome = 'removed' | 'kept' | 'busy';

/** The name that a deleted image has until it is removed. */
export function retiredName(id: string): string {
  return `${RETIRED}${id}`;
}

/** Somebody who renames the image has taken it back. One that is half removed, or in Ceph's trash, is not listed at all. */
export async function isRetired(image: ImageId, call: Call): Promise<boolean> {
  return ((await listedName(image.pool, image.id, call)) ?? image.name) === image.name;
}

/** Only a `thorough` look asks what kind of snapshots the image has. */
export async function removeRetired(image: ImageId, thorough: boolean, call: Call): Promise<Outcome> {
  if (!(await isRetired(image, call))) return 'kept';
  if ((await readImage(image, call))?.snapshots && !(thorough && (await shedSnapshots(image, call)))) return 'kept';
  return (await inRemovalTurn(image.pool, call, () => remove(image, call))) ?? 'busy';
}

/**
 * When librbd gives up a removal, it puts the image's name back, even if another client has removed the image meanwhile.
 * A controller that has lost its turn can do that, and so can one of Hawser 0.1.0, which takes none.
 */
export async function clearStrayNames(pool: Pool, call: Call): Promise<void> {
  for await (const page of listImages(pool, call, { after: RETIRED, pageSize: 64n })) {
    for (const [name, id] of page) {
      if (!name.startsWith(RETIRED)) return;
      if (name === retiredName(id)) await clearNameIfGone({ pool, id, name }, call);
    }
  }
}

async function remove(image: ImageId, call: Call): Promise<Outcome> {
  const { pool, id, name } = image;
  const found = await readImage(image, call);
  if (found) await emptyIfThin(found, () => mayEmpty(image, call), call);
  try {
    await removeImage(pool, name, call).catch(ignore('ENOENT', 'ENOTEMPTY', 'ECHILD'));
  } catch (error) {
    if (!failedWith(error, 'EBUSY')) throw error;
    // If a client died while librbd was putting the name back, the trash's entry would say "busy" for ever.
    const reset = change.method(['trash_state_set', id, TRASH_STATE.normal, TRASH_STATE.restoring]);
    await pool.write('rbd_trash', [reset], call).catch(ignore('ENOENT', 'ESTALE'));
    return 'busy';
  }
  return (await clearNameIfGone(image, call)) ? 'removed' : 'kept';
}

/** Says whether the image is gone. */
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
async function shedSnapshots(image: ImageId, call: Call): Promise<boolean> {
  const names = (await withImage(image, 'read', call, (open) => open.snapshots()).catch(ignore('ENOENT'))) ?? [];
  const temporary = names.filter((name) => name.startsWith(CLONE_SNAPSHOT));
  for (const name of temporary) await withImage(image, 'change', call, (open) => open.removeSnapshot(name));
  return temporary.length === names.length;
}

/** Only for an image that is listed as deleted. One in the trash may be waiting to be restored. */
async function mayEmpty(image: ImageId, call: Call): Promise<boolean> {
  return (
    (await listedName(image.pool, image.id, call)) === image.name && (await readImage(image, call))?.snapshots === 0
  );
}

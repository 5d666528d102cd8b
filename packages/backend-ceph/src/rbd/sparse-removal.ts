import { type Call, Refused } from '@hawser/sdk';
import { usageOfPools } from '../cluster/maps.js';
import { ignore } from '../native/ceph-error.js';
import { withImage } from '../native/librbd.js';
import { forEachObject } from '../native/listing.js';
import { Pool, change } from '../native/pool.js';
import { slowWork } from '../native/threads.js';
import { LISTED_PER_REQUEST, isDataObject } from './data-objects.js';
import { type Image, headerOf } from './header.js';
import { isMirrored } from './mirroring.js';

/** librbd is quick enough for an image of fewer objects. */
const MANY_OBJECTS = 4096;

const TO_TRASH = 'rbd_move_to_trash_on_remove';
const FEATURE_MIGRATING = 1 << 9;
const OPERATION_CLONE_CHILD = 1 << 1;
const OPERATION_GROUP = 1 << 2;

/**
 * librbd removes an image by trying every object that it could have, which takes days for 500 TiB. If listing the pool
 * is cheaper, this removes the objects that exist and sets the size to zero, so that librbd has only the metadata to
 * remove. `isStillDeleted` is checked again during the work, since an administrator may restore the image by renaming
 * it.
 */
export async function removeDataIfSparse(
  image: Image,
  isStillDeleted: () => Promise<boolean>,
  call: Call,
): Promise<void> {
  const { pool, size, order, dataPool = pool.id } = image;
  const possible = size / 2 ** order;
  if (possible < MANY_OBJECTS || !(await isStillDeleted())) return;
  if ((await keepsTrash(pool, call)) || (await isMirrored(image, call))) return;
  const present = (await usageOfPools(pool.connection, call)).get(dataPool)?.objects ?? 0;
  const data = await Pool.open(pool.connection, dataPool, pool.namespace, call);
  if (!data || present > possible * LISTED_PER_REQUEST) return;
  if ((await withImage(image, 'read', call, (open) => open.watchers())).length > 0) return;

  const prefix = (await pool.read(headerOf(image), [['get_object_prefix']], call))(0).string();
  // librbd refuses to remove an image that is migrating or in a group, so its data must stay.
  const isKept = image.features & FEATURE_MIGRATING || (await operationsOf(image, call)) & ~OPERATION_CLONE_CHILD;
  if (isKept || !prefix.endsWith(`.${image.id}`)) return;
  const confirm = async (): Promise<void> => {
    if (!(await isStillDeleted()))
      throw new Refused(`${pool.path(image.name)} was restored or got a snapshot while its space was being freed.`);
  };
  const remove = (name: string): Promise<void> =>
    slowWork.run(call.signal, () => data.write(name, [change.remove], call).catch(ignore('ENOENT')));
  let listed = 0;
  await forEachObject(data, call, async (names) => {
    const own = names.filter((name) => isDataObject(name, prefix));
    if (own.length > 0) await confirm();
    await Promise.all(own.map(remove));
    // An estimate: the pool's count of objects is a few seconds old, and covers all of its namespaces.
    listed += names.length;
    if (listed < present) call.progress?.(Math.round((size * listed) / present), size);
  });
  await confirm();
  await pool.write(headerOf(image), [change.mustExist, change.method(['set_size', 0n])], call);
}

/** The operation features that are set on an image, such as that it has clones. */
async function operationsOf(image: Image, call: Call): Promise<number> {
  return (await image.pool.read(headerOf(image), [['op_features_get']], call))(0).number();
}

export async function isMigratingOrGrouped(image: Image, call: Call): Promise<boolean> {
  return (image.features & FEATURE_MIGRATING) !== 0 || ((await operationsOf(image, call)) & OPERATION_GROUP) !== 0;
}

/** An administrator can have librbd keep removed images in the trash, for the client or for the pool. */
async function keepsTrash(pool: Pool, call: Call): Promise<boolean> {
  const forPool = await pool.read('rbd_info', [['metadata_get', `conf_${TO_TRASH}`]], call).catch(ignore('ENOENT'));
  return (forPool?.(0).string() ?? pool.connection.setting(TO_TRASH)) !== 'false';
}

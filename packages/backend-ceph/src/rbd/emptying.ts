import { type Call, Refused } from '@hawser/sdk';
import { usageOfPools } from '../cluster/maps.js';
import { ignore } from '../native/ceph-error.js';
import { withImage } from '../native/librbd.js';
import { forEachObject } from '../native/listing.js';
import { Pool, change } from '../native/pool.js';
import { slowWork } from '../native/threads.js';
import { type Image, headerOf } from './header.js';
import { isMirrored } from './mirroring.js';

/** librbd is quick enough for an image of fewer objects. */
const MANY_OBJECTS = 4096;
/** Listing an object costs less than this part of asking an OSD to remove one. */
const LISTED_PER_REMOVAL = 10;
const TO_TRASH = 'rbd_move_to_trash_on_remove';
const FEATURE_MIGRATING = 1 << 9;
const OPERATION_CLONE_CHILD = 1 << 1;

/**
 * librbd removes an image by trying every object that it could have, which for 500 TiB takes days. Where listing the
 * pool is cheaper, this removes the objects that do exist and sets the size to zero, which leaves librbd the metadata.
 * `isUnwanted` is asked again as the work goes on, since an administrator may take the image back.
 */
export async function emptyIfThin(image: Image, isUnwanted: () => Promise<boolean>, call: Call): Promise<void> {
  const { pool, size, order, dataPool = pool.id } = image;
  const possible = size / 2 ** order;
  if (possible < MANY_OBJECTS || !(await isUnwanted())) return;
  if ((await keepsTrash(pool, call)) || (await isMirrored(image, call))) return;
  const present = (await usageOfPools(pool.connection, call)).get(dataPool)?.objects ?? 0;
  const data = await Pool.open(pool.connection, dataPool, pool.namespace, call);
  if (!data || present > possible * LISTED_PER_REMOVAL) return;
  if ((await withImage(image, 'read', call, (open) => open.watchers())).length > 0) return;

  const answer = await pool.read(headerOf(image), [['get_object_prefix'], ['op_features_get']], call);
  const stem = answer(0).string();
  // librbd would refuse to remove an image that is migrating or in a group, and must find it whole.
  const entangled = image.features & FEATURE_MIGRATING || answer(1).number() & ~OPERATION_CLONE_CHILD;
  if (entangled || !stem.endsWith(`.${image.id}`)) return;
  const confirm = async (): Promise<void> => {
    if (!(await isUnwanted())) throw new Refused(`${pool.path(image.name)} was taken back while it was being freed.`);
  };
  const remove = (name: string): Promise<void> =>
    slowWork.run(call.signal, () => data.write(name, [change.remove], call).catch(ignore('ENOENT')));
  let listed = 0;
  await forEachObject(data, call, async (names) => {
    const own = names.filter((name) => isDataObject(name, stem));
    if (own.length > 0) await confirm();
    await Promise.all(own.map(remove));
    // An estimate: the pool's count of objects is a few seconds old, and covers all of its namespaces.
    listed += names.length;
    if (listed < present) call.progress?.(Math.round((size * listed) / present), size);
  });
  await confirm();
  await pool.write(headerOf(image), [change.mustExist, change.method(['set_size', 0n])], call);
}

/** Nothing may follow the object's number: with a data pool, a stem is `rbd_data.POOL.ID`, and an id can look like a pool. */
function isDataObject(name: string, stem: string): boolean {
  return name.startsWith(`${stem}.`) && /^[\da-f]{16}$/.test(name.slice(stem.length + 1));
}

/** An administrator can have librbd keep removed images in the trash, for the client or for the pool. */
async function keepsTrash(pool: Pool, call: Call): Promise<boolean> {
  const forPool = await pool.read('rbd_info', [['metadata_get', `conf_${TO_TRASH}`]], call).catch(ignore('ENOENT'));
  return (forPool?.(0).string() ?? pool.connection.setting(TO_TRASH)) !== 'false';
}

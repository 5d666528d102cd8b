import { type Call, Unavailable } from '@hawser/sdk';
import { usageOfPools } from '../cluster/maps.js';
import { ignore } from '../native/ceph-error.js';
import { forEachObject } from '../native/listing.js';
import { Pool } from '../native/pool.js';
import { type Image, headerOf } from './header.js';

/** Listing this many objects costs less than asking an OSD about one. */
export const LISTED_PER_REQUEST = 10;
const ASKED_AT_ONCE = 32;

/**
 * Nothing may follow the object number: with a data pool the prefix is `rbd_data.POOL.ID`, and another image's id can
 * look like a pool id.
 */
export function isDataObject(name: string, prefix: string): boolean {
  return name.startsWith(`${prefix}.`) && /^[\da-f]{16}$/.test(name.slice(prefix.length + 1));
}

/** Whether any of the image's own data objects exists. It asks the OSDs, since an object map can be wrong. */
export async function hasData(image: Image, call: Call): Promise<boolean> {
  const { pool, size, order, dataPool = pool.id } = image;
  const data = await Pool.open(pool.connection, dataPool, pool.namespace, call);
  if (!data) throw new Unavailable(`The data pool of ${pool.path(image.name)} is missing. Check \`rbd info\`.`);
  const prefix = (await pool.read(headerOf(image), [['get_object_prefix']], call))(0).string();
  const striping = await pool.read(headerOf(image), [['get_stripe_unit_count']], call).catch(ignore('ENOEXEC'));
  const stripes = striping?.(0).skip(8).number() ?? 1;
  const possible = Math.ceil(size / 2 ** order / stripes) * stripes;

  const present = (await usageOfPools(pool.connection, call)).get(dataPool)?.objects ?? Infinity;
  if (present <= possible * LISTED_PER_REQUEST) {
    let found = false;
    await forEachObject(data, call, (names) => {
      found ||= names.some((name) => isDataObject(name, prefix));
      return Promise.resolve();
    });
    return found;
  }
  for (let first = 0; first < possible; first += ASKED_AT_ONCE) {
    const numbers = Array.from({ length: Math.min(ASKED_AT_ONCE, possible - first) }, (_, index) => first + index);
    const asking = numbers.map((number) => data.has(`${prefix}.${number.toString(16).padStart(16, '0')}`, call));
    if ((await Promise.all(asking)).includes(true)) return true;
  }
  return false;
}

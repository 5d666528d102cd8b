import { randomBytes } from 'node:crypto';
import type { Call, Volume } from '@hawser/sdk';
import { C } from '../native/bindings.js';
import { failedWith, ignore } from '../native/ceph-error.js';
import type { Blueprint } from './blueprint.js';
import { enlist, idOf, link, unlink } from './directory.js';
import { createHeader, readImage, volumeOf } from './header.js';

// Most images are no more than a name, an entry in the directory and a header. These are the three writes that librbd
// makes for one, in an order that lets the last of them bring the mark along: until then the image does not exist, and
// there is no draft to rename. That takes half the work of `makeImage`.

/** The features that need no objects of their own. */
const HEADER_ONLY = C.RBD_FEATURE_LAYERING | C.RBD_FEATURE_EXCLUSIVE_LOCK | C.RBD_FEATURE_DEEP_FLATTEN;

/** librbd's ids are hexadecimal, so this tells an unfinished image of Hawser's from somebody else's. */
const ID_PREFIX = 'h';

/** Where a pool keeps its own defaults for new images. */
const POOL_DEFAULTS = 'conf_rbd_default_';

export function isPlainId(id: string): boolean {
  return id.startsWith(ID_PREFIX);
}

/** Makes an empty image. Returns `undefined` if the name is taken, or if the image needs more than this can do. */
export async function makePlainImage(blueprint: Blueprint, call: Call): Promise<Volume | undefined> {
  const { pool, name, ref, size, layout } = blueprint;
  const id = (await isPlain(blueprint, call)) ? await claim(blueprint, call) : undefined;
  if (id === undefined) return undefined;
  try {
    await enlist(pool, id, name, call);
  } catch (error) {
    if (!failedWith(error, 'EEXIST')) throw error;
    await unlink(pool, id, name, call);
    return undefined;
  }
  const order = layout.order ?? Number(pool.connection.setting('rbd_default_order'));
  const mark = blueprint.markOf({ pool, id, name }, 0);
  const image = { pool, id, name, size, order, features: layout.features, mark };
  // Of two controllers that finish the same claim, one makes the header, and the other finds the image.
  return createHeader(image, call).then(() => volumeOf(ref, image), ignore('EEXIST'));
}

/** Whether the class, the client's settings and the pool's all leave the layout at that, and no draft has been begun. */
async function isPlain({ pool, draft, layout }: Blueprint, call: Call): Promise<boolean> {
  const isSet = (setting: string): boolean => !['', '0'].includes(pool.connection.setting(`rbd_default_${setting}`));
  if (pool.namespace !== '' || layout.features & ~HEADER_ONLY || (layout.dataPool ?? layout.stripeUnit)) return false;
  if (['data_pool', 'stripe_unit', 'stripe_count'].some(isSet)) return false;
  const [info, begun] = await Promise.all([
    // librbd makes this object once it has found the pool fit for images.
    pool.read('rbd_info', [['metadata_list', POOL_DEFAULTS, 1n]], call).catch(ignore('ENOENT', 'EOPNOTSUPP')),
    idOf(pool, draft, call),
  ]);
  const [next = ''] = info?.(0).map().keys() ?? [];
  return info !== undefined && !next.startsWith(POOL_DEFAULTS) && begun === undefined;
}

/** Returns the id that the name now leads to: a new one, or that of an attempt which was cut short. */
async function claim({ pool, name }: Blueprint, call: Call): Promise<string | undefined> {
  const fresh = ID_PREFIX + randomBytes(7).toString('hex').slice(1);
  try {
    await link(pool, fresh, name, call, { ifFull: false });
    return fresh;
  } catch (error) {
    if (!failedWith(error, 'EEXIST')) throw error;
  }
  const id = await idOf(pool, name, call);
  if (id === undefined || !isPlainId(id) || (await readImage({ pool, id, name }, call))) return undefined;
  // A header also goes missing when its image is deleted, but then the name has gone before it.
  return (await idOf(pool, name, call)) === id ? id : undefined;
}

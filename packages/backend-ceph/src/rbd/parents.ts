import type { Call } from '@hawser/sdk';
import { Pool } from '../native/pool.js';
import { type ImageId, headerOf } from './header.js';

/** Counts an image's parents, including those in the trash. Hawser's own images have this in their metadata. */
export async function depthOf({ pool, id }: Pick<ImageId, 'pool' | 'id'>, call: Call): Promise<number> {
  const parent = (await pool.read(headerOf({ id }), [['parent_get']], call))(0).skip(6);
  const [poolId, namespace, parentId] = [parent.number(), parent.string(), parent.string()];
  if (poolId < 0) return 0;
  const parentPool = await Pool.open(pool.connection, poolId, namespace, call);
  return 1 + (parentPool ? await depthOf({ pool: parentPool, id: parentId }, call) : 0);
}

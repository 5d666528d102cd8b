import type { Attributes, Call } from '@hawser/sdk';
import { C } from '../native/bindings.js';
import { ignore } from '../native/ceph-error.js';
import { Pool } from '../native/pool.js';
import { featureNames } from '../parameters.js';
import { type Image, headerOf, storedAttributes } from './header.js';

/** Ceph's default, 4 MiB. */
const USUAL_ORDER = 22;

/** The parameters of an image like this one, which may be a deleted one or ceph-csi's. */
export async function parametersOfImage(image: Image, call: Call): Promise<Attributes> {
  const { pool, order, features, dataPool } = image;
  const data = dataPool === undefined ? undefined : await Pool.open(pool.connection, dataPool, pool.namespace, call);
  const striping = await pool.read(headerOf(image), [['get_stripe_unit_count']], call).catch(ignore('ENOEXEC'));
  return {
    ...storedAttributes(image),
    clusterID: pool.connection.login.cluster,
    pool: pool.name,
    ...(data && { dataPool: data.name }),
    // With a journal, a pool that is mirrored whole would send each temporary restore to its peer.
    imageFeatures: featureNames(features & ~C.RBD_FEATURE_JOURNALING).join(','),
    ...(order !== USUAL_ORDER && { objectSize: String(2 ** order) }),
    ...(striping && { stripeUnit: String(striping(0).number()), stripeCount: String(striping(0).skip(8).number()) }),
  };
}

import type { Call } from '@hawser/sdk';
import { ignore } from '../native/ceph-error.js';
import { Pool } from '../native/pool.js';
import { type ImageId, headerOf } from './header.js';

/** What `rbd config image set`, or else `rbd config pool set`, has given a setting. Both beat a client's own value. */
export async function overrideOf(image: ImageId, setting: string, call: Call): Promise<string | undefined> {
  const key = `conf_${setting}`;
  const list = ['metadata_list', key.slice(0, -1), 16n] as const;
  const own = (await image.pool.read(headerOf(image), [list], call))(0).map();
  if (own.has(key)) return own.get(key);
  // librbd looks outside the namespace, and carries on if its user may not.
  const pool = await Pool.open(image.pool.connection, image.pool.id, '', call);
  const answer = await pool?.read('rbd_info', [list], call).catch(ignore('ENOENT', 'EPERM', 'EACCES'));
  return answer?.(0).map().get(key);
}

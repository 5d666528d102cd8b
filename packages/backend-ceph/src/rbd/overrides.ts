import type { Call } from '@hawser/sdk';
import { ignore } from '../native/ceph-error.js';
import { Pool } from '../native/pool.js';
import { type ImageId, headerOf } from './header.js';

/** What `rbd config pool set` and `rbd config image set` have given a setting. Each beats those before it, and a client's own. */
export async function overridesOf(image: ImageId, setting: string, call: Call): Promise<string[]> {
  const key = `conf_${setting}`;
  const list = ['metadata_list', key.slice(0, -1), 16n] as const;
  // librbd looks outside the namespace, and carries on if its user may not.
  const pool = await Pool.open(image.pool.connection, image.pool.id, '', call);
  const answers = await Promise.all([
    pool?.read('rbd_info', [list], call).catch(ignore('ENOENT', 'EPERM', 'EACCES')),
    image.pool.read(headerOf(image), [list], call),
  ]);
  return answers.flatMap((answer) => answer?.(0).map().get(key) ?? []);
}

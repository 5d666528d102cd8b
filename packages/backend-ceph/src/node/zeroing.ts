import type { Call } from '@hawser/sdk';
import { ignore } from '../native/ceph-error.js';
import { withImage } from '../native/librbd.js';
import { Pool } from '../native/pool.js';
import { type ImageId, headerOf } from '../rbd/header.js';

// A loop device zeroes a range by punching a hole, which QEMU 7 turns into a discard. By default librbd acknowledges
// the unaligned parts of a discard without doing them. With this setting off it does them all, whatever the
// granularity. In order of precedence, the setting comes from the image's metadata, the pool's, the helper's ceph.conf,
// and the monitors.

export const EXACT_DISCARDS = { rbd_skip_partial_discard: 'false' } as const;

const KEY = 'conf_rbd_skip_partial_discard';

/** Whether the image or its pool overrides `EXACT_DISCARDS`. */
export async function skipsDiscards(image: ImageId, call: Call): Promise<boolean> {
  const { connection, id } = image.pool;
  const own = (await image.pool.read(headerOf(image), [['metadata_list', 'conf_rbd_skip', 16n]], call))(0).map();
  if (own.has(KEY)) return own.get(KEY) !== 'false';
  // librbd looks outside the namespace, and carries on if its user may not.
  const pool = await Pool.open(connection, id, '', call);
  const answer = await pool
    ?.read('rbd_info', [['metadata_list', 'conf_rbd_skip', 16n]], call)
    .catch(ignore('ENOENT', 'EPERM', 'EACCES'));
  return (answer?.(0).map().get(KEY) ?? 'false') !== 'false';
}

/** Sets it on the image. Clients that have the image open follow at once. */
export function makeDiscardsExact(image: ImageId, call: Call): Promise<void> {
  return withImage(image, 'change', call, (open) => open.setMetadata(KEY, 'false'));
}

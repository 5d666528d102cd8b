import type { Call } from '@hawser/sdk';
import { withImage } from '../native/librbd.js';
import type { ImageId } from '../rbd/header.js';
import { overridesOf } from '../rbd/overrides.js';

// A loop device zeroes a range by punching a hole, which QEMU 7 turns into a discard. By default librbd acknowledges
// the unaligned parts of a discard without doing them. With this setting off it does them all, whatever the
// granularity. In order of precedence, the setting comes from the image's metadata, the pool's, the helper's ceph.conf,
// and the monitors.

const SETTING = 'rbd_skip_partial_discard';

export const EXACT_DISCARDS = { [SETTING]: 'false' } as const;

/** Whether the image or its pool overrides `EXACT_DISCARDS`. */
export async function skipsDiscards(image: ImageId, call: Call): Promise<boolean> {
  return ((await overridesOf(image, SETTING, call)).at(-1) ?? 'false') !== 'false';
}

/** Sets it on the image. Clients that have the image open follow at once. */
export function makeDiscardsExact(image: ImageId, call: Call): Promise<void> {
  return withImage(image, 'change', call, (open) => open.setMetadata(`conf_${SETTING}`, 'false'));
}

import type { Call } from '@hawser/sdk';
import { withImage } from '../native/librbd.js';
import type { ImageId } from '../rbd/header.js';
import { overridesOf } from '../rbd/overrides.js';

/**
 * The settings of librbd without which QEMU loses data. In order of precedence, a setting comes from the image's
 * metadata, the pool's, the helper's ceph.conf, and the monitors.
 */
export const SAFE_SETTINGS = {
  // A loop device zeroes a range by punching a hole, which QEMU 7 turns into a discard. By default librbd acknowledges
  // the unaligned parts of a discard without doing them. With this off it does them all, whatever the granularity.
  rbd_skip_partial_discard: 'false',
  // Until 10.2.2, QEMU reads the next request into the buffer of a write that is under way. So librbd must copy it, as
  // it does by default.
  rbd_disable_zero_copy_writes: 'true',
} as const;

/** Sets on the image those of `SAFE_SETTINGS` that it or its pool overrides. */
export async function undoUnsafeOverrides(image: ImageId, call: Call): Promise<void> {
  for (const [setting, value] of Object.entries(SAFE_SETTINGS)) {
    if (((await overridesOf(image, setting, call)).at(-1) ?? value) === value) continue;
    call.log.warn(`Setting ${setting} to ${value} for an image, or QEMU would leave wrong data in it.`, {
      image: image.pool.path(image.name),
    });
    await setOnImage(image, setting, value, call);
  }
}

/** For a helper that was started without that setting. */
export function makeDiscardsExact(image: ImageId, call: Call): Promise<void> {
  return setOnImage(image, 'rbd_skip_partial_discard', SAFE_SETTINGS.rbd_skip_partial_discard, call);
}

/** Clients that have the image open follow at once. */
function setOnImage(image: ImageId, setting: string, value: string, call: Call): Promise<void> {
  return withImage(image, 'change', call, (open) => open.setMetadata(`conf_${setting}`, value));
}

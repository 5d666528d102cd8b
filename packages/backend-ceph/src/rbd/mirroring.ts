import { type Call, Refused } from '@hawser/sdk';
import { ignore } from '../native/ceph-error.js';
import { withImage } from '../native/librbd.js';
import type { ImageId } from './header.js';

/** Takes one round trip. Opening the image would take eight. */
export async function isMirrored({ pool, id }: ImageId, call: Call): Promise<boolean> {
  return (await pool.read('rbd_mirroring', [['mirror_image_get', id]], call).catch(ignore('ENOENT'))) !== undefined;
}

/** A replica has its primary's labels, and may be the last copy of the data. */
export async function refuseReplica(image: ImageId, call: Call): Promise<void> {
  if (!(await isMirrored(image, call)) || (await withImage(image, 'read', call, (open) => open.isPrimary()))) return;
  const path = image.pool.path(image.name);
  throw new Refused(
    `Image ${path} is a mirror that is not primary, so it was not deleted. It goes when its primary is deleted. ` +
      `To delete it here, run \`rbd mirror image promote ${path}\` first.`,
  );
}

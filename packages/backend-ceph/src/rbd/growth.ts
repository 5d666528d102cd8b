import { type Call, NotFound } from '@hawser/sdk';
import { failedWith } from '../native/ceph-error.js';
import { withImage } from '../native/librbd.js';
import { type ImageId, readImage } from './header.js';
import { withSizeLock } from './size-lock.js';

/** Grows the image to at least `size`, and returns its size. */
export async function growImage(image: ImageId, size: number, call: Call): Promise<number> {
  const gone = (cause?: unknown): NotFound =>
    new NotFound(`Image ${image.pool.path(image.name)} was deleted while it was being grown.`, { cause });
  const currentSize = async (): Promise<number> => {
    const found = await readImage(image, call);
    if (!found) throw gone();
    return found.size;
  };
  // Taking a lock creates a missing object. An open image cannot be removed, so its header is not recreated that way.
  return withImage(image, 'change', call, (open) =>
    withSizeLock(image, call, async () => {
      const before = await currentSize();
      if (before >= size) return before;
      await open.grow(size);
      return size;
    }),
  ).catch((error: unknown) => {
    throw failedWith(error, 'ENOENT') ? gone(error) : error;
  });
}

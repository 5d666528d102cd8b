// librbd moves a snapshot to the image's trash before it removes it. If the monitors do not answer in between, it stays
// there with no name and no clone, and keeps its space.
import type { Call } from '@hawser/sdk';
import { withImage } from '../native/librbd.js';
import { type ImageId, headerOf } from './header.js';

const TRASH_NAMESPACE = 2;

/** If so, librbd removes them with the image. */
export async function hasOnlyLeftovers(image: ImageId, call: Call): Promise<boolean> {
  for (const id of await snapshotIds(image, call)) if (!(await isLeftover(image, id, call))) return false;
  return true;
}

/** Ceph lets no clone begin on a snapshot in the trash, so none can come to need one meanwhile. */
export async function removeLeftovers(image: ImageId, call: Call): Promise<void> {
  for (const id of await snapshotIds(image, call)) {
    if (await isLeftover(image, id, call))
      await withImage(image, 'change', call, (open) => open.removeSnapshotById(id));
  }
}

async function snapshotIds(image: ImageId, call: Call): Promise<number[]> {
  const ids = (await image.pool.read(headerOf(image), [['get_snapcontext']], call))(0).skip(8);
  return Array.from({ length: ids.count() }, () => ids.number());
}

async function isLeftover(image: ImageId, id: number, call: Call): Promise<boolean> {
  const info = (await image.pool.read(headerOf(image), [['snapshot_get', BigInt(id)]], call))(0);
  // A header and the id; the namespace's versions, length and type; the name, size and time; the count of clones.
  const length = info.skip(6 + 8 + 2).count();
  if (info.count() !== TRASH_NAMESPACE) return false;
  info.skip(length - 4).string();
  return info.skip(8 + 8).count() === 0;
}

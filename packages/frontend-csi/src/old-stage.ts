import { existsSync } from 'node:fs';
import { realpath, rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { Mounter } from '@hawser/sdk';

/** Where ceph-csi notes the image that it has mapped. It mounts that beside the note, under the volume's handle. */
const STASH = 'image-meta.json';

/**
 * Removes what an old plugin left in a staging folder when its node restarted. kubelet counts a volume as in use, and so keeps
 * it from every other node, until it can remove that folder.
 */
export async function clearOldStage(mounter: Mounter, stagingPath: string, handle: string): Promise<void> {
  if (handle.includes('/') || handle.startsWith('.') || !existsSync(stagingPath)) return;
  const folder = await realpath(stagingPath);
  const [mountPoint, table] = [join(folder, handle), mounter.table()];
  // The files would be a volume's, or the old plugin would still need them.
  if (table.at(folder) || table.at(mountPoint)) return;
  if (existsSync(mountPoint)) await mounter.removeMountPoint(mountPoint);
  await rm(join(folder, STASH), { force: true });
}

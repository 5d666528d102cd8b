import { existsSync } from 'node:fs';
import { dirname } from 'node:path';
import { AlreadyExists, Refused } from '../../errors.js';
import { isWithin } from '../../host/folders.js';
import type { NodeCore } from './node-core.js';

// Where a volume may not be mounted.

export function refuseOtherVolume({ journal }: NodeCore, path: string, key: string): void {
  const other = journal.at(path);
  if (other && other.key !== key) throw new AlreadyExists(`${path} is taken by volume ${other.holder.handle}.`);
}

/** A new mount must hide neither another mount nor Hawser's own files. */
export function refuseCovering({ mounter, ownFolders, stagingDir }: NodeCore, path: string): void {
  const folder = ownFolders.find((own) => isWithin(own, path) || (isWithin(path, own) && dirname(path) !== stagingDir));
  if (folder !== undefined) {
    throw new Refused(`A mount at ${path} would hide files that Hawser keeps in ${folder}. Choose another path.`);
  }
  const below = mounter
    .table()
    .all(path)
    .find((mount) => isWithin(mount.path, path));
  if (below) throw foreignMount(below.path);
}

/** A mount that its caller cannot see leaves the pod writing to the node's own disk. */
export function refuseUnshared({ mounter }: NodeCore, path: string): void {
  const parent = dirname(path);
  const exists = existsSync(parent);
  if (exists && mounter.table().containing(parent)?.shared) return;
  throw new Refused(
    `Nothing was mounted at ${path}, because the caller would not see it: ${parent} ` +
      `${exists ? 'is not on a shared mount' : 'does not exist'} where Hawser runs. Give Hawser the caller's real ` +
      'folder, not a symbolic link to it, at the same path and with bidirectional mount propagation.',
  );
}

export function foreignMount(path: string): Refused {
  return new Refused(`Something that Hawser did not put there is mounted at ${path}, and was left alone. Unmount it.`);
}

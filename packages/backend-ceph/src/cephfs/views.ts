import { randomBytes } from 'node:crypto';
import { posix } from 'node:path';
import type { Call, VolumeSpec } from '@hawser/sdk';
import { newRef } from '../address.js';
import { type Parameters, attributesOf } from '../parameters.js';
import type { FilesystemContext } from './filesystems.js';
import { SubvolumeCommands, type SubvolumeLocation } from './subvolume-commands.js';
import { volumeRecords } from './volume-records.js';

// A view is a read-only volume that shows a snapshot where it is. A transfer reads one, because the manager's copies lose
// hard links, extended attributes, ACLs and special files. Its record names a subvolume that is never made, so that no
// deletion can reach the snapshot's.

const SNAPSHOTS = '/.snap/';

/** Returns `undefined` if the subvolume is deleted, and `knownPath` does not say where its files were. */
export async function snapshotPath(
  context: FilesystemContext,
  { place, path: knownPath }: { readonly place: SubvolumeLocation; readonly path?: string },
  snapshot: string,
  call: Call,
): Promise<string | undefined> {
  const { path = knownPath, features } = await new SubvolumeCommands(context, place).layout(call);
  if (path === undefined) return undefined;
  // A subvolume that can outlast its files has its snapshots one folder above them.
  return features.includes('snapshot-retention')
    ? `${posix.dirname(path)}${SNAPSHOTS}${snapshot}/${posix.basename(path)}`
    : `${path}${SNAPSHOTS}${snapshot}`;
}

/** Does nothing if a volume has that name. */
export async function addView(
  context: FilesystemContext,
  spec: VolumeSpec<Parameters>,
  path: string,
  call: Call,
): Promise<void> {
  const { cluster, filesystem } = context;
  const { name, size, parameters } = spec;
  const ref = newRef({ type: 'subvolume', cluster: cluster.id, filesystem: filesystem.id, name });
  const place = { group: cluster.subvolumeGroup, subvolume: `${name}-${randomBytes(4).toString('hex')}` };
  const labels = spec.labels(viewId(context, place));
  const view = { ref, place, path, size, labels, attributes: attributesOf(parameters) };
  await (await volumeRecords(context, call)).addIfMissing(name, { ...view, state: 'ready' }, call);
}

/** Not by its path, since a snapshot may have several views. */
export function viewId({ connection, filesystem }: FilesystemContext, { subvolume }: SubvolumeLocation): string {
  return `${connection.fsid}/view${filesystem.id}/${subvolume}`;
}

/** A client mounts a live folder, and finds the snapshot below that. `below` is absent unless the path is a view's. */
export function splitAtSnapshot(path: string): { root: string; below?: string } {
  const at = path.indexOf(SNAPSHOTS);
  return at < 0 ? { root: path } : { root: path.slice(0, at), below: path.slice(at) };
}

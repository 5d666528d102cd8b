import { isAbsolute, resolve } from 'node:path';
import { InvalidArgument, NotFound } from '../../errors.js';
import type { NodeCore } from './node-core.js';
import type { AttachmentRecord, MountPoint } from './record.js';

/** The record of the volume that a request names by its handle, its path or both. */
export async function findRecord(
  node: NodeCore,
  handle: string | undefined,
  path: string | undefined,
): Promise<AttachmentRecord> {
  const { journal } = node;
  const isMeant = (record: AttachmentRecord): boolean =>
    [...record.stages, ...record.targets].some((place) => place.handle === handle);
  let record: AttachmentRecord | undefined;
  if (path === undefined) record = journal.all().find(isMeant);
  else if (isAbsolute(path)) {
    const canonical = await canonicalPath(node, path);
    record = journal.at(canonical) ?? journal.all().find((one) => isMeant(one) && isBoundAt(node, one, canonical));
  }
  if (!record || (handle !== undefined && !isMeant(record)))
    throw new NotFound(`Volume ${handle ?? ''} is not mounted ${path === undefined ? 'on this node' : `at ${path}`}.`);
  return record;
}

/** kubelet binds a raw volume to a path of its own making, and asks for its stats there. */
function isBoundAt(node: NodeCore, { targets }: AttachmentRecord, path: string): boolean {
  const table = node.mounter.table();
  const mount = table.at(path);
  const bound = targets.flatMap((target) => table.stackAt(target.path));
  return bound.some(({ device, root }) => device === mount?.device && root === mount.root);
}

export async function canonicalPath(node: NodeCore, path: string): Promise<string> {
  if (!isAbsolute(path) || resolve(path) === '/' || path.includes('\0')) {
    throw new InvalidArgument(`"${path}" cannot be a mount point. Give an absolute path.`);
  }
  return node.mounter.canonical(resolve(path));
}

export function findAt<T extends MountPoint>(
  places: readonly T[] | undefined,
  path: string,
  handle?: string,
): T | undefined {
  return places?.find((place) => place.path === path && place.handle === (handle ?? place.handle));
}

import { isAbsolute, resolve } from 'node:path';
import { InvalidArgument, NotFound } from '../../errors.js';
import type { NodeCore } from './node-core.js';
import type { Note, Place } from './record.js';

/** The note of the volume that a request names by its handle, its path or both. */
export async function noteOf(node: NodeCore, handle: string | undefined, path: string | undefined): Promise<Note> {
  const { journal } = node;
  const isMeant = (note: Note): boolean => [...note.stages, ...note.targets].some((place) => place.handle === handle);
  let note: Note | undefined;
  if (path === undefined) note = journal.all().find(isMeant);
  else if (isAbsolute(path)) {
    const canonical = await canonicalPath(node, path);
    note = journal.at(canonical) ?? journal.all().find((one) => isMeant(one) && isBoundAt(node, one, canonical));
  }
  if (!note || (handle !== undefined && !isMeant(note)))
    throw new NotFound(`Volume ${handle ?? ''} is not mounted ${path === undefined ? 'on this node' : `at ${path}`}.`);
  return note;
}

/** kubelet binds a raw volume to a path of its own making, and asks for its stats there. */
function isBoundAt(node: NodeCore, { targets }: Note, path: string): boolean {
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

export function placeIn<T extends Place>(
  places: readonly T[] | undefined,
  path: string,
  handle?: string,
): T | undefined {
  return places?.find((place) => place.path === path && place.handle === (handle ?? place.handle));
}

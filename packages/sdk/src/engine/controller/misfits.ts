import { formatSize } from '../../backend/size.js';
import { AlreadyExists, HawserError, NoSpace, OutOfRange } from '../../errors.js';
import type { CreateVolumeRequest } from '../api.js';
import type { Core } from '../core.js';
import { headerOf } from '../encryption/encryption.js';
import type { Operation } from '../operations/operation.js';
import type { OwnedVolume } from '../volumes/catalog.js';
import { MIB, inRange, limitOf } from '../volumes/sizing.js';
import { NODE_KEY, reaches } from '../volumes/topology.js';
import { deleteVolume } from './deletion.js';

// A back end may make a volume larger than the request's limit, or somewhere that the request rules out.

/** If so, the volume gets the label `attempt`, which tells one that this very call made from one that may be in use. */
export function mayMisfit({ backend }: Core, { size = {}, requisite = [] }: CreateVolumeRequest): boolean {
  const isZoned = requisite.some((place) => Object.keys(place).some((key) => key !== NODE_KEY));
  return limitOf(size) < Infinity || (backend.scope === 'cluster' && isZoned);
}

/** Throws unless the volume is what was asked for. One that `isNew` is deleted first, since nobody would learn its handle. */
export async function refuseMisfit(
  core: Core,
  { name, size = {}, requisite = [] }: CreateVolumeRequest,
  { handle, volume, metadata }: OwnedVolume,
  isNew: boolean,
  operation: Operation,
): Promise<void> {
  const usable = volume.size - headerOf(metadata.encryption);
  const fitsSize = inRange(usable, size);
  const fitsPlace =
    core.backend.scope === 'node' ||
    requisite.length === 0 ||
    requisite.some((place) => reaches(volume.topology, place));
  if (fitsSize && fitsPlace) return;
  if (volume.size < MIB)
    throw new HawserError(
      'Internal',
      `The back end gave ${volume.size} as the "size" of ${volume.ref}. It must be in bytes.`,
    );
  const where = Object.entries(volume.topology ?? {})
    .map((entry) => entry.join('='))
    .join(', ');
  const how = fitsSize ? `in ${where}` : `with a size of ${formatSize(usable)}`;
  if (!isNew) throw new AlreadyExists(`Volume ${name} exists ${how}. Choose another name.`);
  await deleteVolume(core, { handle }, operation);
  const problem = `The back end can make volume ${name} only ${how}, which the request rules out.`;
  throw fitsSize
    ? new NoSpace(`${problem} Allow that place, or use another class.`)
    : new OutOfRange(`${problem} Allow that size.`);
}

import { digest } from '../../util/digest.js';
import { InvalidArgument } from '../../errors.js';

const MAX_NAME_BYTES = 256;

/** Fits `pvc-UID` exactly. The two prefixes are kept for hashed names, so that no plain name can equal one. */
const PLAIN = /^(?!snap|hw-)[a-z][a-z0-9-]{0,39}$/;

/** The name in the storage system: the request's own where that is plain, and otherwise its start and a hash. */
export function volumeName(requested: string): string {
  checkName(requested);
  if (PLAIN.test(requested)) return requested;
  const start = requested.toLowerCase().replace(/[^a-z0-9]+/g, '');
  return `hw-${start.slice(0, 12)}-${digest(requested, 24)}`;
}

export function snapshotName(requested: string): string {
  checkName(requested);
  return `snap-${digest(requested, 24)}`;
}

function checkName(name: string): void {
  if (name === '') throw new InvalidArgument('A name is required.');
  if (Buffer.byteLength(name) > MAX_NAME_BYTES)
    throw new InvalidArgument(`A name has at most ${MAX_NAME_BYTES} bytes.`);
}

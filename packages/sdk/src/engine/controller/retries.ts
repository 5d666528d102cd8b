import { toHawserError } from '../../errors.js';
import { canonicalJson, digest } from '../../util/digest.js';
import type { ClassParameters } from '../api.js';
import type { VolumeMetadata } from '../volumes/labels.js';

// How a retry is told from another request with the same name.

/** Leaves out keys that only the orchestrator reads, which may differ between a call and its retry. */
export function requestDigest(parameters: ClassParameters = {}, ...rest: unknown[]): string {
  const entries = Object.entries(parameters).map(([key, value]) => [key.toLowerCase(), value] as const);
  return digest(canonicalJson([Object.fromEntries(entries.filter(([key]) => !key.includes('/'))), ...rest]), 16);
}

/**
 * A retry can come after its origin was deleted or has grown, and must still find what the first attempt made. And a job
 * that is cancelled too late may be `Refused` although it made its copy, which nobody would then know of.
 */
export async function madeEarlier<T extends { readonly metadata: VolumeMetadata }>(
  error: unknown,
  list: () => Promise<T[]>,
  { name, request }: Pick<VolumeMetadata, 'name' | 'request'>,
): Promise<T | undefined> {
  if (!['NotFound', 'OutOfRange', 'Refused'].includes(toHawserError(error).code)) return undefined;
  // If the listing fails, that error is thrown: "not found" would tell the caller that nothing was made.
  return (await list()).find(({ metadata }) => metadata.name === name && metadata.request === request);
}

/** After any other failure, the storage system may still be at work on the request. */
export function isOutcomeKnown(error: unknown): boolean {
  return !['Timeout', 'Unavailable', 'Internal'].includes(toHawserError(error).code);
}

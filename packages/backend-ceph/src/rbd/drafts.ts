import { randomBytes } from 'node:crypto';
import type { Call } from '@hawser/sdk';
import type { Pool } from '../native/pool.js';
import { idOf, listImages, unlink, unlist } from './directory.js';
import { type ImageId, findImage, readImage } from './header.js';
import { isMirrored } from './mirroring.js';

/** The name prefix of a draft: an image that is still being created. Only Hawser uses such names. */
export const DRAFT_PREFIX = 'hawser-draft.';

/** Each attempt has its own draft, so that it never publishes another's incomplete image. No volume name has a `+`. */
export function newDraftName(name: string): string {
  return `${DRAFT_PREFIX}${name}+${randomBytes(4).toString('hex')}`;
}

export function volumeNameOf(draft: string): string {
  return draft.slice(DRAFT_PREFIX.length).replace(/\+.*/, '');
}

/** The drafts of the volume `name`, or of all volumes. Drafts of Hawser 0.1.0 have no random suffix. */
export async function listDrafts(pool: Pool, name: string | undefined, call: Call): Promise<ImageId[]> {
  const start = `${DRAFT_PREFIX}${name ?? ''}`;
  const justBefore = `${start.slice(0, -1)}${String.fromCharCode(start.charCodeAt(start.length - 1) - 1)}\x7f`;
  const drafts: ImageId[] = [];
  for await (const page of listImages(pool, call, { after: justBefore, pageSize: 4n })) {
    for (const [listed, id] of page) {
      if (listed !== start && !listed.startsWith(name === undefined ? start : `${start}+`)) return drafts;
      drafts.push({ pool, id, name: listed });
    }
  }
  return drafts;
}

/** The drafts whose volume another attempt has made. A mirrored one may be a replica, so it does not count. */
export async function* supersededDrafts(pool: Pool, call: Call): AsyncIterable<ImageId> {
  for (const draft of await listDrafts(pool, undefined, call)) {
    const volume = await findImage(pool, volumeNameOf(draft.name), call);
    if (volume?.metadata && volume.id !== draft.id && !(await isMirrored(draft, call))) yield draft;
  }
}

/**
 * Hawser 0.1.0 wrote most images without librbd: first the name, and the header last. Their ids start with `h`, while
 * librbd's are hexadecimal. This frees a name that never got its header.
 */
export async function clearIncompleteImage(pool: Pool, name: string, call: Call): Promise<void> {
  const id = await idOf(pool, name, call);
  if (!id?.startsWith('h') || (await readImage({ pool, id, name }, call))) return;
  await unlist(pool, id, name, call);
  await unlink(pool, id, name, call);
}

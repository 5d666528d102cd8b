import { InvalidArgument } from '@hawser/sdk';
import type { PagedListing } from '@hawser/sdk/util';
import { InvalidPageToken } from './status.js';

/** A token names the last handle that was listed, so it stays valid after a restart, and a deletion skips no entry. */
const TOKEN_PREFIX = 'after1:';

/** One page of a list that is sorted by handle. CSI does not promise that later pages show what has changed since the first. */
export async function pageOf<T extends { readonly handle: string }>(
  pages: PagedListing<T>,
  { maxEntries, startingToken }: { readonly maxEntries: number; readonly startingToken: string },
  list: () => Promise<T[]>,
  query?: string,
): Promise<{ items: T[]; nextToken: string }> {
  if (maxEntries < 0) throw new InvalidArgument('The field max_entries cannot be negative.');
  if (startingToken !== '' && !startingToken.startsWith(TOKEN_PREFIX)) {
    throw new InvalidPageToken('The starting_token did not come from this driver. List again from the start.');
  }
  const size = maxEntries || Infinity;
  const found = await pages.page(startingToken.slice(TOKEN_PREFIX.length), size + 1, list, query);
  const items = found.slice(0, size);
  const last = items.at(-1);
  return { items, nextToken: last && found.length > size ? TOKEN_PREFIX + last.handle : '' };
}

import { InvalidArgument } from '@hawser/sdk';
import { InvalidPageToken } from './status.js';

/** A token names the last handle that was listed, so it stays valid after a restart, and a deletion skips no entry. */
const TOKEN_PREFIX = 'after1:';

/** One page of a list that is sorted by handle. */
export async function pageOf<T extends { readonly handle: string }>(
  { maxEntries, startingToken }: { readonly maxEntries: number; readonly startingToken: string },
  list: () => Promise<T[]>,
): Promise<{ items: T[]; nextToken: string }> {
  if (maxEntries < 0) throw new InvalidArgument('The field max_entries cannot be negative.');
  if (startingToken !== '' && !startingToken.startsWith(TOKEN_PREFIX)) {
    throw new InvalidPageToken('The starting_token did not come from this driver. List again from the start.');
  }
  const after = startingToken.slice(TOKEN_PREFIX.length);
  const rest = (await list()).filter(({ handle }) => handle > after);
  const items = maxEntries === 0 ? rest : rest.slice(0, maxEntries);
  const last = items.at(-1);
  return { items, nextToken: last && items.length < rest.length ? TOKEN_PREFIX + last.handle : '' };
}

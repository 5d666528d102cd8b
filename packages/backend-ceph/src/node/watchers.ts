import { type Access, type Call, Unavailable } from '@hawser/sdk';
import { waitUntil } from '@hawser/sdk/util';
import { addressIn } from '../cluster/client-address.js';
import { ExpiringLock } from '../cluster/expiring-lock.js';
import { type Image, headerOf } from '../rbd/header.js';
import { PASSING_CLIENT_MS, openElsewhere, watchersOf } from '../rbd/images.js';

const MAPPING_LOCK = 'hawser.mapping';
const MAPPING_SECONDS = 30;

/** Refuses an image that a client has open which the ledger does not know. */
export async function knownWatchers(image: Image, access: Access, call: Call): Promise<string[]> {
  let [watchers, strangers] = [new Array<string>(), new Array<string>()];
  const allKnown = async (): Promise<boolean> => {
    watchers = await watchersOf(image, call);
    const known = await Promise.all(watchers.map((watcher) => access.knows(addressIn(watcher) ?? watcher)));
    strangers = watchers.filter((_, index) => !known[index]);
    return strangers.length === 0;
  };
  if (await waitUntil(allKnown, PASSING_CLIENT_MS, call.signal)) return watchers;
  throw openElsewhere(image, strangers);
}

/**
 * librbd does not tell its address. But it watches an image from the moment that it has opened it, so when just one
 * watcher is new, that is the one.
 */
export async function newWatcher(image: Image, before: readonly string[], call: Call): Promise<string> {
  let added: string[] = [];
  const single = async (): Promise<boolean> => {
    added = (await watchersOf(image, call)).filter((watcher) => !before.includes(watcher));
    return added.length === 1;
  };
  const address = (await waitUntil(single, 2 * PASSING_CLIENT_MS, call.signal)) ? addressIn(added.join()) : undefined;
  if (address !== undefined) return address;
  const seen = added.join(' and ') || 'none';
  throw new Unavailable(
    `This node's client of ${image.pool.path(image.name)} cannot be told among the new ones (${seen}). Try again.`,
  );
}

/** Nodes that share an image map it one at a time, or each would see two new watchers. */
export async function withMappingLock<T>(
  image: Image,
  shared: boolean,
  call: Call,
  work: () => Promise<T>,
): Promise<T> {
  if (!shared) return work();
  const lock = new ExpiringLock(image.pool, headerOf(image), MAPPING_LOCK, MAPPING_SECONDS);
  await call.step('waiting for another node to map the image', () =>
    waitUntil(() => lock.tryAcquire(call), Infinity, call.signal),
  );
  return lock.releaseAfter(call, work);
}

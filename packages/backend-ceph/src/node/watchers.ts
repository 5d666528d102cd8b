import { type Access, type Call, Unavailable } from '@hawser/sdk';
import { waitUntil } from '@hawser/sdk/util';
import { addressIn } from '../cluster/client-address.js';
import { ExpiringLock } from '../cluster/expiring-lock.js';
import { type Image, headerOf } from '../rbd/header.js';
import { TRANSIENT_CLIENT_MS, openElsewhere, watchersOf } from '../rbd/images.js';
import type { MirrorDaemons } from '../rbd/mirroring.js';

const MAPPING_LOCK = 'hawser.mapping';
const MAPPING_SECONDS = 30;

/** Returns the image's watchers. Throws if the ledger does not know one of them, other than rbd-mirror. */
export async function knownWatchers(
  image: Image,
  access: Pick<Access, 'knows'>,
  mirrors: MirrorDaemons,
  call: Call,
): Promise<string[]> {
  let watchers: string[] = [];
  let unknown: readonly string[] = [];
  const allKnown = async (): Promise<boolean> => {
    watchers = await watchersOf(image, call);
    const known = await Promise.all(watchers.map((watcher) => access.knows(addressIn(watcher) ?? watcher)));
    const strangers = watchers.filter((_, index) => !known[index]);
    unknown = await mirrors.without(image, strangers, call);
    return unknown.length === 0;
  };
  if (await waitUntil(allKnown, TRANSIENT_CLIENT_MS, call.signal)) return watchers;
  throw openElsewhere(image, unknown);
}

/**
 * Finds the address of the client that was just started, which librbd does not report. It watches the image as soon as
 * it has opened it, so if exactly one watcher is new, that is the one.
 */
export async function newWatcher(
  image: Image,
  before: readonly string[],
  mirrors: MirrorDaemons,
  call: Call,
): Promise<string> {
  let added: readonly string[] = [];
  const single = async (): Promise<boolean> => {
    const fresh = (await watchersOf(image, call)).filter((watcher) => !before.includes(watcher));
    added = await mirrors.without(image, fresh, call);
    return added.length === 1;
  };
  const address = (await waitUntil(single, 2 * TRANSIENT_CLIENT_MS, call.signal)) ? addressIn(added.join()) : undefined;
  if (address !== undefined) return address;
  const seen = added.join(' and ') || 'none';
  throw new Unavailable(
    `This node's client of ${image.pool.path(image.name)} cannot be identified among the new watchers (${seen}). Try again.`,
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

import type { Ref } from '../../contracts/volume-manager.js';
import { ensure } from '../assertions.js';
import type { Check } from '../check.js';
import type { CheckContext } from '../check-context.js';

/** One more than the largest of the usual pages. */
const MOST = 101;
const FEWEST = 4;
const MAKING_MS = 2000;

interface Item {
  readonly ref: Ref;
}

/** Makes more than a page. Where the page's size is not known, makes as many as can be had quickly. */
async function makeMany({ harness }: CheckContext, make: () => Promise<Item>): Promise<Item[]> {
  const { pageSize } = harness.options;
  const end = performance.now() + MAKING_MS;
  const made = [await make()];
  while (pageSize !== undefined && made.length <= pageSize) made.push(await make());
  while (pageSize === undefined && made.length < MOST && (made.length < FEWEST || performance.now() < end)) {
    // The storage system may have a quota.
    const item = await make().catch(() => undefined);
    if (!item) break;
    made.push(item);
  }
  return made;
}

function ensureAllListed(context: CheckContext, noun: string, made: readonly Item[], listed: readonly Item[]): void {
  const counts = made.map(({ ref }) => listed.filter((item) => item.ref === ref).length);
  const missing = counts.filter((count) => count === 0).length;
  ensure(missing === 0, `${missing} of ${made.length} new ${noun} are not in the listing, which has ${listed.length}.`);
  ensure(Math.max(...counts) === 1, `Some ${noun} are listed twice.`, 'Start each page after the end of the last.');
  context.extent = `With ${made.length} ${noun}.`;
}

export const listingChecks: readonly Check[] = [
  {
    id: 'list/volumes',
    promise: 'list() yields every volume once, from every page.',
    remedy: 'Ask for the next page until the storage system says that there is none.',
    async run(context) {
      const { harness } = context;
      const made = await makeMany(context, () => context.createDirectly());
      ensureAllListed(context, 'volumes', made, await harness.list((call) => harness.volumes.list(call)));
    },
  },
  {
    id: 'list/snapshots',
    promise: 'listSnapshots() yields every snapshot once, from every page.',
    remedy: 'Ask for the next page until the storage system says that there is none.',
    async run(context) {
      const snapshots = context.ability('snapshots');
      const volume = await context.createDirectly();
      const made = await makeMany(context, () => context.snapshotDirectly(volume));
      ensureAllListed(context, 'snapshots', made, await context.harness.list((call) => snapshots.listSnapshots(call)));
    },
  },
];

import { setTimeout as sleep } from 'node:timers/promises';
import type { Store } from '@hawser/sdk/store';
import { expect } from '@jest/globals';
import { mirror, overwrite } from '../store-contract.js';
import { eventually } from './labs.js';
import { type StorePath, freshName } from './shared-stores.js';

interface Scene {
  /** Reaches the store through `link`. */
  near: Store;
  /** Reaches it another way. */
  far: Store;
  link: StorePath['link'];
  signal: AbortSignal;
}

type Reach = () => Promise<StorePath>;

async function stage(reach: Reach, play: (scene: Scene) => Promise<void>) {
  const [backend, paths, ending] = [freshName(), [await reach(), await reach()], new AbortController()];
  const [near, far] = await Promise.all(paths.map((path) => path.open(backend, { leaseSeconds: 6, watchSeconds: 4 })));
  try {
    await play({ near, far, link: paths[0].link, signal: ending.signal });
  } finally {
    ending.abort();
    await Promise.all([near.close(), far.close()]);
    for (const { link } of paths) link.close();
  }
}

/** Has a watch miss an addition, a change and a deletion, between `breakIt` and `mend`. */
export function missChanges(reach: Reach, breakIt: (scene: Scene) => unknown, mend: (scene: Scene) => unknown) {
  return stage(reach, async (scene) => {
    const { near, far, signal } = scene;
    const write = (key: string) => overwrite(far, 'holds', key, {}, ['mine']);
    const [kept, , doomed] = [await write('kept'), await write('changed'), await write('doomed')];
    const watch = await mirror(near, { collection: 'holds', tag: 'mine' }, signal);
    await sleep(300);
    await breakIt(scene);
    const [changed, added] = [await eventually(() => write('changed')), await write('added')];
    await far.delete('holds', 'doomed', doomed, signal);
    await mend(scene);
    await watch.shows({ kept, changed, added }, 40_000);
    await watch.shows({ kept, changed: await write('changed'), added });
    expect(watch.heard.filter((key) => key === 'kept')).toHaveLength(1);
  });
}

/** What every shared store must ride out. Each has its own records and links, so they can run at once. */
export const OUTAGES: [string, (reach: Reach) => Promise<void>][] = [
  [
    'a watch recovers from a reset',
    (reach) =>
      missChanges(
        reach,
        ({ link }) => link.cut(),
        ({ link }) => link.restore(),
      ),
  ],
  [
    'a watch recovers from a connection that just goes quiet',
    (reach) =>
      missChanges(
        reach,
        ({ link }) => link.silence(),
        ({ link }) => link.restore(),
      ),
  ],
  [
    'a watch recovers from a connection that goes quiet while it opens',
    (reach) =>
      stage(reach, async ({ near, far, link, signal }) => {
        await near.get('holds', 'a', signal);
        link.ignoreNew();
        const watching = mirror(near, { collection: 'holds' }, signal);
        await sleep(1000);
        link.restore();
        await (await watching).shows({ a: await overwrite(far, 'holds', 'a') }, 40_000);
      }),
  ],
  [
    'a watch that starts in an outage resolves only after it',
    (reach) =>
      stage(reach, async ({ near, far, link, signal }) => {
        const a = await overwrite(far, 'holds', 'a');
        link.cut();
        const watching = mirror(near, { collection: 'holds' }, signal);
        expect(await Promise.race([watching, sleep(1000, 'waiting')])).toBe('waiting');
        link.restore();
        expect((await watching).revisions()).toEqual({ a });
      }),
  ],
  [
    'a call says that the store cannot be reached, by its deadline',
    (reach) =>
      stage(reach, async ({ near, link, signal }) => {
        const a = await overwrite(near, 'holds', 'a');
        const unreachable = {
          code: 'Unavailable',
          message: expect.stringMatching(/127\.0\.0\.1:\d+ cannot be reached/),
        };
        link.silence();
        await expect(near.get('holds', 'a', AbortSignal.timeout(500))).rejects.toMatchObject(unreachable);
        await expect(near.list({ collection: 'holds' }, signal)).rejects.toMatchObject(unreachable);
        link.cut();
        await expect(near.delete('holds', 'a', a, signal)).rejects.toMatchObject(unreachable);
        link.restore();
        expect((await eventually(() => near.get('holds', 'a', signal), 10_000))?.revision).toBe(a);
      }),
  ],
  [
    'a leader that is cut off steps down before another steps up, and stands again later',
    (reach) =>
      stage(reach, async ({ near, far, link }) => {
        const story: string[] = [];
        const stand = (store: Store, who: string) => {
          const stop = new AbortController();
          const work = async (term: AbortSignal) => {
            story.push(`${who} leads`);
            await new Promise((resolve) => term.addEventListener('abort', resolve));
            story.push(`${who} ends`);
          };
          const standing = store.lead('one', who, work, stop.signal);
          return () => (stop.abort(), standing);
        };
        const reaches = (length: number) => eventually(() => expect(story).toHaveLength(length), 30_000, 20);
        const stopNear = stand(near, 'near');
        await reaches(1);
        const stopFar = stand(far, 'far');
        try {
          // Longer than the lease, which only renewals can outlast.
          await sleep(7000);
          expect(story).toEqual(['near leads']);
          link.silence();
          await reaches(3);
          link.cut();
          link.restore();
          await stopFar();
          await reaches(5);
          expect(story).toEqual(['near leads', 'near ends', 'far leads', 'far ends', 'near leads']);
        } finally {
          await Promise.all([stopNear(), stopFar()]);
        }
      }),
  ],
];

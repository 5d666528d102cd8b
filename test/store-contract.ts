import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Collection, Entry, Query, Store } from '@hawser/sdk/store';
import { afterEach, beforeEach, describe, expect, it } from '@jest/globals';
import { eventually } from './lab/labs.js';

/** Writes a record whatever its revision, and returns the new one. */
export async function overwrite(store: Store, collection: Collection, key: string, fields = {}, tags: string[] = []) {
  const signal = AbortSignal.timeout(20_000);
  const expected = (await store.get(collection, key, signal))?.revision;
  return (await store.put(collection, { key, value: { version: 1, ...fields }, tags, expected }, signal))!;
}

/** What a watch has reported, kept as a copy of the records. */
export async function mirror(store: Store, query: Query, signal: AbortSignal) {
  const entries = new Map<string, Entry>();
  const heard: string[] = [];
  const listener = (key: string, entry: Entry | undefined) => {
    heard.push(key);
    if (entry) entries.set(key, entry);
    else entries.delete(key);
  };
  await store.watch(query, listener, signal);
  const revisions = () => Object.fromEntries([...entries].map(([key, { revision }]) => [key, revision]));
  const shows = (wanted: object, limitMs = 10_000) =>
    eventually(() => expect(revisions()).toEqual(wanted), limitMs, 10);
  return { entries, heard, revisions, shows };
}

/** The `Store` contract. `open` gives two clients of one store that has no records yet. */
export function describeStore(name: string, open: () => Promise<{ stores: Store[]; close(): Promise<unknown> }>) {
  describe(`the store contract, on ${name}`, () => {
    let store: Store, other: Store, close: () => Promise<unknown>, ending: AbortController, signal: AbortSignal;
    const put = (key: string, expected?: string, tags: string[] = [], by = store) =>
      by.put('holds', { key, value: { version: 1 }, tags, expected }, signal);
    const keys = async (query: Query) => (await other.list(query, signal)).map(({ key }) => key).sort();

    beforeEach(async () => {
      ({
        stores: [store, other],
        close,
      } = await open());
      ending = new AbortController();
      signal = ending.signal;
      setMaxListeners(0, signal);
    });
    afterEach(() => {
      ending.abort();
      return close();
    });

    it.each<Collection>(['holds', 'nodes', 'tasks', 'heartbeats'])('swaps %s only as expected', async (collection) => {
      const value = { version: 1, text: 'é "\n', list: [1, 2.5, { deep: true }], size: 2 ** 50 };
      const swap = (expected?: string) => store.put(collection, { key: 'a', value, tags: [], expected }, signal);
      const first = (await swap())!;
      expect(await other.get(collection, 'a', signal)).toEqual({ key: 'a', value, revision: first });
      expect(await swap()).toBeUndefined();

      const second = (await swap(first))!;
      expect(await swap(first)).toBeUndefined();
      expect(await other.delete(collection, 'a', first, signal)).toBe(false);
      expect(await other.list({ collection }, signal)).toEqual([{ key: 'a', value, revision: second }]);

      expect(await other.delete(collection, 'a', second, signal)).toBe(true);
      expect(await other.delete(collection, 'a', second, signal)).toBe(false);
      expect(await swap(second)).toBeUndefined();
      expect(await store.get(collection, 'a', signal)).toBeUndefined();

      const third = await swap();
      expect(new Set([first, second, third, undefined]).size).toBe(4);
      expect(await swap(second)).toBeUndefined();
    });

    it('keeps collections apart', async () => {
      await put('a');
      for (const collection of ['nodes', 'tasks', 'heartbeats'] as const)
        expect(await keys({ collection })).toEqual([]);
    });

    it.each(['placements', 'labels'] as const)(
      'keeps %s, if it has them, apart and by the same rules',
      async (table) => {
        const [mine, theirs] = [store[table], other[table]];
        if (!mine || !theirs) return;
        const key = 'volume/Any name';
        const value = { version: 2, node: 'n1', name: 'Any name', volume: { handle: 'h', size: 2 ** 50 }, newer: [1] };
        const swap = (tags: string[], expected?: string) => mine.put({ key, value, tags, expected }, signal);
        await overwrite(store, 'tasks', key, {}, ['red']);

        const first = (await swap(['red']))!;
        expect(await theirs.get(key, signal)).toEqual({ key, value, revision: first });
        expect(await theirs.list('red', signal)).toEqual([{ key, value, revision: first }]);
        expect(await swap(['red'])).toBeUndefined();
        expect(await other[table === 'labels' ? 'placements' : 'labels']?.get(key, signal)).toBeUndefined();
        for (const collection of ['holds', 'nodes', 'heartbeats'] as const)
          expect(await keys({ collection })).toEqual([]);

        const second = (await swap(['blue'], first))!;
        expect(await swap(['red'], first)).toBeUndefined();
        expect(await theirs.list('red', signal)).toEqual([]);
        expect(await theirs.list('blue', signal)).toEqual([{ key, value, revision: second }]);

        expect(await theirs.delete(key, first, signal)).toBe(false);
        expect(await theirs.delete(key, second, signal)).toBe(true);
        expect(await swap([], second)).toBeUndefined();
        expect([await mine.get(key, signal), await mine.list('blue', signal)]).toEqual([undefined, []]);
        expect((await store.get('tasks', key, signal))?.value).toEqual({ version: 1 });
      },
    );

    it('keeps a record from a newer release as it is', async () => {
      const value = { version: 9, holders: [{ state: 'parked', pods: [{ gpu: 1 }], lane: { a: 1 } }], extra: [null] };
      await store.put('holds', { key: 'a', value, tags: [], expected: undefined }, signal);
      expect((await other.get('holds', 'a', signal))?.value).toEqual(value);
    });

    it('takes any text for a key', async () => {
      const odd = ['a', 'A', 'a/b', 'a-b', 'a.b', 'a/', '..', '-', ' ', 'a,b=c', '%2f?x#', '卷 🪢', 'k'.repeat(1000)];
      for (const key of odd) await overwrite(store, 'holds', key, { key }, ['all']);
      for (const key of odd) expect((await other.get('holds', key, signal))?.value).toEqual({ version: 1, key });
      expect(await keys({ collection: 'holds' })).toEqual(odd.toSorted());
      expect(await keys({ collection: 'holds', tag: 'all' })).toEqual(odd.toSorted());
      expect(await keys({ collection: 'holds', key: 'a' })).toEqual(['a']);
    });

    it('finds records by their present tags alone', async () => {
      const a = await put('a', undefined, ['red', '-odd-']);
      const b = await put('b', undefined, ['red', 'red-too']);
      expect(await keys({ collection: 'holds', tag: 'red' })).toEqual(['a', 'b']);
      expect(await keys({ collection: 'holds', tag: '-odd-' })).toEqual(['a']);
      await put('a', a, ['blue']);
      expect(await put('a', a, ['green'])).toBeUndefined();
      expect(await keys({ collection: 'holds', tag: 'green' })).toEqual([]);
      expect(await keys({ collection: 'holds', tag: 'red' })).toEqual(['b']);
      expect(await keys({ collection: 'holds', tag: 'red', key: 'a' })).toEqual([]);
      await store.delete('holds', 'b', b!, signal);
      await put('b');
      expect(await keys({ collection: 'holds', tag: 'red' })).toEqual([]);
    });

    it('takes a tag for each of 500 readers of one volume', async () => {
      const tags = (prefix: string) => Array.from({ length: 500 }, (_, n) => `${prefix}-${n}`);
      await put('a', await put('a', undefined, tags('old')), tags('new'));
      expect(await keys({ collection: 'holds', tag: 'old-499' })).toEqual([]);
      expect(await keys({ collection: 'holds', tag: 'new-499' })).toEqual(['a']);
    });

    it('lists more than a page', async () => {
      const all = Array.from({ length: 520 }, (_, n) => `key-${n}`).sort();
      for (let n = 0; n < all.length; n += 20)
        await Promise.all(all.slice(n, n + 20).map((key) => put(key, undefined, ['t'])));
      expect(await keys({ collection: 'holds' })).toEqual(all);
      expect(await keys({ collection: 'holds', tag: 't' })).toEqual(all);
    });

    it('lets exactly one of many racing writers through', async () => {
      let revision: string | undefined;
      for (let round = 0; round < 10; round++) {
        const racers = [store, other, store, other, store, other].map((by) => put('a', revision, [], by));
        const won = (await Promise.all(racers)).filter(Boolean);
        expect(won).toHaveLength(1);
        revision = won[0];
      }
    });

    it('reports what there is before a watch resolves, and then each change', async () => {
      const a = await put('a');
      const watch = await mirror(other, { collection: 'holds' }, signal);
      expect(watch.revisions()).toEqual({ a });
      let b;
      for (let n = 0; n < 10; n++) b = await overwrite(store, 'holds', 'b', { n });
      await store.delete('holds', 'a', a!, signal);
      await watch.shows({ b });
      expect(watch.entries.get('b')?.value).toEqual({ version: 1, n: 9 });
    });

    it('tells a narrow watch of its own records alone, and of their leaving', async () => {
      const tagged = await mirror(other, { collection: 'holds', tag: 'mine' }, signal);
      const single = await mirror(other, { collection: 'holds', key: 'A/1' }, signal);
      await put('A/10', undefined, ['mine-not']);
      let revision = await put('A/1', undefined, ['mine']);
      await tagged.shows({ 'A/1': revision });
      revision = await put('A/1', revision, ['mine']);
      await tagged.shows({ 'A/1': revision });
      revision = await put('A/1', revision, ['theirs']);
      await tagged.shows({});
      await single.shows({ 'A/1': revision });
      expect(new Set([...tagged.heard, ...single.heard])).toEqual(new Set(['A/1']));
    });

    it('reports nothing once a watch is aborted, and refuses an aborted write', async () => {
      const stop = new AbortController();
      const stopped = await mirror(other, { collection: 'holds' }, stop.signal);
      const live = await mirror(other, { collection: 'holds' }, signal);
      stop.abort();
      const write = { key: 'b', value: { version: 1 }, tags: [], expected: undefined };
      await expect(store.put('holds', write, stop.signal)).rejects.toBeDefined();
      await live.shows({ a: await put('a') });
      expect(stopped.heard).toEqual([]);
    });

    it('has one leader at a time, and the next only once the work of the last has ended', async () => {
      const story: string[] = [];
      const stand = (by: Store, lease: string, who: string) => {
        const stop = new AbortController();
        const work = async (term: AbortSignal) => {
          story.push(`${who} leads`);
          await new Promise((resolve) => term.addEventListener('abort', resolve));
          await sleep(100);
          story.push(`${who} ends`);
        };
        const standing = by.lead(lease, who, work, stop.signal);
        return () => (stop.abort(), standing);
      };
      const told = (line: string) => eventually(() => expect(story).toContain(line), 10_000, 10);
      const stopFirst = stand(store, 'one', 'first');
      await told('first leads');
      const stopSecond = stand(other, 'one', 'second');
      const stopThird = stand(other, 'another', 'third');
      await told('third leads');
      await sleep(200);
      await stopFirst();
      await told('second leads');
      await stopSecond();
      await stopThird();
      expect(story).toEqual(['first leads', 'third leads', 'first ends', 'second leads', 'second ends', 'third ends']);
    });

    it('passes on the failure of a leader, and frees its lease', async () => {
      const failing = (by: Store) =>
        by.lead('one', 'me', () => Promise.reject(new Error('broken')), AbortSignal.timeout(8000));
      await expect(failing(store)).rejects.toThrow('broken');
      await expect(failing(other)).rejects.toThrow('broken');
    });
  });
}

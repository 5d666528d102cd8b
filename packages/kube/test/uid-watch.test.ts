import { afterEach, expect, it, jest } from '@jest/globals';
import { PermissionDenied, createLogger } from '@hawser/sdk';
import { watchUids } from '../src/uid-watch.js';

afterEach(() => jest.useRealTimers());

it('vouches for no object while its watch is refused, and for the same ones again afterwards', async () => {
  jest.useFakeTimers();
  let isRefused = true;
  const metadata = { uid: 'u', resourceVersion: '1' };
  const client = {
    async *pages() {
      yield { items: [{ metadata }], metadata };
    },
    async stream(_resource, _selector, _from, listener) {
      if (isRefused) throw new PermissionDenied('Not yet.');
      listener({ type: 'BOOKMARK', object: { metadata } });
      await new Promise((resolve) => setTimeout(resolve, 30_000));
    },
  };
  const stop = new AbortController();
  const exists = await watchUids(client, { plural: 'pods' }, { log: createLogger('silent') }, stop.signal);
  await jest.advanceTimersByTimeAsync(10);
  expect(exists('u')).toBe(false);
  isRefused = false;
  await jest.advanceTimersByTimeAsync(10_000);
  expect([exists('u'), exists('other')]).toEqual([true, false]);
  stop.abort();
});

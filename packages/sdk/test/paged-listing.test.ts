import { expect, it, jest } from '@jest/globals';
import { PagedListing } from '../src/util/index.js';
import { cluster, on, pass, useVirtualClock } from './rig/world.js';

useVirtualClock();

const items = (letters: string) => [...letters].map((handle) => ({ handle }));

it('lists once for all pages, and again for a first page, another query or a late page', async () => {
  const [pages, list] = [new PagedListing(), jest.fn(async () => items('abcde'))];
  const page = (after: string, query?: string) => pages.page(after, 2, list, query);
  expect([await page(''), await page('b'), await page('d'), await page('e')]).toEqual(['ab', 'cd', 'e', ''].map(items));
  expect(list).toHaveBeenCalledTimes(1);
  await page('');
  await page('b', 'other');
  await pass(10_001);
  await page('d', 'other');
  expect(list).toHaveBeenCalledTimes(4);
});

it('serves no page from a listing that began before the first, though it ends later', async () => {
  const pages = new PagedListing();
  let finish;
  const slow = pages.page('', 1, () => new Promise((resolve) => (finish = resolve)));
  await pages.page('', 1, async () => items('abc'));
  finish(items('ac'));
  await slow;
  expect(await pages.page('a', 9, async () => [])).toEqual(items('bc'));
});

it("does not fail a page with another caller's error", async () => {
  const pages = new PagedListing();
  const failed = expect(pages.page('', 1, () => Promise.reject(new Error('gave up')))).rejects.toThrow('gave up');
  expect(await pages.page('a', 9, async () => items('ab'))).toEqual(items('b'));
  await failed;
});

it('finds a volume by its name among the nodes, with a back end that can only list all', async () => {
  const { hq } = await cluster();
  await hq.create('logs', { requisite: [on('a')] });
  const handle = await hq.create('My data', { requisite: [on('b')] });
  expect(await hq.controller.listVolumes({}, { name: 'My data' })).toMatchObject([{ handle }]);
  expect(await hq.controller.listVolumes({}, { name: 'data' })).toEqual([]);
});

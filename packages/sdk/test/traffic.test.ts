import { expect, it, jest } from '@jest/globals';
import { overwrite } from '../../../test/store-contract.js';
import { pingStore } from '../src/store/ping.js';
import { cluster, pass, useVirtualClock } from './rig/world.js';

useVirtualClock();

const { signal } = new AbortController();

it('writes a heartbeat without reading it, and goes on after somebody else has changed it', async () => {
  const { a, hq } = await cluster();
  const get = jest.spyOn(a.store, 'get');
  await pass(10_000);
  expect(get.mock.calls.filter(([collection]) => collection === 'heartbeats')).toEqual([]);
  await overwrite(hq.store, 'heartbeats', 'a', { beat: 100 });
  await pass(3000);
  expect((await hq.store.get('heartbeats', 'a', signal))?.value).toEqual({ version: 1, beat: 101 });
});

it('takes a heartbeat for a ping only until the next is due', async () => {
  const { a } = await cluster();
  for (const method of ['get', 'put'] as const) jest.spyOn(a.store, method).mockRejectedValue(new Error('Away.'));
  await pingStore(a.store, signal);
  await pass(3500);
  await expect(pingStore(a.store, signal)).rejects.toThrow('Away.');
});

it("does not search the ledger at each change of a node's record", async () => {
  const { world, hq } = await cluster();
  await pass(1000);
  const list = jest.spyOn(hq.store, 'list');
  await world.start('c', 'node');
  await pass(2000);
  expect(await hq.nodes.get('c')).toMatchObject({ name: 'c' });
  expect(list).not.toHaveBeenCalled();
});

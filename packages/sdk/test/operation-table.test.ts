import { describe, expect, it } from '@jest/globals';
import { toOwner } from '../src/cluster/routing/routes.js';
import { OPERATIONS } from '../src/engine/controller/table.js';
import { z } from '../src/index.js';
import { cluster, on, pass, refusal, twoNodes, useVirtualClock } from './rig/world.js';

useVirtualClock();

describe('an operation that is only a new row in the table', () => {
  OPERATIONS.locate = {
    subject: ({ handle }) => handle,
    locks: ({ handle }) => [{ key: handle }],
    run: async ({ catalog, machine }, { handle }, call) =>
      `${(await catalog.volume(handle, call)).volume.ref} on ${machine.node}`,
    route: toOwner('volume'),
    answer: z.string(),
  };

  it('runs in the same process for a cluster-scope back end', async () => {
    const { b, handle } = await twoNodes();
    expect(await b.controller.locate({ handle })).toBe('data on b');
  });

  it('runs on the owner for a node-scope one, and brings its errors back', async () => {
    const { hq } = await cluster();
    const handle = await hq.create('data', { requisite: [on('b')] });
    expect(await hq.controller.locate({ handle })).toBe('data on b');
    await expect(hq.controller.locate({ handle: `${handle}x` })).rejects.toMatchObject(refusal('NotFound'));
  });
});

it('gets a node-scope volume in five requests to the store', async () => {
  const { a, hq } = await cluster();
  const handle = await hq.create('data', { requisite: [on('a')] });
  await pass(100);
  hq.steps.length = a.steps.length = 0;
  await hq.controller.getVolume({ handle });
  await pass(100);
  expect([hq.steps, a.steps.filter((step) => step.includes(' '))]).toEqual([
    ['list placements', 'put tasks', 'delete tasks'],
    ['get holds', 'put tasks'],
  ]);
});

import { expect, it } from '@jest/globals';
// The engine loads these at its first transfer, which the virtual clock would not wait for.
import '../src/engine/transfer/steps.js';
import '../src/engine/transfer/node/steps.js';
import { refusal, settled, twoNodes, useVirtualClock } from './rig/world.js';

useVirtualClock();

it('keeps the snapshot that a volume is being rolled back to, and no other', async () => {
  const { world, a, b, handle } = await twoNodes({ rollsBack: true });
  await a.use(handle);
  await a.leave(handle);
  const take = async (name) => (await settled(a.controller.createSnapshot({ name, volume: handle }))).handle;
  const [other, snapshot] = [await take('sunday'), await take('monday')];
  let outcome;
  a.faults.rollBack = async (effect) => {
    await b.controller.deleteSnapshot({ handle: other });
    outcome = await b.controller.deleteSnapshot({ handle: snapshot }).catch((error) => error);
    return effect();
  };
  await settled(a.controller.rollBackVolume({ handle, snapshot }));
  expect(outcome).toMatchObject(refusal('InUse', 'being rolled back'));
  expect(world.storage.snapshots.size).toBe(1);
  await settled(b.controller.deleteSnapshot({ handle: snapshot }));
  expect(world.storage.snapshots.size).toBe(0);
});

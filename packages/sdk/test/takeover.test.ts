import { expect, it } from '@jest/globals';
import { RWO, pass, refusal, twoNodes, useVirtualClock } from './rig/world.js';

useVirtualClock();

it("keeps a successor's data when a fenced node wakes and marks the volume as being formatted", async () => {
  const { a, b, handle, disk } = await twoNodes();
  a.faults.label = async (effect) => {
    await b.fence('a');
    await b.use(handle).then(() => b.leave(handle));
    return effect();
  };
  a.faults.format = () => Promise.reject(new Error('Input/output error'));
  await expect(a.stage(handle)).rejects.toThrow('Input/output error');
  await b.stage(handle);
  expect(disk.formats).toBe(1);
});

it('can unpublish a bind that took effect although it failed', async () => {
  const { world, a, handle } = await twoNodes();
  a.faults.bind = (effect) => effect() && Promise.reject(new Error('cut short'));
  await expect(a.use(handle)).rejects.toThrow('cut short');
  await a.leave(handle);
  expect([a.host.mounts.size, world.holders()]).toEqual([0, []]);
});

it('stages a fenced volume again only for a caller who asks, and only under a new hold', async () => {
  const { world, a, b, handle } = await twoNodes();
  const request = { handle, usage: RWO, stagingPath: `/staging/${handle}`, path: '/pods/web' };
  await a.stage(handle);
  await b.fence('a');
  await b.stage(handle);
  await pass(100);
  await expect(a.mounts.publish(request)).rejects.toMatchObject(refusal('Refused', 'not staged'));
  await expect(a.mounts.publish({ ...request, restage: true })).rejects.toMatchObject(refusal('InUse', 'node b'));
  await b.unstage(handle);
  await a.mounts.publish({ ...request, restage: true });
  expect(world.holders()).toMatchObject([{ node: 'a', state: 'held', pods: [{ uid: '/pods/web' }] }]);
});

it('refuses "failover: auto" in the attributes of a volume whose fence would stop every writer', async () => {
  const { a, handle } = await twoNodes({ reach: 'volume' });
  const staging = a.mounts.stage({ handle, usage: RWO, path: '/staging', attributes: { failover: 'auto' } });
  await expect(staging).rejects.toMatchObject(refusal('InvalidArgument', 'single client'));
});

it('says "failover: auto" in the attributes of a volume that was made with it, and of no other', async () => {
  const { a } = await twoNodes();
  const make = (failover) => a.controller.createVolume({ name: failover, usages: [RWO], parameters: { failover } });
  expect((await make('auto')).attributes).toHaveProperty('failover', 'auto');
  expect((await make('manual')).attributes).not.toHaveProperty('failover');
});

it('does not let "failover: auto" join an attachment that was made without it', async () => {
  const { world, a, handle } = await twoNodes();
  const join = () => a.mounts.stage({ handle, usage: RWO, path: '/second', attributes: { failover: 'auto' } });
  await a.stage(handle);
  await expect(join()).rejects.toMatchObject(refusal('InUse', 'without "failover: auto"'));
  await a.unstage(handle);
  await join().then(join);
  expect(world.holders()).toMatchObject([{ failover: 'auto' }]);
});

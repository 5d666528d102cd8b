import { statSync } from 'node:fs';
import { join } from 'node:path';
import local from '@hawser/backend-local';
import { Capacity, NodeInventory, Unavailable, VolumeManager, defineBackend } from '@hawser/sdk';
import { replace, wrap } from '@hawser/sdk/engine';
import { expect, it, jest } from '@jest/globals';
import { eventually } from '../../../test/lab/labs.js';
import { ControllerServiceCapability_RPC_Type as Rpc } from '../src/generated/csi/v1/controller.js';
import { onCleanup, outcome, startCsi } from './harness.js';

const inCluster = (traits) => ({ backend: defineBackend({ ...local, scope: 'cluster', traits }), store: 'embedded' });

it('tells the limit of volumes a node, and offers no capacity that it does not know', async () => {
  const { controller, node } = await startCsi(inCluster({ volumesPerNode: 8, unknownCapacity: true }));
  const { capabilities } = await controller.controllerGetCapabilities();
  expect(capabilities.map(({ rpc }) => rpc.type)).not.toContain(Rpc.GET_CAPACITY);
  expect(await outcome(controller.getCapacity({}))).toMatch(/^UNIMPLEMENTED/);
  expect(Number((await node.nodeGetInfo()).maxVolumesPerNode)).toBe(8);
});

it("counts a pool's space only where it can be reached, and lets a back end that knows better do the same", async () => {
  const pool = (zone, free) => ({ name: zone, size: 10, free, health: 'healthy', topology: { zone } });
  const replacements = [
    wrap(NodeInventory, () => ({ describe: async () => ({ pools: [pool('east', 1), pool('west', 2)] }) })),
  ];
  const freeIn = async ({ engine }, zone) =>
    (await engine.controller.capacity({ topology: zone && { zone } })).available;
  const anyPool = wrap(VolumeManager, () => ({ plan: () => ({ kind: 'block' }) }));
  const backend = defineBackend({ ...local, scope: 'cluster', capacity: undefined });
  const byPools = await startCsi({ backend, store: 'embedded', replacements: [...replacements, anyPool] });
  expect(await Promise.all(['west', 'north', undefined].map((zone) => freeIn(byPools, zone)))).toEqual([2, 0, 3]);
  const own = replace(Capacity, { available: async (_parameters, _call, topology) => topology.zone.length });
  expect(await freeIn(await startCsi({ backend, store: 'embedded', replacements: [own] }), 'north')).toBe(5);
});

it('has the zone that a node finds by itself while its storage is down', async () => {
  const down = wrap(NodeInventory, () => ({
    describe: () => Promise.reject(new Unavailable('The server is down.')),
    locateNode: async () => ({ topology: { zone: 'east' } }),
  }));
  const { node } = await startCsi({ replacements: [down] });
  expect((await node.nodeGetInfo()).accessibleTopology.segments).toEqual({ zone: 'east', 'hawser.dev/node': 'here' });
});

it('registers again once the back end can tell the zone that it could not at first', async () => {
  jest.useFakeTimers({ advanceTimers: true, doNotFake: ['nextTick', 'setImmediate'] });
  onCleanup(() => jest.useRealTimers());
  let isUp = false;
  const flaky = wrap(NodeInventory, () => ({
    describe: async () => (isUp ? { pools: [], topology: { zone: 'east' } } : Promise.reject(new Unavailable('Down.'))),
  }));
  const { node, dir } = await startCsi({ replacements: [flaky] });
  // kubelet tells a new socket by its time.
  const madeAt = () => statSync(join(dir, 'kubelet/plugins_registry/local.hawser.dev-reg.sock')).mtimeMs;
  const [first, told] = [madeAt(), await node.nodeGetInfo()];
  isUp = true;
  await jest.advanceTimersByTimeAsync(31_000);
  await eventually(() => expect(madeAt()).toBeGreaterThan(first), 20_000, 10);
  expect([told, await node.nodeGetInfo()].map((info) => info.accessibleTopology.segments.zone)).toEqual([
    undefined,
    'east',
  ]);
});

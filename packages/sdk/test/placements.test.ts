import { expect, it } from '@jest/globals';
import { PermissionDenied } from '../src/index.js';
import { World, cluster, on, pass, refusal, useVirtualClock } from './rig/world.js';

useVirtualClock();

const names = ({ records }) => ({
  tasks: records.values('tasks').map(({ summary }) => summary),
  placements: records.values('placements').map(({ name }) => name),
});

/** Adds a node as the first release published it, which lies in no request's topology. Returns what removes it. */
function addReleasedNode({ records }) {
  records.force('nodes', 'old', {
    version: 1,
    name: 'old',
    topology: {},
    addresses: [],
    pools: [],
    disks: [],
    publicKey: '',
  });
  return () => records.force('nodes', 'old', undefined);
}

it('keeps placements among the tasks while a released node runs, and then moves them', async () => {
  const { world, a, hq } = await cluster();
  const upgrade = addReleasedNode(world);
  const volume = await hq.create('data', { requisite: [on('a')] });
  const snapshot = await hq.controller.createSnapshot({ name: 'nightly', volume });
  await pass(1000);
  expect(names(world)).toEqual({ tasks: ['data', 'nightly'], placements: [] });

  upgrade();
  await pass(1000);
  expect(names(world)).toEqual({ tasks: [], placements: ['data', 'nightly'] });
  expect(await hq.create('data', { preferred: [on('b')] })).toBe(volume);
  a.kill();
  await pass(12_000);
  expect([await hq.controller.listVolumes(), await hq.controller.listSnapshots()]).toMatchObject([
    [{ handle: volume }],
    [snapshot],
  ]);
});

it('lists a volume once, and deletes both of its records, when a migration was cut short', async () => {
  const { world, a, hq } = await cluster();
  const upgrade = addReleasedNode(world);
  const handle = await hq.create('data', { requisite: [on('a')] });
  hq.faults['delete tasks'] = () => hq.kill();
  upgrade();
  await pass(1000);
  expect(names(world)).toEqual({ tasks: ['data'], placements: ['data'] });

  addReleasedNode(world);
  const { controller } = await world.start('hq2', 'controller');
  a.offline = true;
  await pass(12_000);
  expect(await controller.listVolumes()).toHaveLength(1);
  a.offline = false;
  await pass(5000);
  await controller.deleteVolume({ handle });
  expect(names(world)).toEqual({ tasks: [], placements: [] });
});

it('brings no placement back whose volume is deleted during the migration', async () => {
  const { world, hq } = await cluster();
  const upgrade = addReleasedNode(world);
  const handle = await hq.create('data', { requisite: [on('a')] });
  hq.faults['put placements'] = async (effect) => {
    hq.faults = {};
    await hq.controller.deleteVolume({ handle });
    return effect();
  };
  upgrade();
  await pass(1000);
  expect([hq.faults, names(world)]).toEqual([{}, { tasks: [], placements: [] }]);
});

it('loses no placement that two controllers migrate at once', async () => {
  const { world, hq } = await cluster();
  const upgrade = addReleasedNode(world);
  await world.start('hq2', 'controller');
  await hq.create('data', { requisite: [on('a')] });
  upgrade();
  await pass(1000);
  expect(names(world)).toEqual({ tasks: [], placements: ['data'] });
});

it('makes one volume when a slow controller reserves a name that another has made meanwhile', async () => {
  const { world, hq, where } = await cluster();
  const other = await world.start('hq2', 'controller');
  hq.faults['put tasks'] = async (effect) => {
    hq.faults = {};
    await other.create('data', { preferred: [on('a')] });
    return effect();
  };
  await hq.create('data', { preferred: [on('b')] });
  expect([where('data'), names(world)]).toEqual([['a'], { tasks: [], placements: ['data'] }]);
});

it('does not say that nothing was created when only the record failed', async () => {
  const { hq, where } = await cluster();
  hq.faults['put placements'] = () => Promise.reject(new PermissionDenied('Forbidden.'));
  await expect(hq.create('data', { preferred: [on('a')] })).rejects.toMatchObject({
    ...refusal('Unavailable', 'was made on node a.*Forbidden'),
    nothingCreated: false,
  });
  hq.faults = {};
  await hq.create('data', { preferred: [on('b')] });
  expect(where('data')).toEqual(['a']);
});

it('uses the tasks of a store that has no placements', async () => {
  const world = new World({ scope: 'node' });
  world.records.hasPlacements = false;
  const [, hq] = [await world.start('a', 'node'), await world.start('hq', 'controller')];
  const handle = await hq.create('data');
  expect([names(world).tasks, (await hq.controller.getVolume({ handle })).node]).toEqual([['data'], 'a']);
  await hq.controller.deleteVolume({ handle });
  expect(names(world).tasks).toEqual([]);
});

import { describe, expect, it, jest } from '@jest/globals';
import { snapshotName } from '../src/engine/volumes/names.js';
import { NoSpace, Refused, Timeout } from '../src/index.js';
import { sleep } from '../src/util/time.js';
import { atEachKill } from './rig/memory-kernel.js';
import { RWO, World, on, pass, refusal, settled, useVirtualClock } from './rig/world.js';

useVirtualClock();

const RAW = { ...RWO, block: true };
const REQUIRE = { freeze: 'require' };

/** Volume x is in use on node a, and y on b. `seen` has what was frozen at each snapshot. */
async function setUp(scope = 'cluster', usages = [RWO, RWO]) {
  jest.clearAllTimers();
  const world = new World({ kernel: true, scope });
  const [a, b, hq] = [
    await world.start('a', 'node'),
    await world.start('b', 'node'),
    await world.start('hq', 'controller'),
  ];
  const x = await settled(hq.create('x', { requisite: [on('a')] }));
  const y = await settled(hq.create('y', { requisite: [on('b')] }));
  if (usages[0]) await a.stage(x, usages[0]);
  if (usages[1]) await b.stage(y, usages[1]);
  const frozen = () => [a, b].flatMap(({ host }) => [...host.kernel.frozen]);
  const seen = [];
  for (const process of [a, b, hq]) process.faults.createSnapshot = (effect) => seen.push(frozen()) && effect();
  const left = () => [
    new Set([a, b].flatMap(({ host }) => [...host.storage.snapshots.keys()])).size,
    frozen(),
    world.records.values('tasks').filter(({ kind }) => kind !== 'job'),
  ];
  const snapshot = (parameters = {}) => settled(hq.controller.createSnapshot({ name: 's', volume: x, parameters }));
  const group = (request = {}) =>
    settled(hq.controller.createGroupSnapshot({ name: 'g', volumes: [y, x], ...request }));
  return { world, a, b, hq, x, y, seen, frozen, left, snapshot, group };
}

const slowly =
  (ms) =>
  async (effect, { signal }) =>
    sleep(ms, signal).then(effect);

describe.each(['cluster', 'node'])('with %s scope', (scope) => {
  it.each([
    ['try', ['/dev/x']],
    ['require', ['/dev/x']],
    ['never', []],
  ])('"freeze: %s" freezes %j', async (freeze, expected) => {
    const { seen, left, snapshot } = await setUp(scope);
    const taken = await snapshot({ freeze });
    expect([seen, left()]).toEqual([[expected], [1, [], []]]);
    expect(await snapshot({ freeze })).toEqual(taken);
  });

  it('a group is taken with all members frozen, and deleted only as a whole', async () => {
    const { hq, x, y, seen, left, group } = await setUp(scope);
    const taken = await group();
    const snapshots = taken.snapshots.map(({ handle }) => handle);
    expect([seen, left()]).toEqual([Array(2).fill(['/dev/x', '/dev/y']), [2, [], []]]);
    expect(taken.snapshots).toMatchObject([x, y].sort().map((volume) => ({ volume, group: taken.handle })));
    expect([await group(), await settled(hq.controller.getGroupSnapshot({ handle: taken.handle, snapshots }))]).toEqual(
      [taken, taken],
    );
    await expect(group({ volumes: [x] })).rejects.toMatchObject(refusal('AlreadyExists'));
    await expect(settled(hq.controller.deleteSnapshot({ handle: snapshots[0] }))).rejects.toMatchObject(
      refusal('InvalidArgument', 'Delete the group'),
    );
    await expect(
      settled(hq.controller.deleteGroupSnapshot({ handle: taken.handle, snapshots: [snapshots[0]] })),
    ).rejects.toMatchObject(refusal('InvalidArgument', 'other members'));
    await settled(hq.controller.deleteGroupSnapshot({ handle: taken.handle, snapshots }));
    expect(left()).toEqual([0, [], []]);
    await expect(settled(hq.controller.getGroupSnapshot({ handle: taken.handle }))).rejects.toMatchObject(
      refusal('NotFound'),
    );
  });

  it.each([
    ['fails', () => Promise.reject(new NoSpace('It is full.')), 'full'],
    ['is slow', slowly(6000), 'at most'],
  ])('a group leaves nothing if a member %s', async (_what, fault, text) => {
    const { b, hq, left, group } = await setUp(scope);
    let calls = 0;
    b.faults.createSnapshot = fault;
    hq.faults.createSnapshot = (effect, call) => (calls++ ? fault(effect, call) : effect());
    await expect(group()).rejects.toThrow(text);
    expect(left()).toEqual([0, [], []]);
  });
});

describe('a snapshot', () => {
  it('goes on without a node that is absent, unless the freeze is required', async () => {
    const { a, seen, snapshot, group } = await setUp();
    a.kill();
    await expect(snapshot(REQUIRE)).rejects.toMatchObject(refusal('Unavailable', 'could not be reached on node a'));
    await expect(group()).rejects.toMatchObject(refusal('Unavailable', 'node a'));
    const began = performance.now();
    await snapshot();
    expect([seen, performance.now() - began < 3500]).toEqual([[[]], true]);
  });

  it('does not wait for a node of the first release', async () => {
    const { world, a, seen, snapshot } = await setUp();
    a.kill();
    const signal = new AbortController().signal;
    const store = world.records.connect(async (_step, effect) => effect());
    const { value, revision } = await store.get('nodes', 'a', signal);
    await store.put(
      'nodes',
      { key: 'a', value: { ...value, workVersion: undefined }, tags: [], expected: revision },
      signal,
    );
    await pass(0);
    await expect(snapshot(REQUIRE)).rejects.toThrow('older Hawser');
    await snapshot();
    expect(seen).toEqual([[]]);
  });

  it('thaws after five seconds, however long the storage takes, and when the controller dies', async () => {
    const { hq, x, frozen } = await setUp();
    hq.faults.createSnapshot = slowly(60_000);
    void hq.controller.createSnapshot({ name: 's', volume: x }).catch(() => undefined);
    await pass(4000);
    hq.kill();
    expect(frozen()).toEqual(['/dev/x']);
    await pass(1100);
    expect(frozen()).toEqual([]);
  });

  it.each([
    ['somebody else has frozen it', { isForeign: true }, 'Something else'],
    ['writing it out stays slow', { syncMs: 3000 }, 'too slow'],
  ])('is not frozen if %s', async (_why, state, text) => {
    const { a, seen, snapshot } = await setUp();
    Object.assign(a.host.kernel, state);
    await expect(snapshot(REQUIRE)).rejects.toThrow(text);
    await snapshot();
    expect(seen).toEqual([[]]);
  });

  it('is tried again unfrozen if the storage cannot take it frozen', async () => {
    const { hq, frozen, snapshot } = await setUp();
    hq.faults.createSnapshot = (effect) => (frozen().length ? Promise.reject(new Refused('It is busy.')) : effect());
    expect(await snapshot()).toMatchObject({ name: 's' });
  });

  it('that required a freeze is removed if it came too late, even by a retry after a kill', async () => {
    const { world, hq, x, left, snapshot } = await setUp();
    const late = (effect) => sleep(6000, new AbortController().signal).then(effect);
    hq.faults.createSnapshot = late;
    await expect(snapshot(REQUIRE)).rejects.toThrow('at most');
    expect(left()).toEqual([0, [], []]);
    hq.faults.createSnapshot = (effect) => late(effect).then(hq.kill);
    void hq.controller.createSnapshot({ name: 's', volume: x, parameters: REQUIRE }).catch(() => undefined);
    await pass(7000);
    const [first] = world.storage.snapshots.values();
    const origin = { kind: 'snapshot', handle: `hs1:memory::${first.ref}` };
    await expect((await world.start('c')).create('copy', { origin })).rejects.toThrow('not confirmed');
    const again = await settled(
      (await world.start('hq', 'controller')).controller.createSnapshot({ name: 's', volume: x, parameters: REQUIRE }),
    );
    expect(again.attempt).not.toBe(first.labels.attempt);
  });
});

describe('a group', () => {
  it('may have one member in raw use, and not two', async () => {
    const one = await setUp('cluster', [RWO, RAW]);
    await expect(one.group({ parameters: REQUIRE })).rejects.toMatchObject(refusal('Refused', 'in another use'));
    expect((await one.group()).snapshots).toHaveLength(2);
    await expect((await setUp('cluster', [RAW, RAW])).group()).rejects.toMatchObject(refusal('Refused', 'all but one'));
  });

  it('fails if an idle member was mounted meanwhile, however briefly', async () => {
    const { b, hq, y, left, group } = await setUp('cluster', [RWO]);
    hq.faults.createSnapshot = async (effect) => {
      delete hq.faults.createSnapshot;
      await b.stage(y);
      await b.unstage(y);
      return effect();
    };
    await expect(group()).rejects.toThrow('was mounted or unmounted');
    expect(left()).toEqual([0, [], []]);
  });

  it('of idle volumes leaves no record in the ledger', async () => {
    const { world, group } = await setUp('cluster', []);
    expect([(await group()).snapshots.length, world.records.values('holds')]).toEqual([2, []]);
  });

  it('does not count members that appear after it was deleted', async () => {
    const { world, hq, group } = await setUp();
    const late = [];
    hq.faults.createSnapshot = (effect) => late.push(effect) && Promise.reject(new Timeout('No answer.'));
    await expect(group()).rejects.toThrow('No answer');
    await hq.controller.deleteGroupSnapshot({ handle: `hg1:memory::${snapshotName('g').slice(5)}` });
    const [{ labels }] = late.map((effect) => effect());
    delete hq.faults.createSnapshot;
    expect((await group()).snapshots.map(({ attempt }) => attempt)).not.toContain(labels.attempt);
    expect(world.storage.snapshots.size).toBe(2);
  });

  it('can be killed at any point, and a retry has one whole attempt', async () => {
    const points = await atEachKill(pass, async () => {
      const { world, hq, x, y, frozen } = await setUp();
      const request = { name: 'g', volumes: [x, y] };
      delete hq.faults.createSnapshot;
      const check = async () => {
        await pass(5100);
        expect(frozen()).toEqual([]);
        const { controller } = await world.start('hq', 'controller');
        const { handle, snapshots } = await settled(controller.createGroupSnapshot(request));
        expect([world.storage.snapshots.size, snapshots[0].attempt]).toEqual([2, snapshots[1].attempt]);
        await settled(controller.deleteGroupSnapshot({ handle }));
        jest.setSystemTime(Date.now() + 25 * 3600_000);
        await settled(controller.deleteGroupSnapshot({ handle: `${handle}0` }));
        expect(world.records.values('tasks').filter(({ kind }) => kind === 'snapshot-attempts')).toEqual([]);
      };
      return { process: hq, work: () => hq.controller.createGroupSnapshot(request), check };
    });
    expect(points).toBeGreaterThan(40);
  });
});

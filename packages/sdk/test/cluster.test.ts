import { describe, expect, it } from '@jest/globals';
import { rankNodes } from '../src/cluster/routing/ranking.js';
import { NoSpace, Unavailable, abortable, sleep } from '../src/index.js';
import { GIB } from './rig/memory-backend.js';
import { RWO, cluster, forever, on, pass, refusal, settled, useVirtualClock } from './rig/world.js';

useVirtualClock();

const leftOver = ({ records }) => [...records.values('tasks'), ...records.values('placements')];

describe('a node-scope back end on a cluster', () => {
  it("lives a volume's whole life on its node, and leaves no record behind", async () => {
    const { world, a, b, hq, where } = await cluster();
    const { controller } = hq;
    const { handle, topology } = await controller.createVolume({ name: 'data', usages: [RWO], requisite: [on('b')] });
    await expect(a.use(handle)).rejects.toMatchObject(refusal('NotFound', 'It was made on another'));
    await b.use(handle);
    await expect(controller.deleteVolume({ handle })).rejects.toMatchObject(refusal('InUse', 'node b'));
    await b.leave(handle);
    const snapshot = await controller.createSnapshot({ name: 'nightly', volume: handle });
    const restore = await hq.create('restore', { origin: { kind: 'snapshot', handle: snapshot.handle } });
    await controller.expandVolume({ handle, size: { required: 2 * GIB } });
    expect([topology, where('data'), where('restore'), await controller.listSnapshots()]).toEqual([
      on('b'),
      ['b'],
      ['b'],
      [snapshot],
    ]);
    expect(await controller.listVolumes()).toMatchObject([
      { name: 'data', node: 'b', size: 2 * GIB },
      { name: 'restore' },
    ]);

    await controller.deleteSnapshot(snapshot);
    for (const gone of [handle, restore, handle]) await controller.deleteVolume({ handle: gone });
    expect([b.host.storage.disks.size, b.host.storage.snapshots.size, leftOver(world)]).toEqual([0, 0, []]);
    await expect(controller.getVolume({ handle })).rejects.toMatchObject(refusal('NotFound'));
  });

  it('does not keep a patient caller waiting for a node that has died', async () => {
    const { a, hq } = await cluster();
    const handle = await hq.create('data', { requisite: [on('a')] });
    a.faults.get = () => a.kill();
    const outcome = hq.controller.getVolume({ handle }, { timeoutMs: 24 * 3600_000 }).catch((error) => error);
    await pass(6 * 60_000);
    expect(await outcome).toMatchObject(refusal('Unavailable', 'silent'));
  });

  it('counts requests under way when it places', async () => {
    const { hq, where } = await cluster();
    const names = ['one', 'two', 'three', 'four'];
    await Promise.all(names.map((name) => hq.create(name)));
    expect(names.flatMap(where).sort()).toEqual(['a', 'a', 'b', 'b']);
  });

  it('tries another node when the best is full, and says so when all are', async () => {
    const { world, a, hq, where } = await cluster();
    a.faults.create = () => Promise.reject(new NoSpace('Full.'));
    await hq.create('data', { preferred: [on('a')] });
    await expect(hq.create('huge', { size: { required: 200 * GIB } })).rejects.toMatchObject(refusal('NoSpace'));
    await expect(hq.create('odd', { parameters: { pool: 'tape' } })).rejects.toMatchObject(
      refusal('NoSpace', 'pool tape'),
    );
    expect([where('data'), leftOver(world).length]).toEqual([['b'], 1]);
  });

  it("sends a retry to the first attempt's node, even from another controller", async () => {
    const { world, a, hq, where } = await cluster();
    a.faults.create = (effect) => hq.kill() && effect();
    hq.create('data', { preferred: [on('a')] }).catch(() => undefined);
    await pass(0);
    await (await world.start('hq2', 'controller')).create('data', { preferred: [on('b')] });
    expect(where('data')).toEqual(['a']);
  });

  it('redoes work that a crash cut short, with secrets that never lay in the store', async () => {
    const { world, a, hq, where } = await cluster();
    a.faults.create = () => a.kill();
    const creating = hq.controller.createVolume(
      { name: 'data', usages: [RWO], requisite: [on('a')] },
      { secrets: { key: 'hunter2' } },
    );
    await pass(1000);
    const [task] = world.records.values('tasks').filter(({ kind }) => kind === 'work');
    expect([task.state, JSON.stringify([...world.records.rows]).includes('hunter2')]).toEqual(['pending', false]);
    await world.start('a', 'node');
    await creating;
    expect(where('data')).toEqual(['a']);
  });

  it("hands the node the call's secrets, and the caller the node's stuck step", async () => {
    const { a, hq } = await cluster();
    a.faults.create = (_effect, call) =>
      call.step(`holding ${call.secrets.key.length} letters`, () => abortable(forever(), call.signal));
    const request = { name: 'data', usages: [RWO], requisite: [on('a')] };
    await expect(
      settled(hq.controller.createVolume(request, { secrets: { key: 'hunter2' }, timeoutMs: 3000 })),
    ).rejects.toMatchObject(refusal('Timeout', 'creating: holding 7 letters'));
  });

  it('does not count a deletion as done while the node is away, and still lists its volumes', async () => {
    const { world, a, hq, where } = await cluster();
    const handle = await hq.create('data', { requisite: [on('a')] });
    a.kill();
    await pass(12_000);
    await expect(hq.controller.deleteVolume({ handle })).rejects.toMatchObject(
      refusal('Unavailable', 'Node a is silent'),
    );
    expect(await hq.controller.listVolumes()).toMatchObject([{ handle, problem: expect.stringMatching('silent') }]);
    world.records.force('nodes', 'a', undefined);
    await expect(hq.controller.deleteVolume({ handle })).rejects.toMatchObject(
      refusal('Unavailable', 'not in the cluster'),
    );
    expect(where('data')).toEqual(['a']);
  });

  it('follows a pool that was carried to another machine', async () => {
    const { a, b, hq, where } = await cluster();
    const handle = await hq.create('data', { requisite: [on('a')] });
    b.host.storage.disks.set('data', a.host.storage.disks.get('data'));
    a.host.storage.disks.clear();
    expect(await hq.controller.getVolume({ handle })).toMatchObject({ handle, node: 'b' });
    await b.use(handle).then(() => b.leave(handle));
    await hq.controller.deleteVolume({ handle });
    expect(where('data')).toEqual([]);
  });

  it('finds a moved volume although its old node lacks the pool, and finishes its deletion after a crash', async () => {
    const { world, a, b, hq, where } = await cluster({}, { a: 'one' });
    const handle = await hq.create('data', { requisite: [on('a')] });
    b.host.storage.disks.set('data', a.host.storage.disks.get('data'));
    a.host.storage.disks.clear();
    b.host.storage.poolId = 'one';
    await pass(62_000);
    a.faults.get = () => Promise.reject(new Unavailable('The pool is not imported.'));
    b.faults.delete = (effect) => hq.kill() && effect();
    hq.controller.deleteVolume({ handle }).catch(() => undefined);
    await pass(0);
    expect(where('data')).toEqual([]);
    await (await world.start('hq2', 'controller')).controller.deleteVolume({ handle });
    expect(world.records.values('placements')).toEqual([]);
  });

  describe.each([
    ['ids', { a: 'one', b: 'two' }],
    ['no ids', {}],
  ])('with a replica on another node, and pools that have %s', (_ids, poolIds) => {
    async function replicated() {
      const nodes = await cluster({}, poolIds);
      const handle = await nodes.hq.create('data', { requisite: [on('a')] });
      nodes.b.host.storage.plant('data', { labels: nodes.a.host.storage.disks.get('data').labels });
      return { ...nodes, remove: (hq = nodes.hq) => hq.controller.deleteVolume({ handle }) };
    }

    it('deletes the original alone, however often it is asked', async () => {
      const { remove, where } = await replicated();
      await remove().then(() => remove());
      expect(where('data')).toEqual(['b']);
    });

    it('deletes the original alone when the first attempt is cut short', async () => {
      const { world, a, hq, remove, where } = await replicated();
      a.faults.delete = (effect) => hq.kill() && effect();
      remove().catch(() => undefined);
      await pass(0);
      await remove(await world.start('hq2', 'controller'));
      expect(where('data')).toEqual(['b']);
    });

    it.each([
      ['is silent', (a) => a.kill()],
      ['cannot read its pool', (a) => (a.faults.get = () => Promise.reject(new Unavailable('Suspended.')))],
    ])('deletes nothing while the owner %s', async (_how, harm) => {
      const { a, remove, where } = await replicated();
      harm(a);
      await pass(12_000);
      await expect(remove()).rejects.toMatchObject(refusal('Unavailable'));
      expect(where('data')).toEqual(['a', 'b']);
    });
  });

  it('grants a volume to its own node, and not to one that has a replica', async () => {
    const { a, b, hq } = await cluster();
    const handle = await hq.create('data', { requisite: [on('a')] });
    b.host.storage.plant('data', { labels: a.host.storage.disks.get('data').labels });
    expect(await hq.controller.grant({ handle, node: 'a', usage: RWO })).toEqual({});
    await expect(hq.controller.grant({ handle, node: 'b', usage: RWO })).rejects.toMatchObject(
      refusal('NotFound', 'cannot reach'),
    );
  });

  it('keeps a replica on the first node of a moved volume, however often that is deleted', async () => {
    const { a, b, hq, where } = await cluster();
    const handle = await hq.create('data', { requisite: [on('a')] });
    b.host.storage.disks.set('data', a.host.storage.disks.get('data'));
    a.host.storage.disks.clear();
    expect(await hq.controller.getVolume({ handle })).toMatchObject({ node: 'b' });
    a.host.storage.plant('data', { labels: b.host.storage.disks.get('data').labels });
    await hq.controller.deleteVolume({ handle });
    await hq.controller.deleteVolume({ handle });
    expect(where('data')).toEqual(['a']);
  });

  it('keeps the replica of a volume that its owner has lost', async () => {
    const { a, b, hq, where } = await cluster({}, { a: 'one', b: 'two' });
    const handle = await hq.create('data', { requisite: [on('a')] });
    b.host.storage.disks.set('data', a.host.storage.disks.get('data'));
    a.host.storage.disks.clear();
    await expect(hq.controller.deleteVolume({ handle })).rejects.toMatchObject(refusal('Unavailable', 'replica'));
    expect(where('data')).toEqual(['b']);
  });

  it('follows a moved volume whose deletion was once refused, and a snapshot of it that has no record', async () => {
    const { world, a, b, hq } = await cluster();
    const handle = await hq.create('data', { requisite: [on('a')] });
    const snapshot = await hq.controller.createSnapshot({ name: 'nightly', volume: handle });
    world.records.force('placements', snapshot.handle.split(':').at(-1), undefined);
    await a.use(handle);
    await expect(hq.controller.deleteVolume({ handle })).rejects.toMatchObject(refusal('InUse'));
    await a.leave(handle);
    for (const kind of ['disks', 'snapshots']) {
      for (const [ref, thing] of a.host.storage[kind]) b.host.storage[kind].set(ref, thing);
      a.host.storage[kind].clear();
    }
    expect(await hq.controller.getSnapshot(snapshot)).toEqual(snapshot);
    expect(await hq.controller.getVolume({ handle })).toMatchObject({ node: 'b' });
  });

  it('does not take an empty pool in the place of the old one for a deletion that is done', async () => {
    const { a, hq } = await cluster({}, { a: 'one' });
    const handle = await hq.create('data', { requisite: [on('a')] });
    Object.assign(a.host.storage, { poolId: 'bare' }).disks.clear();
    await pass(62_000);
    await expect(hq.controller.deleteVolume({ handle })).rejects.toMatchObject(refusal('Unavailable', 'the pool that'));
  });

  it('follows the pool of a dead node by its id', async () => {
    const { a, b, hq } = await cluster({}, { a: 'one' });
    const handle = await hq.create('data', { requisite: [on('a')] });
    a.kill();
    Object.assign(b.host.storage, { poolId: 'one' }).disks.set('data', a.host.storage.disks.get('data'));
    await pass(62_000);
    expect(await hq.controller.getVolume({ handle })).toMatchObject({ node: 'b' });
  });

  it("sets and lifts a fence on the volume's own node, and does not call it fenced while that is silent", async () => {
    const { world, a, b, hq } = await cluster({ reach: 'volume' });
    const [one, two] = [
      await hq.create('one', { requisite: [on('a')] }),
      await hq.create('two', { requisite: [on('b')] }),
    ];
    await Promise.all([a.use(one), b.use(two)]);
    await hq.fence('a');
    expect([a, hq].map(({ host }) => host.storage.fenced.size)).toEqual([1, 0]);
    a.faults.unfence = () => Promise.reject(new Unavailable('Not now.'));
    await a.leave(one);
    await pass(1000);
    a.faults = {};
    await pass(31_000);
    expect([a.host.storage.fenced.size, hq.steps.includes('unfence')]).toEqual([0, false]);

    b.kill();
    await pass(12_000);
    await expect(hq.fence('b')).rejects.toMatchObject(refusal('Unavailable', 'Node b is silent'));
    expect(world.holders()).toMatchObject([{ node: 'b', state: 'revoking' }]);
  });

  it('answers as one machine would for static volumes, capacity and the names of snapshots', async () => {
    const { b, hq } = await cluster({ without: [] });
    const { controller } = hq;
    b.host.storage.plant('theirs');
    expect(await controller.validateVolume({ handle: 'theirs', usages: [RWO] })).toEqual({});
    await expect(controller.validateVolume({ handle: 'none', usages: [RWO] })).rejects.toMatchObject(
      refusal('NotFound'),
    );
    expect(await controller.capacity({ parameters: { maxSize: '1Gi' } })).toEqual({
      available: 100 * GIB,
      largest: GIB,
    });

    const [one, two] = [
      await hq.create('one', { requisite: [on('a')] }),
      await hq.create('two', { requisite: [on('b')] }),
    ];
    await controller.createSnapshot({ name: 'nightly', volume: one });
    await expect(controller.createSnapshot({ name: 'nightly', volume: two })).rejects.toMatchObject(
      refusal('AlreadyExists'),
    );
  });

  it('lists the snapshots of a silent node as they were taken', async () => {
    const { a, hq } = await cluster();
    const volume = await hq.create('data', { requisite: [on('a')] });
    const snapshot = await hq.controller.createSnapshot({ name: 'nightly', volume });
    a.kill();
    await pass(12_000);
    expect(await hq.controller.listSnapshots()).toEqual([snapshot]);
  });

  it('places a name anew once the node of an unfinished attempt has left the cluster', async () => {
    const { world, a, hq, where } = await cluster();
    a.faults.create = () => a.kill();
    const request = { name: 'data', usages: [RWO], preferred: [on('a')] };
    await expect(settled(hq.controller.createVolume(request, { timeoutMs: 3000 }))).rejects.toMatchObject(
      refusal('Timeout'),
    );
    world.records.force('nodes', 'a', undefined);
    await pass(0);
    await hq.controller.createVolume(request);
    expect(where('data')).toEqual(['b']);
  });

  describe('with a controller whose watch has not yet shown a new node', () => {
    async function behind() {
      const { world, a, hq, where } = await cluster();
      await hq.create('warm-up');
      const catchUp = world.records.lag('nodes');
      const c = await world.start('c', 'node');
      await pass(0);
      return { world, a, c, hq, where, catchUp, other: await world.start('hq2', 'controller') };
    }

    it('places a volume there once the watch shows it', async () => {
      const { c, hq, catchUp } = await behind();
      const creating = hq.create('data', { requisite: [on('c')] });
      setTimeout(catchUp, 500);
      await settled(creating);
      expect(c.host.storage.disks.has('data')).toBe(true);
    });

    it("makes no second volume for another controller's unfinished attempt", async () => {
      const { c, hq, other, where } = await behind();
      c.faults.create = (effect) => other.kill() && effect();
      other.create('data', { preferred: [on('c')] }).catch(() => undefined);
      await pass(0);
      await expect(settled(hq.create('data'))).rejects.toMatchObject(refusal('Unavailable', 'behind the store'));
      expect([c.host.storage.disks.has('data'), where('data')]).toEqual([true, []]);
    });

    it('takes no replica for a volume that is there', async () => {
      const { a, c, hq, other, where } = await behind();
      const handle = await other.create('data', { requisite: [on('c')] });
      a.host.storage.disks.set('data', c.host.storage.disks.get('data'));
      await expect(settled(hq.controller.deleteVolume({ handle }))).rejects.toMatchObject(
        refusal('Unavailable', 'behind the store'),
      );
      expect(where('data')).toEqual(['a']);
    });
  });

  it('answers for capacity from what the nodes published', async () => {
    const { a, hq } = await cluster();
    a.host.storage.free = 10 * GIB;
    await pass(62_000);
    expect(await hq.controller.capacity({})).toEqual({ available: 110 * GIB, largest: 100 * GIB });
    expect(await hq.controller.capacity({ topology: on('a') })).toMatchObject({ available: 10 * GIB });
    expect(await hq.controller.capacity({ parameters: { pool: 'tape' } })).toMatchObject({ available: 0 });
  });

  const nodes = [
    ['a', 'east', 10],
    ['b', 'east', 30],
    ['c', 'west', 20],
  ].map(([name, zone, free]) => ({
    name,
    topology: { zone, ...on(name) },
    pools: [{ name: 'tank', free, health: 'healthy' }],
  }));
  it.each([
    [{}, 'b c a'],
    [{ requisite: [{ zone: 'east' }] }, 'b a'],
    [{ preferred: [on('a'), { zone: 'west' }] }, 'a c b'],
    [{ requisite: [{ zone: 'north' }] }, ''],
  ])('ranks nodes for %j as "%s"', (request, ranking) => {
    expect(rankNodes(nodes, request, 'tank/k8s', () => 0).join(' ')).toBe(ranking);
  });
});

describe("a node's record", () => {
  const recordOf = (world) => world.records.select({ collection: 'nodes', key: 'a' })[0];

  it('is written only when something differs, and soon after a change of its own', async () => {
    const { world, a, hq } = await cluster();
    const { revision } = recordOf(world);
    await pass(200_000);
    expect(recordOf(world).revision).toBe(revision);
    a.host.storage.free = 5 * GIB;
    await hq.create('data', { requisite: [on('a')] });
    await pass(1500);
    expect(recordOf(world).value.pools).toMatchObject([{ free: 5 * GIB }]);
  });

  it.each([undefined, { version: 1, name: 'vandal' }])('is restored after it is set to %j', async (value) => {
    const { world } = await cluster();
    const before = recordOf(world).value;
    world.records.force('nodes', 'a', value);
    await pass(1500);
    expect(recordOf(world).value).toEqual(before);
  });

  it('is left alone if a newer Hawser wrote it', async () => {
    const { world } = await cluster();
    world.records.force('nodes', 'a', { version: 2 });
    await pass(70_000);
    expect(recordOf(world).value).toEqual({ version: 2 });
  });

  it('shows when its figures are stale, and when they no longer are', async () => {
    const { a, b, hq } = await cluster();
    a.offline = true;
    b.faults.describe = forever;
    await pass(75_000);
    expect(await hq.nodes.list()).toMatchObject([
      { stale: expect.stringMatching('silent') },
      { stale: expect.stringMatching('pools could not be read'), pools: [{ name: 'main' }] },
    ]);
    Object.assign(a, { offline: false });
    b.faults = {};
    await pass(75_000);
    expect((await hq.nodes.list()).map(({ stale }) => stale)).toEqual([undefined, undefined]);
  });
});

describe('a service', () => {
  it('has its agents initialise once, configure, and drop what is no longer wanted', async () => {
    const { world, a, hq } = await cluster();
    const seen = [];
    let wanted = { banner: 'hello' };
    a.register({
      name: 'motd',
      agent: { initialise: async () => seen.push('init'), configure: async (items) => seen.push(items) },
    });
    await pass(0);
    hq.register({
      name: 'motd',
      leader: {
        watches: [{ collection: 'holds', key: 'cue' }],
        refresh: (peers, call) => peers.assign('a', wanted, call),
      },
    });
    await pass(0);
    wanted = {};
    world.records.force('holds', 'cue', { version: 1 });
    await pass(0);
    expect(seen).toEqual(['init', {}, { banner: 'hello' }, {}]);
  });

  it('has its leader refreshed as nodes join, go silent and leave, with triggers merged', async () => {
    const { world, a, hq } = await cluster();
    const views = [];
    const refresh = async (peers, call) => {
      views.push(
        peers
          .members()
          .map(({ node, silent }) => node + (silent ? '?' : ''))
          .join(' '),
      );
      await sleep(1000, call.signal);
    };
    hq.register({ name: 'census', leader: { refresh } });
    await pass(0);
    for (const node of ['c', 'd', 'e']) await world.start(node, 'node');
    await pass(3000);
    expect(views).toEqual(['a b', 'a b c d e']);
    a.kill();
    await pass(15_000);
    world.records.force('nodes', 'a', undefined);
    await pass(2000);
    expect([...new Set(views.slice(2))]).toEqual(['a? b c d e', 'b c d e']);
  });

  it("gives its leader an agent's outcome, or its error, and retries a refresh that failed", async () => {
    const { a, hq } = await cluster();
    const outcomes = [];
    const perform = async (work) => (outcomes.length === 0 ? Promise.reject(new NoSpace('Not yet.')) : { echo: work });
    a.register({ name: 'echo', agent: { perform } });
    const refresh = (peers, call) =>
      peers.ask('a', [1, null], call).then(
        (result) => outcomes.push(result),
        (error) => outcomes.push(error.code) && Promise.reject(error),
      );
    hq.register({ name: 'echo', leader: { refresh } });
    await pass(1000);
    expect(outcomes).toEqual(['NoSpace', { echo: [1, null] }]);
  });

  it('has the outcomes that a dead leader left removed', async () => {
    const { world, a } = await cluster();
    const doomed = await world.start('hq2', 'controller');
    a.register({ name: 'echo', agent: { perform: async () => doomed.kill() } });
    doomed.register({ name: 'echo', leader: { refresh: (peers, call) => peers.ask('a', 1, call) } });
    await pass(1000);
    expect(world.records.values('tasks')).toMatchObject([{ state: 'done' }]);
    await pass(125_000);
    expect(world.records.values('tasks')).toEqual([]);
  });
});

import { describe, expect, it } from '@jest/globals';
import { Unavailable } from '../src/index.js';
import { RWO, forever, pass, refusal, settled, twoNodes, useVirtualClock } from './rig/world.js';

useVirtualClock();

const ROX = { mode: 'ReadOnlyMany' };
const failing = (message) => () => Promise.reject(new Unavailable(message));

describe('rule 1: one writer', () => {
  it('refuses a second node, naming the holder and the next step, until the first has left', async () => {
    const { a, b, handle } = await twoNodes();
    await a.use(handle);
    await expect(b.stage(handle)).rejects.toMatchObject(
      refusal('InUse', /node a .*pod shop\/web.*hawser volume fence/),
    );
    expect(b.steps).not.toContain('attach');
    await a.leave(handle);
    await b.use(handle);
  });

  it('knows a volume by its id, however it is addressed', async () => {
    const { a, b, handle } = await twoNodes();
    await a.use(handle);
    await expect(b.mounts.mount({ path: '/pods/x', attributes: { image: 'data' } })).rejects.toMatchObject(
      refusal('InUse', 'node a'),
    );
  });

  it('lets readers share a volume, and keeps a writer from them', async () => {
    const { world, a, b, handle } = await twoNodes();
    await a.use(handle).then(() => a.leave(handle));
    await Promise.all([a.use(handle, 'one', ROX), b.use(handle, 'two', ROX)]);
    expect(b.host.mounts.get('/pods/two').options).toBe('ro');
    await expect((await world.start('c')).stage(handle)).rejects.toMatchObject(refusal('InUse'));
    await expect(a.mounts.mount({ handle, path: '/pods/writer' })).rejects.toMatchObject(refusal('InUse'));
  });

  it.each([
    [{ kind: 'filesystem', shared: 'yes' }, {}, true],
    [{ kind: 'block', shared: 'yes' }, { block: true }, true],
    [{ kind: 'block', shared: 'yes' }, {}, false],
    [{ kind: 'filesystem' }, {}, false],
  ])('allows ReadWriteMany on %j used as %j: %s', async (parameters, how, allowed) => {
    const { a, b, handle } = await twoNodes({}, { parameters });
    const usage = { mode: 'ReadWriteMany', ...how };
    const outcomes = await Promise.allSettled([
      a.stage(handle, usage),
      b.stage(handle, usage),
      a.create('new', { parameters, usages: [usage] }),
    ]);
    expect(outcomes.map(({ status }) => status === 'fulfilled')).toEqual([allowed, allowed, allowed]);
  });

  it('has one writing node under ReadManyWriteOnce', async () => {
    const { a, b, handle } = await twoNodes({}, { parameters: { kind: 'filesystem', shared: 'true' } });
    const usage = { mode: 'ReadManyWriteOnce' };
    await a.use(handle, 'writer', usage);
    await expect(b.use(handle, 'second', usage)).rejects.toMatchObject(refusal('InUse', 'one writer on node a'));
    await b.publish(handle, 'reader', usage, true);
  });

  it('takes two pods on a node under ReadWriteOnce', async () => {
    const { world, a, handle } = await twoNodes();
    await a.use(handle, 'one').then(() => a.publish(handle, 'two'));
    expect(world.holders()).toMatchObject([{ pods: [{ name: 'one' }, { name: 'two' }] }]);
  });

  it.each([
    ['the first pod', {}, 'ReadWriteOncePod', 'ReadWriteOnce'],
    ['the second pod', {}, 'ReadWriteOnce', 'ReadWriteOncePod'],
    ['the class', { pods: 'one' }, 'ReadWriteOnce', 'ReadWriteOnce'],
  ])('takes one pod when %s says so', async (_who, parameters, first, second) => {
    const { a, handle } = await twoNodes({}, { parameters });
    await a.use(handle, 'one', { mode: first });
    await expect(a.publish(handle, 'two', { mode: second })).rejects.toMatchObject(refusal('InUse', 'pod shop/one'));
    await a.publish(handle, 'one', { mode: first });
  });

  it('attaches once for CSI and Flex together, and lets go with the last of them', async () => {
    const { world, a, handle, disk } = await twoNodes({}, { parameters: { pods: 'many' } });
    await a.use(handle);
    await a.mounts.mount({ handle, path: '/pods/flex' });
    await a.leave(handle);
    expect([a.steps.filter((step) => step === 'attach').length, disk.clients.size, world.holders().length]).toEqual([
      1, 1, 1,
    ]);
    await a.mounts.unmount({ path: '/pods/flex' });
    expect([disk.clients.size, world.holders().length, a.host.mounts.size]).toEqual([0, 0, 0]);
  });

  it('neither overwrites nor acts on a record from a newer Hawser', async () => {
    const { world, a, handle } = await twoNodes();
    world.records.force('holds', 'id-data', { version: 2, tenants: [] });
    await expect(a.stage(handle)).rejects.toMatchObject(refusal('Refused', 'newer Hawser'));
    await expect(a.controller.deleteVolume({ handle })).rejects.toMatchObject(refusal('Refused', 'newer Hawser'));
    expect(world.records.values('holds')).toEqual([{ version: 2, tenants: [] }]);
  });

  it('puts back a hold that was deleted from under a running pod', async () => {
    const { world, a, b, handle } = await twoNodes();
    await a.use(handle);
    world.records.force('holds', 'id-data', undefined);
    await pass(6000);
    await expect(b.stage(handle)).rejects.toMatchObject(refusal('InUse', 'node a'));
    expect(world.holders()).toMatchObject([{ client: 'client-1' }]);
  });

  it('keeps a hold whose note was lost, since its mounts may live on', async () => {
    const { world, a, handle, disk } = await twoNodes();
    await a.use(handle);
    a.kill();
    a.host.journal.clear();
    const again = await world.start('a');
    await pass(20_000);
    await expect(again.mounts.mount({ handle, path: '/pods/x' })).rejects.toMatchObject(refusal('InUse', 'no record'));
    expect([world.holders().length, disk.clients.size]).toEqual([1, 1]);
  });
});

describe('rule 2: hold, attach, record the client, and only then write', () => {
  const of = (steps, ...wanted) => steps.filter((step) => wanted.includes(step));

  it('goes in that order, and backwards to release', async () => {
    const { a, handle } = await twoNodes();
    await a.stage(handle);
    await a.unstage(handle);
    expect(of(a.steps, 'put holds', 'attach', 'format', 'mount', 'unmount', 'detach', 'delete holds').join(', ')).toBe(
      'put holds, attach, put holds, format, mount, unmount, detach, delete holds',
    );
  });

  it('detaches and never mounts if the hold is revoked before the client is on record', async () => {
    const { world, a, b, handle, disk } = await twoNodes();
    a.faults.identify = (effect) => b.fence('a').then(effect);
    await expect(a.stage(handle)).rejects.toMatchObject(refusal('InUse', 'revoked'));
    expect([of(a.steps, 'format', 'mount'), disk.clients.size, world.holders()]).toEqual([[], 0, []]);
  });

  it('detaches and never mounts if the store is lost, and releases once it is back', async () => {
    const { world, a, handle, disk } = await twoNodes();
    a.faults.identify = (effect) => {
      a.offline = true;
      return effect();
    };
    await expect(a.stage(handle)).rejects.toMatchObject(refusal('Unavailable', 'store'));
    expect([of(a.steps, 'format', 'mount'), disk.clients.size, world.holders().length]).toEqual([[], 0, 1]);
    a.offline = false;
    await pass(6000);
    expect(world.holders()).toEqual([]);
  });

  it('keeps the hold of a failed attach until the detach is confirmed', async () => {
    const { world, a, b, handle } = await twoNodes();
    a.faults = { mount: failing('no mount'), detach: failing('no detach') };
    await expect(a.stage(handle)).rejects.toThrow('no mount');
    await pass(60_000);
    await expect(b.stage(handle)).rejects.toMatchObject(refusal('InUse'));
    a.faults = {};
    await pass(6000);
    expect(world.holders()).toEqual([]);
  });

  it('releases a hold whose write landed long after it was given up', async () => {
    const { world, a, handle } = await twoNodes();
    a.faults['put holds'] = (effect) => setTimeout(effect, 9000) && failing('no answer')();
    await expect(a.stage(handle)).rejects.toThrow('no answer');
    await pass(9000);
    expect(world.holders()).toHaveLength(1);
    await pass(6000);
    expect(world.holders()).toEqual([]);
  });
});

describe('rule 3: no takeover without a fence', () => {
  it("takes nothing from a node for its silence, or for the controller's unpublish", async () => {
    const { a, b, handle } = await twoNodes();
    await a.use(handle);
    a.kill();
    await b.controller.withdraw({ handle, node: 'a' });
    await pass(600_000);
    await expect(b.stage(handle)).rejects.toMatchObject(refusal('InUse', 'node a'));
    await expect(b.controller.grant({ handle, node: 'b', usage: RWO })).rejects.toMatchObject(
      refusal('InUse', 'node a'),
    );
  });

  it('fences the recorded client, hands the volume on, and lifts the fence only once the old one has detached', async () => {
    const { world, a, b, handle } = await twoNodes();
    await a.use(handle);
    await b.fence('a');
    await b.use(handle);
    await pass(600_000);
    expect([...world.storage.fenced]).toEqual(['client-1']);
    expect(b.steps.filter((step) => step === 'identify')).toHaveLength(1);
    await a.unpublish(handle);
    await pass(0);
    expect([world.storage.fenced.size, a.host.mounts.size, world.holders().map(({ node }) => node)]).toEqual([
      0,
      0,
      ['b'],
    ]);
  });

  it('keeps the volume with its holder while the fence is under way, or has failed, and says why', async () => {
    const { world, a, b, handle } = await twoNodes();
    await a.use(handle);
    b.faults.fence = async () => {
      await expect(b.stage(handle)).rejects.toMatchObject(refusal('InUse', 'being taken'));
      throw new Unavailable('The monitors are down.');
    };
    await expect(b.fence('a')).rejects.toThrow('The monitors are down.');
    await expect(b.stage(handle)).rejects.toMatchObject(refusal('InUse', 'fence failed: The monitors are down'));
    await expect(a.publish(handle, 'late')).rejects.toMatchObject(refusal('InUse', 'revoked'));
    b.faults = {};
    await b.fence('a');
    await b.stage(handle);
    expect(world.records.values('holds')[0].history.map(({ message }) => message)).toEqual(
      [/Revoking.*lost/, /could not be fenced/, /Fenced client client-1/].map((text) => expect.stringMatching(text)),
    );
  });

  it('waits for the old holder to detach after a fence that reaches the whole volume', async () => {
    const { a, b, handle } = await twoNodes({ reach: 'volume' });
    await a.use(handle);
    await b.fence('a');
    await expect(b.stage(handle)).rejects.toMatchObject(refusal('InUse', 'was fenced on node a'));
    await a.leave(handle);
    await b.stage(handle);
  });

  it('takes a new boot id as proof', async () => {
    const { world, a, b, handle } = await twoNodes();
    await a.use(handle);
    a.kill();
    await b.fence('a');
    a.host.reboot();
    a.host.journal.clear();
    await world.start('a');
    await pass(0);
    expect([world.storage.fenced.size, world.holders()]).toEqual([0, []]);
  });

  it('has the leader lift a fence that the node has no right to', async () => {
    const { world, a, b, handle } = await twoNodes();
    await b.use(handle);
    await a.fence('b');
    b.faults.unfence = failing('not allowed');
    await b.leave(handle);
    await pass(0);
    expect([world.storage.fenced.size, world.holders()]).toEqual([0, []]);
  });

  it('leaves no fence behind that lands after its holder has gone', async () => {
    const { world, a, b, handle } = await twoNodes();
    await a.use(handle);
    b.faults.fence = (effect) => a.leave(handle).then(effect);
    await b.fence('a');
    expect([world.storage.fenced.size, world.holders()]).toEqual([0, []]);
  });

  it('fences while an operation on the volume is stuck', async () => {
    const { world, a, handle } = await twoNodes();
    await a.use(handle);
    a.faults.unmount = forever;
    const stuck = a.unpublish(handle);
    await a.fence('a');
    expect(world.storage.fenced.size).toBe(1);
    await expect(settled(stuck)).rejects.toMatchObject(refusal('Timeout'));
  });

  it('never takes a volume if the back end cannot fence', async () => {
    const { a, b, handle } = await twoNodes({ without: ['fencer'] });
    await a.use(handle);
    await expect(b.fence('a')).rejects.toMatchObject(refusal('Unsupported'));
    await expect(b.stage(handle)).rejects.toMatchObject(refusal('InUse'));
  });

  it.each([{ without: ['fencer'] }, { reach: 'volume' }])('refuses failover: auto with %j', async (options) => {
    const { a } = await twoNodes(options);
    await expect(a.create('new', { parameters: { failover: 'auto' } })).rejects.toMatchObject(
      refusal('InvalidArgument', 'cannot fence'),
    );
  });

  it("checks the right to fence with the back end's own credentials, not the call's", async () => {
    const { a } = await twoNodes();
    a.faults.verify = (_effect, call) => Promise.reject(new Error(`Saw ${Object.keys(call.secrets).length} secrets.`));
    const request = { name: 'new', usages: [RWO], parameters: { Failover: 'Auto' } };
    await expect(a.controller.createVolume(request, { secrets: { key: 'mighty' } })).rejects.toMatchObject(
      refusal('InvalidArgument', 'refused. .*Saw 0 secrets'),
    );
  });
});

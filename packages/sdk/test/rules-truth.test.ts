import { describe, expect, it } from '@jest/globals';
import { MountTable, PermissionDenied, Unavailable, abortable, sleep } from '../src/index.js';
import { GIB } from './rig/memory-backend.js';
import { RWO, World, forever, pass, refusal, settled, twoNodes, useVirtualClock } from './rig/world.js';

useVirtualClock();

const ONE_POD = { mode: 'ReadWriteOncePod' };
const count = ({ steps }, name) => steps.filter((step) => step === name).length;

describe('rule 12: only an answer is an answer', () => {
  it.each([
    [{ kind: 'block', path: '/dev/data' }, 'device'],
    [{ kind: 'block', device: '' }, 'device'],
    [{ kind: 'directory', path: '' }, 'path'],
    [{ kind: 'disk' }, 'kind'],
  ])('writes nothing to the source %j', async (source, field) => {
    const { world, a, handle, disk } = await twoNodes();
    a.faults.attach = () => source;
    await expect(a.stage(handle)).rejects.toMatchObject(refusal('Internal', `attach\\(\\) .* wrong at "${field}"`));
    expect([disk.formats, world.holders()]).toEqual([0, []]);
  });

  it.each(['', 0, false, {}])('does not take %j for "no such volume"', async (answer) => {
    const { a, handle } = await twoNodes();
    a.faults.get = () => answer;
    await expect(a.controller.deleteVolume({ handle })).rejects.toMatchObject(refusal('Internal', 'get\\(\\)'));
  });

  it.each([undefined, NaN, GIB])('does not take %j for an expansion', async (answer) => {
    const { a, handle } = await twoNodes();
    a.faults.expand = () => answer;
    await expect(a.controller.expandVolume({ handle, size: { required: 2 * GIB } })).rejects.toMatchObject(
      refusal('Internal'),
    );
  });

  it('does not say that a copy was never made while it cannot look', async () => {
    const { world, a, handle } = await twoNodes();
    const clone = () => a.create('clone', { origin: { kind: 'volume', handle } });
    await clone();
    await a.controller.deleteVolume({ handle });
    world.storage.disks.values = () => {
      throw new Unavailable('The storage is down.');
    };
    await expect(clone()).rejects.toMatchObject(refusal('Unavailable'));
  });

  it.each([
    [forever, expect.stringMatching('Pool main does not answer')],
    [() => Promise.reject(new PermissionDenied('No credentials.')), undefined],
  ])('calls a pool healthy only if it has answered, or may not be asked', async (describe, problem) => {
    const { a, handle } = await twoNodes();
    a.faults.describe = describe;
    expect((await settled(a.controller.getVolume({ handle }))).problem).toEqual(problem);
  });
});

describe('rule 13: the kernel is the witness', () => {
  const move = ({ host: { mounts } }, from, to) => mounts.set(to, mounts.get(from)).delete(from);

  it('keeps a second pod and a second node from a volume whose mount has moved', async () => {
    const { a, b, handle } = await twoNodes();
    await a.use(handle, 'web', ONE_POD);
    move(a, '/pods/web', '/moved/web');
    await pass(20_000);
    await a.unpublish(handle);
    await expect(a.publish(handle, 'two', ONE_POD)).rejects.toMatchObject(refusal('InUse', '/moved/web'));
    await expect(a.unstage(handle)).rejects.toMatchObject(refusal('InUse', '/moved/web'));
    await expect(b.stage(handle)).rejects.toMatchObject(refusal('InUse', 'node a'));
    a.host.mounts.delete('/moved/web');
    await a.unstage(handle).then(() => b.use(handle));
  });

  it('lets go of a raw volume whose note was lost, and does not say so before the ledger has answered', async () => {
    const { world, a, handle, disk } = await twoNodes();
    await a.stage(handle, { ...RWO, block: true });
    a.kill();
    Object.assign(a.host, { reused: true }).journal.clear();
    const again = await world.start('a', 'all', { offline: true });
    await expect(again.unstage(handle)).rejects.toMatchObject(refusal('Unavailable'));
    again.offline = false;
    await again.unstage(handle);
    expect([disk.clients.size, world.holders()]).toEqual([0, []]);
  });

  it('lets go of an unused volume whose note was lost once the ledger is back, with nobody asking', async () => {
    const { world, a, handle, disk } = await twoNodes();
    await a.stage(handle, { ...RWO, block: true });
    a.kill();
    Object.assign(a.host, { reused: true }).journal.clear();
    const again = await world.start('a', 'all', { offline: true });
    await pass(120_000);
    expect(world.holders()).toHaveLength(1);
    again.offline = false;
    await pass(60_000);
    expect([disk.clients.size, world.holders()]).toEqual([0, []]);
  });

  it("leaves alone what is at a stage's path after a reboot", async () => {
    const { world, a, handle } = await twoNodes();
    await a.stage(handle);
    a.kill();
    a.host.reboot();
    a.host.mounts.set(`/staging/${handle}`, { what: '/dev/data', options: 'rw' });
    await world.start('a');
    await pass(6000);
    expect([a.host.mounts.size, world.holders()]).toEqual([1, []]);
  });

  it.each(['/srv', '/data', '/data/engine/memory/helpers'])('hides nothing by a mount at %s', async (path) => {
    const { world, a, handle } = await twoNodes();
    a.host.mounts.set('/srv/home', { what: '/dev/home', options: 'rw' });
    await expect(a.mounts.mount({ handle, path })).rejects.toMatchObject(refusal('Refused', /srv\/home|would hide/));
    expect([a.host.mounts.size, world.holders()]).toEqual([1, []]);
  });

  const table = new MountTable(
    [
      '1 1 8:1 / / rw - ext4 /dev/sda rw',
      '2 1 7:0 / /k/pod/mount rw - ext4 /dev/loop0 rw',
      '3 1 0:9 / /k/pod rw - tmpfs none rw',
      '4 1 8:1 /k /host rw - ext4 /dev/sda rw',
      '5 4 7:0 / /host/pod/mount rw - ext4 /dev/loop0 rw',
      '6 5 0:8 / /host/pod/mount rw - tmpfs none rw',
    ].join('\n'),
  );
  it.each([
    ['/k/pod/mount', '3'],
    ['/host/pod/mount/file', '6'],
    ['/k', '1'],
  ])('finds that %s leads to mount %s', (path, id) => {
    expect(table.containing(path).id).toBe(id);
  });

  it('knows a mount that propagation has copied by its mount point', () => {
    expect(table.all('/dev/loop0').map((mount) => table.mountPointOf(mount))).toEqual([
      '8:1 /k/pod/mount',
      '8:1 /k/pod/mount',
    ]);
  });
});

describe('rule 14: healthy means usable', () => {
  const dead = { state: 'dead', problem: 'The helper has ended.' };

  it('shows a dead attachment on its node and on every controller, until it works again', async () => {
    const { world, a, b, handle } = await twoNodes();
    await a.use(handle);
    world.storage.fault = dead;
    await pass(6000);
    const seen = async () => [
      a.health().volumes[0].problem,
      (await b.controller.getVolume({ handle })).problem,
      (await b.controller.listVolumes())[0].problem,
      (await a.mounts.stats({ handle, path: '/pods/web' })).problem,
    ];
    expect(await seen()).toEqual(Array(4).fill(expect.stringMatching('The helper has ended')));
    world.storage.fault = undefined;
    await pass(6000);
    expect(await seen()).toEqual(Array(4).fill(undefined));
  });

  it('marks a dead attachment on its hold, and none that is stuck', async () => {
    const { world, a, handle } = await twoNodes();
    await a.use(handle);
    const marks = [];
    for (const fault of [{ state: 'stuck', problem: 'It is slow.' }, dead, undefined]) {
      world.storage.fault = fault;
      await pass(6000);
      marks.push(world.holders()[0].dead);
    }
    expect(marks).toEqual([undefined, true, undefined]);
  });

  it.each([
    ['does not answer', (a) => (a.faults.get = forever), 'no answer'],
    ['has lost the volume', (a) => (a.faults.get = () => undefined), 'no longer exists'],
    ['is full', (a) => (a.faults.get = async (get) => ({ ...(await get()), problem: 'It is full.' })), 'is full'],
    ['has a failed pool', (a) => (a.host.storage.health = 'failed'), 'Pool main has failed'],
  ])('withholds that mark from "failover: auto" while the storage %s', async (_how, spoil, reason) => {
    const { world, a, handle } = await twoNodes({}, { parameters: { failover: 'auto' } });
    await a.use(handle);
    spoil(a);
    world.storage.fault = dead;
    await pass(30_000);
    expect(world.holders()[0].dead).toBeUndefined();
    expect(world.holders()[0].condition).toMatch(new RegExp(`helper has ended.*cannot be mounted anew yet.*${reason}`));
  });

  it('gives "failover: auto" that mark once the storage answers, and then writes no more', async () => {
    const { world, a, handle } = await twoNodes({}, { parameters: { failover: 'auto' } });
    await a.use(handle);
    a.faults.get = () => Promise.reject(new Unavailable('It is down.'));
    world.storage.fault = dead;
    await pass(6000);
    delete a.faults.get;
    a.faults.describe = () => Promise.reject(new PermissionDenied('Not for nodes.'));
    await pass(6000);
    expect(world.holders()).toMatchObject([{ dead: true, condition: dead.problem }]);
    a.steps.length = 0;
    await pass(60_000);
    expect(a.steps.filter((step) => step.includes('holds') && step !== 'list holds')).toEqual([]);
  });

  it('names the pods that keep a dead attachment, and attaches afresh once they have gone', async () => {
    const { world, a, handle } = await twoNodes();
    await a.use(handle, 'one').then(() => a.publish(handle, 'two'));
    world.storage.fault = dead;
    a.faults.detach = (effect) => delete world.storage.fault && effect();
    await expect(a.publish(handle, 'new')).rejects.toMatchObject(
      refusal('InUse', 'shop/one, pod shop/two. The helper has ended'),
    );
    await a.unpublish(handle, 'one').then(() => a.unpublish(handle, 'two'));
    await a.publish(handle, 'new');
    expect([count(a, 'attach'), world.holders()]).toMatchObject([2, [{ client: 'client-2', pods: [{ name: 'new' }] }]]);
  });

  it('gives no pod an attachment that is dead again at once', async () => {
    const { world, a, handle } = await twoNodes();
    await a.stage(handle);
    world.storage.fault = dead;
    await expect(a.publish(handle)).rejects.toMatchObject(refusal('Unavailable', 'would not work'));
    expect(a.host.mounts.has('/pods/web')).toBe(false);
  });

  it.each(['check', 'usage'])(
    'neither hands out nor detaches a volume whose %s hangs, and asks it only once',
    async (step) => {
      const { a, handle } = await twoNodes();
      await a.use(handle);
      let asked = 0;
      a.faults[step] = (_effect, call) => {
        asked += 1;
        return step === 'check' ? forever() : abortable(forever(), call.signal).finally(() => (asked -= 1));
      };
      await expect(settled(a.publish(handle, 'new'))).rejects.toMatchObject(refusal('Unavailable', 'no answer'));
      await pass(62_000);
      expect([asked <= 1, count(a, 'detach'), a.health().volumes[0].problem]).toEqual([
        true,
        0,
        expect.stringMatching('no answer'),
      ]);
    },
  );

  it("gives no writer a volume on a node's failed pool", async () => {
    const { a, handle } = await twoNodes({ scope: 'node' }, { requisite: [{ 'hawser.dev/node': 'a' }] });
    await a.stage(handle);
    a.host.storage.health = 'failed';
    await pass(6000);
    await expect(a.publish(handle)).rejects.toMatchObject(refusal('Unavailable', 'Pool main is failed'));
  });

  it('restarts a background task that fails, and shows it until it runs', async () => {
    const a = await new World().start('a');
    const signals = [];
    a.supervise('sweeping', async (signal) => {
      if (signals.push(signal) < 3) throw new Error('No broom.');
      await sleep(1e9, signal);
    });
    await pass(5000);
    expect(a.health().tasks).toEqual([{ name: 'sweeping', problem: 'No broom.' }]);
    await pass(10_000);
    expect([a.health().tasks, signals.map(({ aborted }) => aborted)]).toEqual([[], [true, true, false]]);
  });

  it('unmounts although its state can no longer be written, and mounts nothing new', async () => {
    const { world, a, handle, disk } = await twoNodes();
    await a.use(handle);
    a.faults.note = () => Promise.reject(new Unavailable('The disk is read-only.'));
    await a.leave(handle);
    expect([a.host.mounts.size, disk.clients.size, world.holders()]).toEqual([0, 0, []]);
    await expect(a.stage(handle)).rejects.toThrow('read-only');
  });
});

describe('bounds', () => {
  it('unmounts a volume while it is being cloned', async () => {
    const { a, handle, disk } = await twoNodes();
    await a.use(handle);
    a.faults.clone = forever;
    void a.create('clone', { origin: { kind: 'volume', handle } });
    await pass(0);
    await a.leave(handle);
    expect(disk.clients.size).toBe(0);
  });

  it('caps creation and expansion at the maxSize of the class', async () => {
    const parameters = { MaxSize: '2Gi' };
    const { a, handle } = await twoNodes({}, { parameters });
    const expand = (required) => a.controller.expandVolume({ handle, size: { required } });
    const tooLarge = refusal('OutOfRange', '"maxSize" of its class is 2Gi');
    await expect(a.create('big', { parameters, size: { required: 3 * GIB } })).rejects.toMatchObject(tooLarge);
    await expect(expand(3 * GIB)).rejects.toMatchObject(tooLarge);
    expect(await expand(2 * GIB)).toMatchObject({ size: 2 * GIB });
  });

  it.each([
    [{ maxSize: '10' }, 'Give a unit'],
    [{ maxSize: 'plenty' }, '"maxSize" is wrong'],
    [{ kind: 'filesystem', mkfsOptions: '-i 4096' }, 'for block volumes'],
  ])('refuses the class %j', async (parameters, message) => {
    const a = await new World().start('a');
    await expect(a.create('data', { parameters })).rejects.toMatchObject(refusal('InvalidArgument', message));
  });

  it.each([
    ['data.db-0', { name: 'data.db-0', namespace: 'shop' }],
    ['a,contents=used', undefined],
  ])('notes the claim %j on its volume if it can be a label, and takes a retry without it', async (name, claim) => {
    const a = await new World().start('a');
    const parameters = { 'csi.storage.k8s.io/pvc/name': name, 'csi.storage.k8s.io/pvc/namespace': 'shop' };
    const handle = await a.create('data', { parameters });
    expect(await a.create('data')).toBe(handle);
    expect((await a.controller.getVolume({ handle })).claim).toEqual(claim);
  });

  it.each(['secretId', 'accessKeyID', 'tokenName'])('blanks out the secret %s', async (key) => {
    const { a, handle } = await twoNodes();
    a.faults.attach = () => Promise.reject(new Error('hunter2 is wrong.'));
    await expect(a.stage(handle, RWO, { secrets: { [key]: 'hunter2' } })).rejects.toThrow('*** is wrong');
  });
});

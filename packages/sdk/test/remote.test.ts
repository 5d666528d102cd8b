// What the engine does for a back end that declares traits.
import { describe, expect, it } from '@jest/globals';
import { TASK_FORMAT } from '../src/cluster/formats.js';
import { Unavailable } from '../src/index.js';
import { sleep } from '../src/util/index.js';
import { GIB } from './rig/memory-backend.js';
import { MemoryServer } from './rig/memory-server.js';
import { RWO, World, forever, pass, refusal, settled, useVirtualClock } from './rig/world.js';

useVirtualClock();

const TRAITS = {
  sizeStep: GIB,
  assignedIds: true,
  snapshotsGoWithVolume: true,
  unknownCapacity: true,
  labels: 'store',
  credentials: 'controller',
  connectors: ['iscsi'],
};
const RAW = { ...RWO, block: true };

/** A controller, and two nodes that the server does not answer. */
async function site(traits = {}) {
  const server = new MemoryServer({ ...TRAITS, ...traits });
  server.strangers = ['a', 'b'];
  const world = new World({ storage: server });
  const [hq, a, b] = [
    await world.start('hq', 'controller'),
    await world.start('a', 'node'),
    await world.start('b', 'node'),
  ];
  const grant = (node, handle, usage = RWO) => hq.controller.grant({ handle, node: node.machine.node, usage });
  const labelRows = () => [...world.records.rows.values()].filter(({ key }) => key.startsWith('labels/'));
  return {
    world,
    server,
    hq,
    a,
    b,
    grant,
    labelRows,
    disk: (handle) => server.disks.get(handle.split(':').at(-1)),
    use: async (node, handle, usage = RWO) => (await grant(node, handle, usage), node.use(handle, 'web', usage)),
    /** Returns a function that puts the labels back as they are now. */
    backUp() {
      const saved = labelRows();
      return () => {
        for (const { collection, key } of labelRows()) world.records.force(collection, key, undefined);
        for (const { collection, key, text, tags } of saved)
          world.records.force(collection, key, JSON.parse(text), tags);
      };
    },
  };
}

describe('labels in the store', () => {
  it('serve a volume from its creation to its deletion, and leave no record', async () => {
    const { hq, a, b, use, disk, labelRows, server } = await site();
    const handle = await hq.create('data', { parameters: { failover: 'auto' } });
    expect(await hq.create('data', { parameters: { failover: 'auto' } })).toBe(handle);
    await expect(hq.create('data')).rejects.toMatchObject(refusal('AlreadyExists'));
    for (const node of [a, b]) await use(node, handle).then(() => node.leave(handle));
    expect(disk(handle)).toMatchObject({
      formats: 1,
      scans: 1,
      labels: {},
      name: expect.stringMatching(/^data-hw[0-9a-f]{22}$/),
    });
    expect(await hq.controller.listVolumes()).toMatchObject([{ handle, name: 'data', failover: 'auto' }]);
    await hq.controller.deleteVolume({ handle });
    expect([server.disks.size, labelRows()]).toEqual([0, []]);
  });

  it("do not reach somebody else's volume, even of the same name", async () => {
    const { hq, server } = await site();
    const handle = `hv1:server::${server.plant('data').ref}`;
    expect(await hq.create('data')).not.toBe(handle);
    await expect(hq.controller.getVolume({ handle })).rejects.toMatchObject(refusal('NotFound'));
    await hq.controller.deleteVolume({ handle });
    expect(server.disks.size).toBe(2);
  });

  it('can be lost: the volume still opens, is never formatted, and can be deleted', async () => {
    const { hq, a, use, disk, backUp, server } = await site();
    const lose = backUp();
    const [files, raw] = [await hq.create('files'), await hq.create('raw')];
    await use(a, files).then(() => a.leave(files));
    lose();
    await use(a, files).then(() => a.leave(files));
    await expect(use(a, raw)).rejects.toMatchObject(refusal('Refused', 'may hold data'));
    expect([files, raw]).not.toContain(await hq.create('raw'));
    expect([disk(files).formats, disk(raw).formats]).toEqual([1, 0]);
    await hq.controller.deleteVolume({ handle: files });
    expect(server.disks.size).toBe(2);
  });

  it.each([
    ['an intact filesystem', RWO, {}, undefined],
    ['a filesystem whose superblock is gone', RWO, { fs: undefined, data: true }, 'Refused'],
    ['raw data', RAW, { data: true }, 'Refused'],
  ])('can be restored to any earlier state without %s being formatted', async (_what, usage, contents, code) => {
    const { hq, a, b, use, disk, backUp } = await site();
    const backups = [];
    const record = async (effect) => [backups.push(backUp()), await effect(), backups.push(backUp())][1];
    hq.faults['put tasks'] = record;
    const handle = await hq.create();
    await use(a, handle, usage).then(() => a.leave(handle));
    delete hq.faults['put tasks'];
    const { formats } = Object.assign(disk(handle), contents);
    expect(backups.length).toBeGreaterThan(6);
    for (const restore of backups) {
      for (const node of [a, b]) {
        restore();
        expect(
          await use(node, handle).then(
            () => node.leave(handle),
            (error) => error.code,
          ),
        ).toBe(code);
      }
    }
    expect(disk(handle).formats).toBe(formats);
  });

  it("believe the server that a volume is empty, but not that a used one's copy is", async () => {
    const { hq, a, use, disk, backUp } = await site();
    const handle = await hq.create();
    const restore = backUp();
    disk(handle).empty = true;
    await use(a, handle).then(() => a.leave(handle));
    expect([disk(handle).formats, disk(handle).scans]).toEqual([1, undefined]);
    Object.assign(disk(handle), { empty: false, fs: undefined, data: true });
    restore();
    const snapshot = await hq.controller.createSnapshot({ name: 'nightly', volume: handle });
    const copy = await hq.create('copy', { origin: { kind: 'snapshot', handle: snapshot.handle } });
    disk(copy).empty = true;
    await expect(use(a, copy)).rejects.toMatchObject(refusal('Refused', 'restored from a backup'));
  });

  it('let only the node whose mkfs was cut short start it over', async () => {
    const { world, hq, a, b, use, disk } = await site();
    const handle = await hq.create();
    a.faults.format = () => (Object.assign(disk(handle), { data: true }), a.kill(), forever());
    void use(a, handle).catch(() => undefined);
    await pass(0);
    const again = await world.start('a', 'node');
    await pass(6000);
    await expect(use(b, handle)).rejects.toMatchObject(refusal('Refused', 'cut short on another node'));
    await use(again, handle);
    expect(disk(handle).formats).toBe(1);
  });

  it('leave an unfinished XFS to the node that began it', async () => {
    const { hq, a, b, use, disk } = await site();
    const handle = await hq.create();
    a.faults.format = () => (
      Object.assign(disk(handle), { fs: 'xfs', unfinished: true }),
      Promise.reject(new Unavailable('Cut short.'))
    );
    await expect(use(a, handle)).rejects.toMatchObject(refusal('Unavailable'));
    await expect(use(b, handle)).rejects.toMatchObject(refusal('Refused', 'cut short on another node'));
    delete a.faults.format;
    await use(a, handle);
    expect(disk(handle)).toMatchObject({ fs: 'ext4', formats: 1 });
  });

  it.each(['before', 'after'])('leak nothing when a create and a delete fail %s each step', async (when) => {
    for (let failing = 1, failed = true; failed; failing += 1) {
      const { hq, server, labelRows } = await site();
      let step = 0;
      failed = false;
      hq.faults.any = async (effect) => {
        if (++step !== failing) return effect();
        if (when === 'after') await effect();
        failed = true;
        throw new Unavailable('No answer.');
      };
      const handle = await hq.create().catch(() => hq.create());
      expect(server.disks.size).toBe(1);
      await hq.controller.deleteVolume({ handle }).catch(() => hq.controller.deleteVolume({ handle }));
      expect([failing, server.disks.size, labelRows()]).toEqual([failing, 0, []]);
    }
  });

  it.each([
    ['store', 'volume'],
    ['volume', 'store'],
  ])('refuse to call a volume deleted after the trait went from %s to %s', async (before, after) => {
    const { hq, server, world } = await site({ labels: before });
    const handle = await hq.create();
    server.traits = { ...TRAITS, labels: after };
    const { controller } = await world.start('hq2', 'controller');
    await expect(controller.deleteVolume({ handle })).rejects.toMatchObject(refusal('Refused', `was "${before}"`));
  });

  it('leave no record of a volume that the server had no room for', async () => {
    const { hq, server, labelRows } = await site();
    server.full = true;
    await expect(hq.create()).rejects.toMatchObject(refusal('NoSpace'));
    expect(labelRows()).toEqual([]);
  });
});

describe('ids that the server assigns, with labels on the volume', () => {
  it("make a volume and a blank snapshot's restore blank, and no copy that the server makes", async () => {
    const { hq, a, use, disk, server } = await site({ labels: 'volume' });
    const handle = await hq.create();
    const snapshot = await hq.controller.createSnapshot({ name: 'nightly', volume: handle });
    const restored = await hq.create('copy', { origin: { kind: 'snapshot', handle: snapshot.handle } });
    const twin = `hv1:server::${server.plant('twin', { labels: { ...disk(handle).labels } }).ref}`;
    for (const one of [handle, restored]) await use(a, one).then(() => a.leave(one));
    await expect(use(a, twin)).rejects.toMatchObject(refusal('Refused', 'may hold data'));
    expect([handle, restored, twin].map((one) => disk(one).formats)).toEqual([1, 1, 0]);
  });

  it('keep a used volume used, when the label that names its id lands late', async () => {
    const { hq, a, use, disk } = await site({ labels: 'volume' });
    let late;
    hq.faults.label = (effect) => (
      (late = effect),
      delete hq.faults.label,
      Promise.reject(new Unavailable('No answer.'))
    );
    const handle = await hq.create().catch(() => hq.create());
    await use(a, handle, RAW).then(() => a.leave(handle));
    late();
    await expect(use(a, handle)).rejects.toMatchObject(refusal('Refused', 'may hold data'));
    expect(disk(handle).formats).toBe(0);
  });
});

describe('a node without credentials', () => {
  it('mounts by hand, grants itself access for that long, and gives detach the attributes', async () => {
    const { hq, a, disk, world } = await site();
    const handle = await hq.create();
    await a.mounts.mount({ handle, path: '/mnt' });
    expect([...disk(handle).access.values()]).toEqual([{ iqn: 'iqn.2026-01.test:a', readOnly: false, shared: false }]);
    await a.mounts.unmount({ path: '/mnt' });
    expect(disk(handle)).toMatchObject({ access: new Map(), clients: new Map(), detachedWith: { lun: '7' } });
    expect(world.holders()).toEqual([]);
  });

  it('unmounts while no controller runs, and withdraws its access once one does', async () => {
    const { hq, a, disk, world } = await site();
    const handle = await hq.create();
    await a.mounts.mount({ handle, path: '/mnt' });
    await settled(hq.stop(0));
    await settled(a.mounts.unmount({ path: '/mnt' }));
    expect([world.holders(), disk(handle).clients.size, disk(handle).access.size]).toEqual([[], 0, 1]);
    await expect(settled(a.stage(handle, RWO, { timeoutMs: 2000 }))).rejects.toMatchObject(
      refusal('Timeout', 'waiting for the controller'),
    );
    await world.start('hq2', 'controller');
    await pass(40_000);
    expect(disk(handle).access.size).toBe(0);
  });

  it('finds and undoes an attachment that nobody uses, after losing its state file', async () => {
    const { hq, a, disk, world } = await site();
    const handle = await hq.create();
    await a.mounts.mount({ handle, path: '/mnt' });
    a.kill();
    Object.assign(world.host('a'), { reused: true }).journal.clear();
    world.host('a').mounts.clear();
    await world.start('a', 'node');
    await pass(11_000);
    expect([world.holders(), disk(handle).clients.size, disk(handle).access.size]).toEqual([[], 0, 0]);
  });

  it('cannot have the controller set a blank mark, grant what it does not hold, or lift its own fence', async () => {
    const { hq, a, use, world, server } = await site();
    const [handle, idle] = [await hq.create(), await hq.create('idle')];
    await use(a, handle);
    await hq.fence('a');
    const [ref, idleRef, foreign] = [handle.split(':').at(-1), idle.split(':').at(-1), server.plant('theirs').ref];
    for (const [request, message] of [
      [{ method: 'label', ref, labels: { contents: 'blank.new' } }, 'labels'],
      [{ method: 'grant', ref: idleRef }, 'does not hold'],
      [{ method: 'grant', ref: foreign }, 'Hawser made'],
      [{ method: 'unfence', ref, client: 'iqn.2026-01.test:a', hold: 'any' }, 'fence stays'],
      [{ method: 'unfence', node: 'b', ref, client: 'iqn.2026-01.test:a', hold: 'any' }, 'fence stays'],
    ]) {
      const work = JSON.stringify({ node: 'a', ...request });
      const task = {
        version: 1,
        kind: 'work',
        service: 'node-requests',
        node: '(controller)',
        state: 'pending',
        asker: 'a',
        summary: '',
        work,
      };
      world.records.force('tasks', work, task, TASK_FORMAT.tags(task));
      await pass(0);
      expect(world.records.select({ collection: 'tasks', key: work })[0].value.error.message).toContain(message);
    }
  });
});

describe('grants', () => {
  it("know the access mode and the node's identity, and are refused to a node that has none", async () => {
    const { hq, b, grant, disk, world } = await site();
    const handle = await hq.create();
    await grant(b, handle, { mode: 'ReadOnlyMany' });
    expect([...disk(handle).access.values()]).toEqual([{ iqn: 'iqn.2026-01.test:b', readOnly: true, shared: true }]);
    const nameless = await world.start('nameless', 'node');
    await expect(grant(nameless, handle)).rejects.toMatchObject(refusal('Unavailable', 'no name to log in with'));
    expect(await nameless.setupFailures(new AbortController().signal)).toMatchObject([{ check: 'iSCSI' }]);
  });

  it.each(['before it', 'while it is on its way', 'while it is on its way, and it then fails'])(
    'do not undo a fence that came %s',
    async (when) => {
      const { hq, a, grant, use, disk } = await site();
      const handle = await hq.create();
      await use(a, handle);
      if (when === 'before it') await hq.fence('a');
      else
        hq.faults.grant = async (effect) => {
          await hq.fence('a');
          const attributes = effect();
          return when.endsWith('fails') ? Promise.reject(new Unavailable('No answer.')) : attributes;
        };
      await expect(grant(a, handle)).rejects.toMatchObject(refusal(when.endsWith('fails') ? 'Unavailable' : 'InUse'));
      expect(disk(handle).access.size).toBe(0);
    },
  );
});

describe('a grant', () => {
  it("of a mount by hand and a controller's never end each other's use", async () => {
    const { hq, a, b, grant, use, disk } = await site();
    const handle = await hq.create();
    await grant(b, handle).then(() => use(a, handle));
    for (const node of [a, b])
      await expect(node.mounts.mount({ handle, path: '/mnt' })).rejects.toMatchObject(refusal('InUse'));
    expect(disk(handle).access.size).toBe(2);
    await a.leave(handle).then(() => a.mounts.mount({ handle, path: '/mnt' }));
    await expect(a.stage(handle)).rejects.toMatchObject(refusal('InUse', 'by hand'));
    await expect(grant(a, handle)).rejects.toMatchObject(refusal('InUse', 'by hand'));
    await hq.controller.withdraw({ handle });
    expect([...disk(handle).access.keys()]).toEqual(['iqn.2026-01.test:a']);
  });
});

it('sets a fence again that a slow unfence of an earlier attachment has lifted', async () => {
  const { hq, a, use, world } = await site({ credentials: 'everywhere' });
  world.storage.strangers = [];
  const handle = await hq.create();
  await use(a, handle).then(() => hq.fence('a'));
  let land;
  hq.faults.unfence = (effect) => new Promise((resolve) => (land = () => resolve(effect())));
  a.faults.unfence = (effect) => sleep(100, new AbortController().signal).then(effect);
  await settled(a.leave(handle));
  await use(a, handle).then(() => hq.fence('a'));
  hq.steps.length = 0;
  land();
  await pass(0);
  expect(hq.steps).toContain('fence');
});

describe('the other traits', () => {
  it('report no snapshot that a deletion on another controller is about to destroy', async () => {
    const { hq, world } = await site();
    const [other, handle] = [await world.start('hq2', 'controller'), await hq.create()];
    other.faults.delete = forever;
    void other.controller.deleteVolume({ handle }).catch(() => undefined);
    await pass(0);
    await expect(hq.controller.createSnapshot({ name: 'late', volume: handle })).rejects.toMatchObject(
      refusal('Unavailable', 'being deleted'),
    );
  });

  it('round sizes to their step, and refuse a limit below it before making anything', async () => {
    const { hq, a, use } = await site();
    await expect(hq.create('small', { size: { limit: GIB / 2 } })).rejects.toMatchObject(
      refusal('OutOfRange', 'multiples of 1'),
    );
    expect(hq.steps).not.toContain('create');
    const handle = await hq.create();
    await use(a, handle);
    expect(await hq.controller.expandVolume({ handle, size: { required: GIB + 1 } })).toMatchObject({ size: 2 * GIB });
    await a.mounts.expand({ handle });
    expect(a.steps).toContain('rescan');
  });

  it.each([
    ['too large', { size: { limit: GIB / 2 } }, 'OutOfRange'],
    ['in the wrong zone', { requisite: [{ zone: 'west', 'hawser.dev/node': 'a' }] }, 'NoSpace'],
  ])('delete a volume that the back end made %s, and never one that existed', async (_how, request, code) => {
    const { hq, server, labelRows } = await site({ sizeStep: undefined });
    server.zone = 'east';
    await expect(hq.create('data', request)).rejects.toMatchObject(refusal(code));
    expect([server.disks.size, labelRows()]).toEqual([0, []]);
    await hq.create('data', { size: { limit: GIB }, requisite: [{ zone: 'west' }, { zone: 'east' }] });
    await expect(hq.create('data', request)).rejects.toMatchObject(refusal('AlreadyExists'));
    expect(server.disks.size).toBe(1);
  });

  it("keep a volume while it has snapshots that would go with it, also somebody else's", async () => {
    const { hq, a, use, server } = await site();
    const handle = await hq.create();
    const snapshot = await hq.controller.createSnapshot({ name: 'nightly', volume: handle });
    server.snapshots.set('99', { ...[...server.snapshots.values()][0], ref: '99', name: 'theirs' });
    await expect(hq.controller.deleteVolume({ handle })).rejects.toMatchObject(refusal('InUse', 'snapshot nightly'));
    await hq.controller.deleteSnapshot(snapshot);
    await expect(hq.controller.deleteVolume({ handle })).rejects.toMatchObject(refusal('InUse', 'snapshot 99'));
    await use(a, handle).then(() => a.leave(handle));
    server.snapshots.clear();
    await hq.controller.deleteVolume({ handle });
    expect(server.disks.size).toBe(0);
  });

  it('limit the volumes of a node, and give no capacity where it is unknown', async () => {
    const { hq, a, use } = await site({ volumesPerNode: 1 });
    const [first, second] = [await hq.create('first'), await hq.create('second')];
    await use(a, first);
    await expect(use(a, second)).rejects.toMatchObject(refusal('NoSpace', 'the limit'));
    await a.leave(first).then(() => use(a, second));
    await expect(hq.controller.capacity({})).rejects.toMatchObject(refusal('Unsupported'));
  });

  it.each([
    [{ sizeStep: 1000 }, 'traits.sizeStep'],
    [{ label: 'store' }, 'Unrecognized key: "label"'],
    [{ unknownCapacity: false }, 'needs an "inventory", a "capacity"'],
  ])('are refused by name if they are %j', async (traits, message) => {
    await expect(site(traits)).rejects.toMatchObject(refusal('InvalidArgument', message));
  });
});

describe("an author's mistake", () => {
  it('names the method, and is logged with its stack and causes but not the secrets', async () => {
    const { hq, world } = await site();
    hq.faults.create = function careless() {
      throw new TypeError('fetch failed', { cause: new Error('The token hunter2 has expired.') });
    };
    const creating = hq.controller.createVolume({ name: 'data', usages: [RWO] }, { secrets: { token: 'hunter2' } });
    await expect(creating).rejects.toMatchObject(
      refusal('Internal', "server back end's create\\(\\) failed: fetch failed"),
    );
    const { level, stack } = world.logged.map((line) => JSON.parse(line)).find((line) => line.stack);
    expect([level, stack]).toEqual([
      'error',
      expect.stringMatching(/careless.*Caused by: Error: The token \*\*\* has/s),
    ]);
  });

  it.each([
    [{ name: undefined }, 'create\\(\\) gave an answer that is wrong at "name"'],
    [{ name: 'data' }, 'must be kept whole'],
    [{ size: '1' }, 'wrong at "size"'],
    [{ size: 1 }, 'must be in bytes'],
  ])('names the field of the answer %j', async (wrong, message) => {
    const { hq } = await site();
    hq.faults.create = (effect) => ({ ...effect(), ...wrong });
    await expect(hq.create('data', { size: { required: GIB } })).rejects.toMatchObject(refusal('Internal', message));
  });
});

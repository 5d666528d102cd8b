import { describe, expect, it, jest } from '@jest/globals';
import { labelsOf, readMetadata } from '../src/engine/volumes/labels.js';
import { Refused, Unavailable } from '../src/index.js';
import { GIB, OLD } from './rig/memory-backend.js';
import { MemoryKeys, atEachKill } from './rig/memory-kernel.js';
import { RWO, World, cluster, pass, refusal, settled, useVirtualClock } from './rig/world.js';

useVirtualClock();

const handle = 'old-1';
const request = { driver: OLD, kind: 'volume', handle };
const asOld = { driver: OLD };

/** A volume and a snapshot of it, as the old driver left them. */
function plantOld(storage, disk = { fs: 'ext4' }, record = {}) {
  storage.foreign.set(handle, { ref: 'image', name: 'pvc-1', parameters: {}, ...record });
  storage.foreign.set('old-snap', { ref: 'frozen', name: 'snapshot-1', volume: handle });
  storage.snapshots.set('frozen', {
    ref: 'frozen',
    kind: 'block',
    size: GIB,
    fs: 'ext4',
    createdAt: new Date(),
    labels: {},
  });
  return storage.plant('image', disk);
}

async function setUp(disk, record) {
  jest.clearAllTimers();
  const keys = new MemoryKeys();
  const world = new World({ kernel: true, keys, takeOver: [OLD] });
  const planted = plantOld(world.storage, disk, record);
  return { world, keys, storage: world.storage, disk: planted, a: await world.start('a') };
}

describe("another driver's volume", () => {
  it('is mounted, expanded, copied and deleted under its old handle, and leaves no record', async () => {
    const { a, disk, storage, world } = await setUp();
    const { controller } = a;
    await a.stage(handle, RWO, asOld);
    await a.publish(handle);
    await controller.expandVolume({ handle, size: { required: 2 * GIB } });
    expect(await controller.listVolumes()).toMatchObject([
      { handle, name: 'pvc-1', size: 2 * GIB, takenOverFrom: OLD },
    ]);
    for (const name of ['pvc-1', handle])
      expect(await controller.listVolumes({}, { name })).toMatchObject([{ handle }]);
    const snapshot = await controller.createSnapshot({ name: 'new', volume: handle });
    const copy = (name, origin) => controller.createVolume({ name, usages: [RWO], origin }, asOld);
    const origins = [
      { kind: 'volume', handle },
      { kind: 'snapshot', handle: 'old-snap' },
    ];
    const copies = [await copy('clone', origins[0]), await copy('restore', origins[1])];
    expect([snapshot.volume, copies.map(({ origin }) => origin)]).toEqual([handle, origins]);
    expect(copies.map((one) => one.takenOverFrom)).toEqual([undefined, undefined]);

    await expect(controller.deleteVolume({ handle })).rejects.toMatchObject(refusal('InUse'));
    await a.leave(handle);
    for (const one of [{ handle }, ...copies]) await controller.deleteVolume(one);
    for (const one of [snapshot, { handle: 'old-snap' }]) await controller.deleteSnapshot(one);
    expect([disk.formats, storage.disks.size, storage.snapshots.size, storage.foreign.size]).toEqual([0, 0, 0, 0]);
    expect(world.holders()).toEqual([]);
  });

  it('has one writer, also when another node names it as a static volume', async () => {
    const { a, world } = await setUp();
    const b = await world.start('b');
    await a.stage(handle, RWO, asOld);
    await expect(b.stage(handle, RWO, asOld)).rejects.toMatchObject(refusal('InUse', 'node a'));
    await expect(b.stage('image')).rejects.toMatchObject(refusal('InUse', 'node a'));
  });

  it("is nobody's to a Hawser that has not taken its driver over, even after it was", async () => {
    const { a, world, storage } = await setUp();
    await a.controller.adoptForeign(request);
    const { controller } = await world.start('b', 'all', { takeOver: [] });
    for (const name of [handle, 'hv1:memory::image']) await controller.deleteVolume({ handle: name });
    await expect(controller.adoptForeign(request)).rejects.toMatchObject(refusal('Unavailable', `--take-over ${OLD}`));
    expect([await controller.listVolumes(), storage.disks.size, storage.foreign.size]).toEqual([[], 1, 2]);
  });

  it('is not adopted, nor deleted, by a request that does not name its driver', async () => {
    const { a, disk, storage } = await setUp();
    await a.controller.deleteVolume({ handle });
    await a.controller.inspectForeign(request);
    expect([disk.labels, storage.disks.size, storage.foreign.size]).toEqual([{}, 1, 2]);
  });

  it('is inspected before its driver is taken over, and so is a static one', async () => {
    const { controller } = await (await setUp()).world.start('b', 'all', { takeOver: [] });
    expect(await controller.inspectForeign(request)).toEqual({ ref: 'image' });
    expect(await controller.inspectForeign({ ...request, handle: 'image' })).toEqual({ ref: 'image', isStatic: true });
    await expect(controller.inspectForeign({ ...request, handle: 'old-2' })).rejects.toMatchObject(refusal('NotFound'));
    await expect(controller.validateClass({ kind: 'volume', parameters: { pol: 'a' } })).rejects.toThrow('"pool"');
    await expect(controller.validateClass({ kind: 'volume', driver: 'other.example' })).rejects.toThrow(
      'cannot take over',
    );
  });

  it("is left alone if the records point at one of Hawser's own", async () => {
    const { a, storage } = await setUp();
    await a.create('mine');
    storage.foreign.get(handle).ref = 'mine';
    await expect(a.controller.adoptForeign(request)).rejects.toMatchObject(refusal('Refused', 'another handle'));
    await a.controller.deleteVolume({ handle }, asOld);
    expect([storage.disks.has('mine'), storage.foreign.has(handle)]).toEqual([true, true]);
  });

  it.each([new Refused('Its layout is unknown.'), new Unavailable('No answer.')])(
    'is not taken as deleted after: %s',
    async (error) => {
      const { a, storage } = await setUp();
      a.faults.findForeign = () => Promise.reject(error);
      await expect(a.controller.deleteVolume({ handle }, asOld)).rejects.toThrow(error.message);
      expect([storage.disks.size, storage.foreign.size]).toEqual([1, 2]);
    },
  );

  it('is formatted only with proof that it was never used', async () => {
    const { a, disk } = await setUp({});
    await expect(a.stage(handle, RWO, asOld)).rejects.toMatchObject(refusal('Refused', 'nothing proves'));
    disk.unused = true;
    await a.stage(handle, RWO, asOld);
    await a.unstage(handle);
    Object.assign(disk, { unused: false, fs: undefined });
    await expect(a.stage(handle, RWO, asOld)).rejects.toMatchObject(refusal('Refused', 'nothing proves'));
    expect(disk.formats).toBe(1);
  });

  it('is not formatted after a mkfs that was cut short, if the old driver has used it since', async () => {
    const { a, disk } = await setUp({ unused: true });
    a.faults.format = () => Promise.reject(new Error('cut short'));
    await expect(a.stage(handle, RWO, asOld)).rejects.toThrow('cut short');
    delete a.faults.format;
    Object.assign(disk, { unused: false, fs: 'xfs' });
    await a.stage(handle, RWO, asOld);
    expect([disk.formats, disk.fs]).toEqual([0, 'xfs']);
  });

  it('gets failover only once the back end has confirmed that it can fence', async () => {
    const { a } = await setUp();
    const adopt = async (failover) => (await a.controller.adoptForeign({ ...request, failover })).volume.failover;
    a.faults.verify = () => Promise.reject(new Refused('No right to fence.'));
    await expect(adopt('auto')).rejects.toThrow('No right to fence.');
    delete a.faults.verify;
    expect([await adopt(), await adopt('auto'), await adopt(), await adopt('manual')]).toEqual([
      'manual',
      'auto',
      'auto',
      'manual',
    ]);
  });

  it('has labels that the first release refuses', () => {
    const labels = { hawser: '3', name: 'cHZjLTE', request: 'foreign', foreign: 'dm9sdW1lIG9sZC5leGFtcGxlIG9sZC0x' };
    const metadata = readMetadata(labels, 'id');
    expect([metadata.takenOver, labelsOf(metadata, 'id')]).toEqual([request, labels]);
  });
});

describe("another driver's encrypted volume", () => {
  async function encrypted(provider) {
    const made = await setUp(
      { fs: 'crypto_LUKS', luks: { slots: ['sesame\n'], inside: { fs: 'ext4', formats: 0 } } },
      { encryption: { provider } },
    );
    made.keys.stored.set(`old/${handle}`, { passphrases: ['sesame\n'], revision: '1' });
    return made;
  }

  it("opens with a Secret's passphrase as it is", async () => {
    const { a, disk } = await encrypted();
    await a.stage(handle, RWO, { ...asOld, secrets: { encryptionPassphrase: 'sesame\n' } });
    expect([disk.luks.inside.formats, disk.luks.slots]).toEqual([0, ['sesame\n']]);
  });

  it("opens with the old driver's key, which is not changed, and of which a clone gets its own copy", async () => {
    const { a, keys } = await encrypted('vault');
    await a.stage(handle, RWO, asOld);
    await expect(a.controller.rekeyVolume({ handle })).rejects.toMatchObject(refusal('Refused', `as ${OLD} needs it`));
    const parameters = { encrypted: 'true', encryptionKMSID: 'vault' };
    const clone = await a.create('clone', { parameters, origin: { kind: 'volume', handle } });
    await a.unstage(handle);
    await a.controller.deleteVolume({ handle });
    await a.stage(clone);
    expect([keys.stored.size, keys.stored.has(`old/${handle}`)]).toEqual([1, false]);
  });

  it('is refused by a key provider that does not know that driver', async () => {
    const { a } = await encrypted('plain');
    await expect(a.controller.inspectForeign(request)).rejects.toThrow(`does not know how ${OLD} keeps its keys`);
  });

  it('leaves no key and no record, wherever its deletion is killed', async () => {
    const points = await atEachKill(pass, async () => {
      const { a, world, keys, storage } = await encrypted('vault');
      const remove = ({ controller }) => controller.deleteVolume({ handle }, asOld);
      const check = async () => {
        expect(keys.stored.size).toBeGreaterThanOrEqual(storage.disks.size);
        await settled(remove(await world.start('a')));
        expect([storage.disks.size, keys.stored.size, [...storage.foreign.keys()]]).toEqual([0, 0, ['old-snap']]);
      };
      return { process: a, work: () => remove(a), check };
    });
    expect(points).toBeGreaterThan(10);
  });
});

describe("another driver's volume on one node of a cluster", () => {
  it('is routed to the node that its PersistentVolume names, and leaves no record', async () => {
    const { world, b, hq } = await cluster({ takeOver: [OLD] });
    const { storage } = b.host;
    plantOld(storage);
    const { controller } = hq;
    await expect(controller.adoptForeign(request)).rejects.toThrow('is not known');
    await expect(controller.adoptForeign({ ...request, node: 'c' })).rejects.toMatchObject(
      refusal('Unavailable', 'node c'),
    );
    await controller.adoptForeign({ ...request, node: 'b' });
    await controller.adoptForeign({ driver: OLD, kind: 'snapshot', handle: 'old-snap', node: 'b' });
    await controller.expandVolume({ handle, size: { required: 2 * GIB } });
    const restore = await hq.create('restore', { origin: { kind: 'snapshot', handle: 'old-snap' } });
    expect(await controller.listVolumes()).toEqual(
      expect.arrayContaining([expect.objectContaining({ handle, node: 'b', size: 2 * GIB })]),
    );
    for (const gone of [handle, restore, handle]) await controller.deleteVolume({ handle: gone }, asOld);
    await controller.deleteSnapshot({ handle: 'old-snap' }, asOld);
    expect([storage.disks.size, storage.snapshots.size, storage.foreign.size]).toEqual([0, 0, 0]);
    expect(world.records.values('placements')).toEqual([]);
  });

  it("finds the old driver's label in the node's topology, with the value that the node has", async () => {
    const nodeLabels = async (node) => (node === 'a' ? { 'old.example/node': 'rack-1' } : {});
    const { a, b } = await cluster({ takeOver: [OLD], nodeLabels });
    const values = await Promise.all([a, b].map(async ({ mounts }) => (await mounts.topology())['old.example/node']));
    expect(values).toEqual(['rack-1', 'b']);
  });
});

it('does not start with a driver that the back end does not know', async () => {
  await expect(new World({ takeOver: ['other.example'] }).start('a')).rejects.toThrow('cannot take over other.example');
});

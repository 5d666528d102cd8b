import { describe, expect, it } from '@jest/globals';
import { InUse } from '../src/index.js';
import { GIB } from './rig/memory-backend.js';
import { RWO, World, pass, refusal, twoNodes, useVirtualClock } from './rig/world.js';

useVirtualClock();

const RAW = { mode: 'ReadWriteOnce', block: true };

describe('rule 4: never format data', () => {
  it('formats a new volume once, and not again when a probe finds nothing', async () => {
    const { a, b, handle, disk } = await twoNodes();
    await a.use(handle).then(() => a.leave(handle));
    disk.fs = undefined;
    await expect(b.stage(handle)).rejects.toMatchObject(refusal('Refused', 'may hold data'));
    expect(disk.formats).toBe(1);
  });

  it('does not format a volume that was handed out raw', async () => {
    const { a, handle, disk } = await twoNodes();
    await a.stage(handle, RAW).then(() => a.unstage(handle));
    await expect(a.stage(handle)).rejects.toMatchObject(refusal('Refused', 'may hold data'));
    expect(disk.formats).toBe(0);
  });

  it('does not mount unless the mark was cleared', async () => {
    const { a, handle, disk } = await twoNodes();
    a.faults.label = (effect) => (disk.formats > 0 ? Promise.reject(new Error('no label')) : effect());
    await expect(a.stage(handle)).rejects.toThrow('no label');
    expect(a.steps).not.toContain('mount');
  });

  it('redoes an interrupted mkfs, even though it left a signature', async () => {
    const { a, handle, disk } = await twoNodes();
    a.faults.format = (effect) => effect() && Promise.reject(new Error('cut short'));
    await expect(a.stage(handle)).rejects.toThrow('cut short');
    a.faults = {};
    await a.stage(handle);
    expect(disk.formats).toBe(2);
  });

  it('reads the mark under the hold', async () => {
    const { a, b, handle, disk } = await twoNodes();
    a.faults.note = async (effect) => {
      a.faults = {};
      await b.stage(handle, RAW).then(() => b.unstage(handle));
      return effect();
    };
    await expect(a.stage(handle)).rejects.toMatchObject(refusal('Refused', 'may hold data'));
    expect(disk.formats).toBe(0);
  });

  it('gives no meaning to a mark that a copy inherited', async () => {
    const { world, a, handle, disk } = await twoNodes();
    const copy = world.storage.plant('copy', { labels: { ...disk.labels } });
    await expect(a.stage(handle.replace('data', 'copy'))).rejects.toMatchObject(refusal('Refused', 'may hold data'));
    expect(copy.formats).toBe(0);
  });

  it.each([
    ['raw', RAW],
    ['with its filesystem', RWO],
  ])('clears the mark of a replica that is used %s, since its labels go back to the primary', async (_how, usage) => {
    const { world, a, handle, disk } = await twoNodes();
    const replica = world.storage.plant('replica', { labels: { ...disk.labels }, fs: 'ext4' });
    await a.stage(handle.replace('data', 'replica'), usage);
    expect([replica.formats, replica.labels.contents]).toEqual([0, 'used']);
  });

  it('keeps a filesystem that somebody put on a blank volume', async () => {
    const { a, handle, disk } = await twoNodes();
    disk.fs = 'xfs';
    await a.stage(handle);
    expect([disk.formats, disk.labels.contents]).toEqual([0, 'used']);
  });

  it.each([
    ['blank', 1],
    ['used', 0],
  ])('formats the copies of a %s volume %d times', async (state, formats) => {
    const { world, a, handle } = await twoNodes();
    if (state === 'used') await a.stage(handle, RAW);
    const snapshot = await a.controller.createSnapshot({ name: 'before', volume: handle });
    const clone = await a.create('clone', { origin: { kind: 'volume', handle } });
    const restore = await a.create('restore', { origin: { kind: 'snapshot', handle: snapshot.handle } });
    await Promise.allSettled([a.stage(clone), a.stage(restore)]);
    expect(['clone', 'restore'].map((ref) => world.storage.disks.get(ref).formats)).toEqual([formats, formats]);
  });

  it('does not mark a volume again when its creation is repeated', async () => {
    const { a, handle, disk } = await twoNodes();
    await a.stage(handle, RAW);
    await a.create('data');
    expect(disk.labels.contents).toBe('used');
  });

  it('never formats a static volume, or for a reader', async () => {
    const { world, a, handle, disk } = await twoNodes();
    const foreign = world.storage.plant('theirs');
    for (const attempt of [
      () => a.stage('theirs'),
      () => a.stage('data'),
      () => a.stage(handle, { mode: 'ReadOnlyMany' }),
    ]) {
      await expect(attempt()).rejects.toMatchObject(refusal('Refused', /no filesystem/i));
    }
    expect([foreign.formats, disk.formats]).toEqual([0, 0]);
  });

  it.each([
    ['xfs', 'holds xfs, not ext4'],
    ['crypto_LUKS', 'holds crypto_LUKS'],
  ])('refuses to mount %s as ext4', async (fs, message) => {
    const { world, a } = await twoNodes();
    world.storage.plant('theirs', { fs });
    await expect(a.stage('theirs', { ...RWO, fsType: 'ext4' })).rejects.toMatchObject(refusal('Refused', message));
  });
});

describe('rule 5: never write to the wrong disk', () => {
  it.each([
    ['is gone', (mounts, path) => mounts.delete(path)],
    ['is another disk', (mounts, path) => mounts.set(path, { what: '/dev/other', options: 'rw' })],
  ])('does not bind when the staged mount %s', async (_how, tamper) => {
    const { a, handle } = await twoNodes();
    await a.stage(handle);
    tamper(a.host.mounts, `/staging/${handle}`);
    await expect(a.publish(handle)).rejects.toMatchObject(refusal('Refused', 'no longer attached'));
    expect(a.host.mounts.has('/pods/web')).toBe(false);
  });

  it('does not bind a raw device whose name has come to mean another', async () => {
    const { a, handle, disk } = await twoNodes();
    await a.stage(handle, RAW);
    disk.clients.set('a', 'somebody else');
    await expect(a.publish(handle, 'web', RAW)).rejects.toMatchObject(refusal('Refused', 'no longer attached'));
  });

  it('does not bind if it cannot check the hold', async () => {
    const { a, handle } = await twoNodes();
    await a.stage(handle);
    a.offline = true;
    await expect(a.publish(handle)).rejects.toMatchObject(refusal('Unavailable'));
    expect(a.host.mounts.has('/pods/web')).toBe(false);
  });

  it("leaves a fenced pod's mount in place, and reports it without touching it", async () => {
    const { a, b, handle } = await twoNodes();
    await a.use(handle);
    await b.fence('a');
    a.steps.length = 0;
    await pass(60_000);
    await expect(a.unstage(handle)).rejects.toMatchObject(refusal('InUse', 'pod shop/web'));
    await expect(a.stage(handle)).rejects.toMatchObject(refusal('InUse', 'pod shop/web'));
    expect(await a.mounts.stats({ handle, path: '/pods/web' })).toEqual({ problem: expect.stringMatching('fenced') });
    expect([a.host.mounts.has('/pods/web'), a.steps.includes('usage')]).toEqual([true, false]);
  });

  it('neither covers nor removes a mount that is not its own', async () => {
    const { a, handle } = await twoNodes();
    await a.stage(handle);
    a.host.mounts.set('/pods/web', { what: '/dev/home', options: 'rw' });
    await expect(a.publish(handle)).rejects.toMatchObject(refusal('Refused', 'did not put there'));
    await expect(a.unpublish(handle)).rejects.toMatchObject(refusal('Refused', 'did not put there'));
    expect(a.host.mounts.get('/pods/web').what).toBe('/dev/home');
  });

  it("does not give one volume's path to another", async () => {
    const { a, handle } = await twoNodes();
    await a.use(handle);
    const other = await a.create('other');
    await expect(a.use(other)).rejects.toMatchObject(refusal('AlreadyExists', '/pods/web'));
    await a.unpublish(other);
    expect(a.host.mounts.get('/pods/web').what).toBe('/dev/data');
  });

  it("does not take a node's volume for another node's of the same name", async () => {
    const world = new World({ scope: 'node' });
    const [a, b] = [await world.start('a'), await world.start('b')];
    const handle = await a.create('data', { requisite: [{ 'hawser.dev/node': 'a' }] });
    b.host.storage.plant('data', { fs: 'ext4', labels: { hawser: '1', home: '00000000' } });
    await expect(b.stage(handle)).rejects.toMatchObject(refusal('NotFound'));
  });
});

describe('rule 6: delete only what is ours and idle', () => {
  it('refuses to delete a volume in use', async () => {
    const { world, a, b, handle } = await twoNodes();
    await a.stage(handle);
    await expect(b.controller.deleteVolume({ handle })).rejects.toMatchObject(refusal('InUse', 'node a'));
    expect([world.storage.disks.size, world.holders().length]).toEqual([1, 1]);
  });

  it('keeps nodes out while it deletes', async () => {
    const { world, a, b, handle } = await twoNodes();
    a.faults.delete = async (effect) => {
      await expect(b.stage(handle)).rejects.toMatchObject(refusal('InUse', 'being deleted'));
      return effect();
    };
    await a.controller.deleteVolume({ handle });
    expect([world.storage.disks.size, world.holders()]).toEqual([0, []]);
  });

  it('leaves a volume usable when the back end refuses to delete it', async () => {
    const { a, b, handle } = await twoNodes();
    a.faults.delete = () => Promise.reject(new InUse('It is open.'));
    await expect(a.controller.deleteVolume({ handle })).rejects.toThrow('It is open.');
    await b.use(handle);
  });

  it.each([
    'theirs',
    'hv1:memory::theirs',
    'hv1:other::data',
    'hs1:memory::data',
    'hv1:memory::../data',
    'hv2:memory::data',
    '',
  ])('touches nothing for the handle "%s"', async (handle) => {
    const { world, a } = await twoNodes();
    world.storage.plant('theirs');
    await a.controller.deleteVolume({ handle });
    await expect(a.controller.getVolume({ handle })).rejects.toMatchObject(refusal('NotFound'));
    expect([...world.storage.disks.keys()]).toEqual(['data', 'theirs']);
  });

  it("does not adopt somebody's volume that has the name asked for", async () => {
    const { world, a } = await twoNodes();
    world.storage.plant('theirs');
    await expect(a.create('theirs')).rejects.toMatchObject(refusal('AlreadyExists', 'not made by Hawser'));
    expect((await a.controller.listVolumes()).map(({ name }) => name)).toEqual(['data']);
  });

  it("does not pass a volume's ref to the back end as a snapshot to delete", async () => {
    const { a } = await twoNodes();
    await a.controller.deleteSnapshot({ handle: 'hs1:memory::data' });
    expect(a.steps).not.toContain('deleteSnapshot');
  });

  it('leaves alone a snapshot that is not its own, and a volume labelled by a newer Hawser', async () => {
    const { world, a, handle, disk } = await twoNodes();
    world.storage.snapshots.set('theirs', {
      ref: 'theirs',
      kind: 'block',
      size: GIB,
      createdAt: new Date(),
      labels: {},
    });
    await a.controller.deleteSnapshot({ handle: 'hs1:memory::theirs' });
    disk.labels.hawser = '2';
    await expect(a.controller.deleteVolume({ handle })).rejects.toMatchObject(refusal('Refused', 'newer Hawser'));
    expect([world.storage.snapshots.size, world.storage.disks.size]).toEqual([1, 1]);
  });
});

describe('creating', () => {
  it.each([
    [{ size: { required: 2 * GIB } }, 'AlreadyExists', 'size of 1Gi'],
    [{ parameters: { shared: 'yes' } }, 'AlreadyExists', 'other parameters'],
    [{ parameters: { shred: 'yes' } }, 'InvalidArgument', 'nearest known one is "shared"'],
    [{ parameters: { failovr: 'auto' } }, 'InvalidArgument', 'nearest known one is "failover"'],
    [{ parameters: { fstype: 'ntfs' } }, 'InvalidArgument', '"ntfs" is not supported'],
    [{ parameters: { fstype: 'xfs', 'csi.storage.k8s.io/fstype': 'ext4' } }, 'InvalidArgument', 'disagree'],
    [{ usages: [{ ...RWO, mountFlags: ['noatime,bind'] }] }, 'InvalidArgument', '"bind" is not allowed'],
    [{ size: { required: 2 ** 51 } }, 'OutOfRange', 'limit of 1Pi'],
    [{ size: { required: 2 * GIB, limit: GIB } }, 'OutOfRange', 'its own limit'],
    [{ size: { required: 1, limit: 1000 } }, 'OutOfRange', 'whole MiB'],
    [{ size: { required: -1 } }, 'InvalidArgument', 'negative'],
    [{ name: 'x'.repeat(257) }, 'InvalidArgument', '256 bytes'],
    [{ name: 'new', origin: { kind: 'snapshot', handle: 'hs1:memory::none' } }, 'NotFound', 'Snapshot'],
    [
      { name: 'new', size: { required: 1 }, origin: { kind: 'volume', handle: 'hv1:memory::data' } },
      'OutOfRange',
      'its origin',
    ],
  ])('refuses %j', async (request, code, message) => {
    const { world, a } = await twoNodes();
    await expect(a.create('data', request)).rejects.toMatchObject(refusal(code, message));
    expect(world.storage.disks.size).toBe(1);
  });

  it('rounds a size up to what its filesystem needs', async () => {
    const { disk } = await twoNodes({}, { size: { required: 1 }, parameters: { 'csi.storage.k8s.io/fstype': 'XFS' } });
    expect(disk.size).toBe(300 * 2 ** 20);
  });

  it('finds the copy that it made, after the origin has gone', async () => {
    const { a, handle } = await twoNodes();
    const take = () => a.controller.createSnapshot({ name: 'nightly', volume: handle });
    const clone = () => a.create('clone', { origin: { kind: 'volume', handle } });
    const made = [await take(), await clone()];
    await a.controller.deleteVolume({ handle });
    expect([await take(), await clone()]).toEqual(made);
  });

  it('expands, and never shrinks', async () => {
    const { a, handle } = await twoNodes();
    const expand = (size) => a.controller.expandVolume({ handle, size });
    expect(await expand({ required: 2 * GIB })).toEqual({ size: 2 * GIB, onNode: true });
    expect(await expand({ required: GIB })).toMatchObject({ size: 2 * GIB });
    await expect(expand({ required: GIB, limit: GIB })).rejects.toMatchObject(refusal('OutOfRange', 'never shrink'));
  });

  it("shows a pool's trouble in its volumes' condition", async () => {
    const { world, a, handle } = await twoNodes();
    await a.use(handle);
    world.storage.health = 'degraded';
    expect(await a.controller.getVolume({ handle })).toMatchObject({ problem: 'Pool main is degraded.' });
    expect(await a.mounts.stats({ handle, path: '/pods/web' })).toMatchObject({ problem: 'Pool main is degraded.' });
  });
});

// Export, import, rollback and copies between the local back end and Ceph, each role with its least rights.
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { PassThrough, Readable } from 'node:stream';
import ceph from '@hawser/backend-ceph';
import local from '@hawser/backend-local';
import { Rollback, VolumeManager } from '@hawser/sdk';
import { startEngine } from '@hawser/sdk/engine';
import { afterAll, afterEach, beforeAll, describe, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { Reaper } from '../../../packages/backend-ceph/src/rbd/reaper.js';
import { fillVolume } from '../ceph-csi/contents.js';
import { selfMadeCephCsi } from '../ceph-csi/layouts.js';
import { BOTH, CAPS, addUser } from '../ceph-users.js';
import { startEtcd } from '../etcd.js';
import { LAB_START_MS, eventually, scratch, startCeph } from '../labs.js';
import { etcdPath, log } from '../shared-stores.js';
import { diesAt, healthy, stallingAt } from '../suites/ceph/calls.js';
import { FUSE, QEMU, writeDirect } from '../suites/ceph/mounted.js';
import { MIB, describeFolder, exported, fillFolder, using } from '../transfers.js';

const FAST_DIFF = { ...QEMU, imageFeatures: 'layering,exclusive-lock,object-map,fast-diff' };
const RAW = { usage: { block: true } };
const engines = [];
let lab, etcd, path, hq, node, disk, both;
let count = 0;

const volume = (handle) => ({ kind: 'volume', handle });
const refOf = (handle) => handle.split(':').slice(3).join(':');
const sh = async (line) => String((await lab.run(line.split(' '))).stdout);

async function start(name, role, backend, config = {}, more = {}) {
  const [store, dataDir] = [await path.open(backend.name), scratch()];
  const transfers = { transferAddress: '127.0.0.1', openStoreOf: path.open };
  engines.push(await startEngine({ backend, config, node: name, role, store, dataDir, log, ...transfers, ...more }));
  return engines.at(-1);
}

beforeAll(async () => {
  [lab, etcd] = await Promise.all([startCeph(), startEtcd()]);
  path = await etcdPath(etcd);
  const withData = (caps) => ({ ...caps, osd: `${caps.osd}, profile rbd pool=data` });
  const users = await Promise.all([
    addUser(lab, 'controller', withData(CAPS.controller), scratch()),
    addUser(lab, 'node', withData(CAPS.node), scratch()),
    addUser(lab, 'both', BOTH, scratch()),
    sh('ceph osd pool create data 4'),
    sh('ceph config set client client_acl_type posix_acl'),
  ]);
  hq = await start('hq', 'controller', ceph, users[0].config);
  node = await start('one', 'node', ceph, users[1].config);
  disk = await start('disk', 'all', local);
  both = users[2];
  await eventually(async () => expect([...(await hq.nodes.list()), ...(await disk.nodes.list())]).toHaveLength(2));
}, LAB_START_MS);

afterAll(async () => {
  for (const engine of engines.reverse()) await engine.stop(1000).then(() => engine.store.close());
  await path?.link.close();
  await Promise.all([etcd?.stop(), lab?.stop()]);
});

afterEach(async () => {
  for (const { controller, holds } of [hq, disk]) {
    for (const one of await controller.listSnapshots()) {
      expect(one.name).not.toContain('transfer');
      await controller.deleteSnapshot(one);
    }
    for (const one of await controller.listVolumes()) await controller.deleteVolume(one);
    expect(await holds.list()).toEqual([]);
  }
});

const create = async (parameters, more = {}, { controller } = hq) => {
  const request = {
    name: `v${count++}`,
    size: { required: 64 * MIB },
    usages: [{ mode: 'ReadWriteOnce' }],
    parameters,
  };
  return (await controller.createVolume({ ...request, ...more })).handle;
};

const snapshotOf = async (handle) =>
  (await hq.controller.createSnapshot({ name: `s${count++}`, volume: handle })).handle;

const importing = async (bytes, parameters = {}, { controller } = hq) =>
  (await controller.importVolume({ name: `v${count++}`, parameters }, Readable.from([bytes]))).handle;

const filled = (engine, handle) => using(engine, handle, (at) => fillFolder(at).then(() => describeFolder(at)));

const member = async (archive, name) =>
  Buffer.from(
    (await execa('tar', ['-xO', name], { input: archive, encoding: 'buffer', stripFinalNewline: false })).stdout,
  );

describe.each([
  ['RBD', 'image', QEMU],
  ['CephFS', 'directory', FUSE],
])('%s', (_kind, type, parameters) => {
  it(`takes a local ${type} and gives it back, by archive and by origin`, async () => {
    const first = await create({ type }, {}, disk);
    const contents = await filled(disk, first);
    const imported = await importing(await exported(disk, volume(first)), parameters);
    const archive = await using(node, imported, async (at) => {
      expect(await describeFolder(at)).toBe(contents);
      return exported(hq, volume(imported));
    });
    expect(await using(disk, await importing(archive, { type }, disk), describeFolder)).toBe(contents);

    const cloned = await create(parameters, { origin: volume(first) });
    const back = await create({ type }, { origin: volume(cloned) }, disk);
    expect(await using(disk, back, describeFolder)).toBe(contents);
  });

  it('goes back to a snapshot, before and after an expansion, and keeps its other snapshots', async () => {
    const { controller } = hq;
    const handle = await create(parameters);
    const contents = await filled(node, handle);
    const first = await snapshotOf(handle);
    await using(node, handle, (at) => writeFileSync(join(at, 'later'), 'later'));
    const second = await snapshotOf(handle);
    await controller.rollBackVolume({ handle, snapshot: first });
    expect(await using(node, handle, describeFolder)).toBe(contents);

    await controller.expandVolume({ handle, size: { required: 96 * MIB } });
    await controller.rollBackVolume({ handle, snapshot: second });
    expect(await using(node, handle, (at) => readFileSync(join(at, 'later'), 'utf8'))).toBe('later');
    expect((await controller.getVolume({ handle })).size).toBe(96 * MIB);

    await controller.deleteVolume({ handle });
    const archive = await exported(hq, { kind: 'snapshot', handle: first });
    expect(JSON.parse(String(await member(archive, 'hawser.json'))).parameters).toMatchObject(parameters);
    expect(await using(node, await importing(archive), describeFolder)).toBe(contents);
  });
});

describe('a raw image', () => {
  /** It ends inside an object. */
  const SIZE = 21 * MIB;
  const raw = (parameters, more = {}) =>
    create(parameters, { size: { required: SIZE }, usages: [{ mode: 'ReadWriteOnce', block: true }], ...more });
  const read = async (handle) => using(node, handle, (at) => readFileSync(at), RAW);
  const write = (handle, ...places) =>
    using(
      node,
      handle,
      async (at) => {
        for (const mib of places) await writeDirect(at, mib * 256, randomBytes(4096));
        return readFileSync(at);
      },
      RAW,
    );

  it.each([
    FAST_DIFF,
    { ...FAST_DIFF, dataPool: 'data', objectSize: '1048576', stripeUnit: '65536', stripeCount: '4' },
  ])('is whole in its archive, and cleared for a rollback, as a clone with %j', async (parameters) => {
    const parent = await raw(parameters);
    const bytes = await write(parent, 0.5, 9, 20.75);
    const handle = await raw(parameters, { origin: volume(parent) });
    const archive = await exported(hq, volume(handle));
    expect((await member(archive, 'disk.img')).equals(bytes)).toBe(true);
    expect(archive.length).toBeLessThan(MIB);
    const manifest = JSON.parse(String(await member(archive, 'hawser.json')));
    expect(manifest.parameters).toEqual({ clusterID: 'default', ...parameters });

    // Zeros in the snapshot are not written, so clearing must hide the parent's data, and remove the clone's own.
    await using(node, handle, (at) => writeDirect(at, 0, Buffer.alloc(SIZE)), RAW);
    const snapshot = await snapshotOf(handle);
    await write(handle, 5, 20.5);
    await hq.controller.rollBackVolume({ handle, snapshot });
    expect((await read(handle)).equals(Buffer.alloc(SIZE))).toBe(true);
  });

  it('is rolled back by librbd after a death at any call, as a flattened clone that has a clone', async () => {
    const [rollback, volumes] = [hq.resolve(Rollback), hq.resolve(VolumeManager)];
    const parent = await raw(QEMU);
    await write(parent, 1, 20.5);
    const handle = await raw(QEMU, { origin: volume(parent) });
    const bytes = await write(handle, 9);
    const [ref, snapshot] = [refOf(handle), refOf(await snapshotOf(handle))];
    const image = `rbd/${ref.split('/').at(-1)}`;
    await sh(`rbd flatten ${image}`);
    const later = await write(handle, 1, 9, 13);
    const clone = await raw(QEMU, { origin: volume(handle) });
    const before = await volumes.get(ref, healthy());

    const relabel = () => volumes.label(ref, { note: 'new' }, healthy());
    await expect(rollback.rollBack(ref, snapshot, stallingAt(/finish resizing/, relabel))).rejects.toThrow(
      'just changed',
    );
    await using(
      node,
      handle,
      () => expect(rollback.rollBack(ref, snapshot, healthy())).rejects.toThrow('is open'),
      RAW,
    );
    expect(await rollback.rollBack(refOf(clone), snapshot, healthy())).toBe(false);
    expect((await read(handle)).equals(later)).toBe(true);

    for (let point = 1; await diesAt(point, (call) => rollback.rollBack(ref, snapshot, call)); point++)
      expect(await rollback.rollBack(ref, snapshot, healthy())).toBe(true);
    expect([(await read(handle)).equals(bytes), (await read(clone)).equals(later)]).toEqual([true, true]);
    expect(await volumes.get(ref, healthy())).toEqual({ ...before, labels: { ...before.labels, note: 'new' } });

    const mapped = await raw(FAST_DIFF);
    expect(await rollback.rollBack(refOf(mapped), refOf(await snapshotOf(mapped)), healthy())).toBe(false);
  });
});

describe('a CephFS snapshot', () => {
  it('is not deleted while it is read, and is read twice at once', async () => {
    const handle = await create(FUSE);
    await using(node, handle, (at) => writeFileSync(join(at, 'file'), Buffer.alloc(40 * MIB, 'x')));
    const origin = { kind: 'snapshot', handle: await snapshotOf(handle) };
    const output = new PassThrough();
    const slow = hq.controller.exportVolume({ origin }, output);
    try {
      await Promise.race([once(output, 'readable'), slow]);
      await expect(hq.controller.deleteSnapshot(origin)).rejects.toMatchObject({ code: 'InUse' });
      expect(await member(await exported(hq, origin), 'files/file')).toHaveLength(40 * MIB);
    } finally {
      output.resume();
      await slow;
    }
  });
});

describe('ceph-fuse without ACLs, as it is by default', () => {
  it('takes files that have none, and neither drops one nor lets an archive set its quota', async () => {
    const first = await create(FUSE);
    await filled(node, first);
    const withAcl = await exported(hq, volume(first));
    await sh('ceph config rm client client_acl_type');
    try {
      await expect(importing(withAcl)).rejects.toThrow('could not be written as they were');
      await expect(exported(hq, volume(first))).rejects.toThrow('could not be read as they are');

      const folder = scratch();
      const manifest = { version: 1, kind: 'filesystem', size: 8 * MIB, bytes: 0 };
      writeFileSync(join(folder, 'hawser.json'), JSON.stringify(manifest));
      const foreign = 'SCHILY.xattr.ceph.quota.max_bytes:=0,SCHILY.xattr.system.nfs4_acl:=x';
      const handle = await importing(await packed(folder, foreign), FUSE);
      await using(node, handle, async (at) => {
        expect(statSync(join(at, 'plain')).isFile()).toBe(true);
        expect((await execa('getfattr', ['--only-values', '-n', 'ceph.quota.max_bytes', at])).stdout).toBe(
          `${8 * MIB}`,
        );
      });
    } finally {
      await sh('ceph config set client client_acl_type posix_acl');
    }
  });

  /** An archive whose files all have these pax records. */
  async function packed(folder, records) {
    const script = `mkdir files; echo x >files/plain
      trim() { head -c -1024; }
      tar -cb1 --format=ustar hawser.json | trim >out; tar -cb1 --format=posix --pax-option="$0" files | trim >>out
      truncate -s 64 hawser.sha256; tar -cb1 --format=ustar hawser.sha256 | head -c -1536 >>out
      sum=$(sha256sum <out); printf %.64s "$sum" >>out; truncate -s +1472 out`;
    await execa('sh', ['-ec', script, records], { cwd: folder });
    return readFileSync(join(folder, 'out'));
  }
});

it.each([{ pool: 'rbd', imageFeatures: 'layering' }, { fsName: 'cephfs' }])(
  'exports and rolls back what ceph-csi made with %j',
  async (parameters) => {
    const old = selfMadeCephCsi(lab, { clusterID: 'default' });
    const made = await old.createVolume(parameters);
    await fillVolume(lab, made, { file: 'first' });
    const snapshot = await old.createSnapshot(made);
    const { driver, handle } = made;
    const osd = `${BOTH.osd}, allow rw pool=cephfs.cephfs.meta namespace=csi`;
    await lab.run(['ceph', 'auth', 'caps', 'client.both', ...Object.entries({ ...BOTH, osd }).flat()]);
    const [takeOver, dataDir, transferAddress] = [[driver], scratch(), '127.0.0.1'];
    const options = { backend: ceph, config: both.config, store: 'embedded', dataDir, takeOver, transferAddress, log };
    const engine = await startEngine(options);
    const { controller } = engine;
    try {
      for (const one of [made, snapshot]) await controller.adoptForeign(one, { driver });
      await using(engine, handle, (at) => writeFileSync(join(at, 'later'), 'later'));
      await controller.rollBackVolume({ handle, snapshot: snapshot.handle }, { driver });
      const archive = await exported(engine, volume(handle), { driver });
      expect(JSON.parse(String(await member(archive, 'hawser.json'))).parameters).toMatchObject(parameters);
      const seen = (at) => [readFileSync(join(at, 'file'), 'utf8'), existsSync(join(at, 'later'))];
      expect(await using(engine, await importing(archive, {}, engine), seen)).toEqual(['first', false]);
    } finally {
      await controller.deleteSnapshot(snapshot, { driver });
      for (const one of await controller.listVolumes()) await controller.deleteVolume(one, { driver });
      await engine.stop();
    }
  },
);

it('leaves nothing in the pools, the trash or the filesystem', async () => {
  const meta = 'rados -p cephfs.cephfs.meta -N hawser listomapkeys';
  await eventually(async () => {
    hq.resolve(Reaper).resume();
    const objects = `${await sh('rados -p rbd ls')}\n${await sh('rados -p data ls')}`.split('\n');
    expect(objects.filter((name) => /^rbd_(data|header|id|object_map)\./.test(name))).toEqual([]);
  });
  const lists = ['rbd ls', 'rbd trash ls', 'rados -p rbd listomapkeys hawser.snapshots'];
  for (const list of [...lists, `${meta} hawser.volumes`, `${meta} hawser.snapshots`]) expect(await sh(list)).toBe('');
  expect(JSON.parse(await sh('ceph fs subvolume ls cephfs csi'))).toEqual([]);
});

// Export, import, rollback, copies and moves, with the local back end on two nodes that talk over TLS.
import { existsSync, readFileSync, readdirSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { PassThrough, Readable } from 'node:stream';
import { gzipSync } from 'node:zlib';
import local from '@hawser/backend-local';
import { VolumeManager } from '@hawser/sdk';
import { startEngine } from '@hawser/sdk/engine';
import { afterAll, afterEach, beforeAll, describe, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { startEtcd } from '../etcd.js';
import { LAB_START_MS, eventually, install, scratch } from '../labs.js';
import { etcdPath, log } from '../shared-stores.js';
import { MIB, describeFolder, exported, fillFolder, using } from '../transfers.js';

const TYPES = ['image', 'directory'];
const { signal } = new AbortController();
const on = (node) => [{ 'hawser.dev/node': node }];
const volume = (handle) => ({ kind: 'volume', handle });
const engines = [];
let etcd, path, hq, a, b, plain;

async function start(node, role, backend = local) {
  const [store, dataDir] = [await path.open(backend.name), scratch()];
  const options = { backend, node, role, store, dataDir, log, transferAddress: '127.0.0.1', openStoreOf: path.open };
  engines.push({ ...(await startEngine(options)), dataDir });
  return engines.at(-1);
}

beforeAll(async () => {
  await install('host');
  etcd = await startEtcd();
  path = await etcdPath(etcd);
  [hq, a, b] = [await start('hq', 'controller'), await start('a', 'node'), await start('b', 'node')];
  // Another back end, with none of the optional abilities.
  plain = await start('c', 'all', {
    ...local,
    name: 'plain',
    snapshots: undefined,
    cloning: undefined,
    classes: undefined,
  });
  await eventually(async () => expect([...(await hq.nodes.list()), ...(await plain.nodes.list())]).toHaveLength(3));
}, LAB_START_MS);

afterAll(async () => {
  for (const engine of engines) await engine.stop().then(() => engine.store.close());
  await path.link.close();
  await etcd.stop();
});

/** Deleting what users can see must leave nothing. */
afterEach(async () => {
  for (const { controller, abilities, holds, store } of [hq, plain]) {
    for (const one of abilities.snapshots ? await controller.listSnapshots() : []) {
      expect(one.name).not.toContain('transfer');
      await controller.deleteSnapshot(one);
    }
    for (const one of await controller.listVolumes()) await controller.deleteVolume(one);
    const records = await store.list({ collection: 'tasks', tag: 'transfer' }, signal);
    expect([await holds.list(), records.filter(({ value }) => value.kind !== 'move')]).toEqual([[], []]);
  }
  const kept = engines.map(({ dataDir, name }) => join(dataDir, 'backends', name, 'volumes')).filter(existsSync);
  expect([kept.length > 2, kept.flatMap((folder) => readdirSync(folder))]).toEqual([true, []]);
});

const create = async (name, type, more = {}, { controller } = hq) => {
  const request = { name, size: { required: 320 * MIB }, usages: [{ mode: 'ReadWriteOnce' }], parameters: { type } };
  return (await controller.createVolume({ ...request, ...more })).handle;
};

async function filled(type, name = 'data') {
  const handle = await create(name, type, { requisite: on('a') });
  return { handle, contents: await using(a, handle, (at) => fillFolder(at).then(() => describeFolder(at))) };
}

const importing = (name, bytes, more = {}, { controller } = hq) =>
  controller.importVolume(
    { name, requisite: controller === hq.controller ? on('b') : [], ...more },
    Readable.from([bytes]),
  );

const ended = (handle) =>
  eventually(
    async () => {
      const move = await hq.controller.getMove({ handle });
      expect(['done', 'failed', 'cancelled']).toContain(move.phase);
      return move;
    },
    60_000,
    20,
  );

const reaches = (handle, phase) =>
  eventually(async () => expect(await hq.controller.getMove({ handle })).toMatchObject({ phase }), 60_000, 20);

describe.each(TYPES)('a volume of type %s', (type) => {
  it('is exported while in use, opens with tar, and is imported on another node', async () => {
    const { handle, contents } = await filled(type);
    const archive = await using(a, handle, () => exported(hq, volume(handle)));
    expect(archive.length).toBeLessThan(30 * MIB);

    const folder = scratch();
    await execa('tar', ['--extract', '--xattrs', '--acls', '--same-permissions', '-C', folder], { input: archive });
    const { stdout: sum } = await execa('sha256sum', { input: archive.subarray(0, -1536) });
    expect(sum).toContain(readFileSync(join(folder, 'hawser.sha256'), 'utf8').trim());
    if (type === 'directory') expect(await describeFolder(join(folder, 'files'))).toBe(contents);
    else await execa('e2fsck', ['-fn', join(folder, 'disk.img')]);

    const copy = await importing('copy', archive);
    expect(copy).toMatchObject({ node: 'b', size: 320 * MIB });
    expect(await using(b, copy.handle, describeFolder)).toBe(contents);
    expect(await using(b, copy.handle, (at) => statSync(join(at, 'sparse')).blocks * 512)).toBeLessThan(2 * MIB);
    await expect(importing('copy', archive)).rejects.toThrow('exists');
  });

  it('is cloned to another node, and to another back end and back', async () => {
    const { handle, contents } = await filled(type);
    const request = { origin: volume(handle), requisite: on('b') };
    const clone = await create('clone', type, request);
    expect(await create('clone', type, request)).toBe(clone);
    expect(await hq.controller.getVolume({ handle: clone })).toMatchObject({ node: 'b', origin: volume(handle) });
    const abroad = await create('abroad', type, { origin: volume(clone) }, plain);
    const back = await create('back', type, { origin: volume(abroad), requisite: on('a') });
    expect(await using(a, back, describeFolder)).toBe(contents);
  });

  it('goes back to a snapshot, and keeps its later one and its size', async () => {
    const { handle, contents } = await filled(type);
    const { controller } = hq;
    const first = await controller.createSnapshot({ name: 'first', volume: handle });
    await controller.expandVolume({ handle, size: { required: 400 * MIB } });
    await using(a, handle, async (at) => {
      writeFileSync(join(at, 'later'), 'later');
      await expect(controller.rollBackVolume({ handle, snapshot: first.handle })).rejects.toMatchObject({
        code: 'InUse',
      });
    });
    const second = await controller.createSnapshot({ name: 'second', volume: handle });
    await controller.rollBackVolume({ handle, snapshot: first.handle });
    expect(await using(a, handle, describeFolder)).toBe(contents);
    await controller.rollBackVolume({ handle, snapshot: second.handle });
    expect(await using(a, handle, (at) => readFileSync(join(at, 'later'), 'utf8'))).toBe('later');
    expect((await controller.getVolume({ handle })).size).toBe(400 * MIB);
  });

  it('is deleted twice after a move, and a replica on its first node stays', async () => {
    const handle = await create('data', type, { requisite: on('a') });
    await hq.controller.moveVolume({ handle, node: 'b' });
    expect(await ended(handle)).toMatchObject({ phase: 'done' });
    const [replica, moved] = [a, b].map(({ dataDir }) => join(dataDir, 'backends', 'local', 'volumes', 'data'));
    await execa('cp', ['--archive', moved, replica]);
    await hq.controller.deleteVolume({ handle });
    await hq.controller.deleteVolume({ handle });
    expect([moved, replica].map((folder) => existsSync(join(folder, 'data')))).toEqual([false, true]);
    rmSync(replica, { recursive: true });
  });

  it('moves once its user has stopped, with that last write, and back again', async () => {
    const { handle } = await filled(type);
    const { controller } = hq;
    const snapshot = await controller.createSnapshot({ name: 'before', volume: handle });
    const contents = await using(a, handle, async (at) => {
      await controller.moveVolume({ handle, node: 'b' });
      await reaches(handle, 'stopping');
      await eventually(() => expect(using(a, handle, () => 0)).rejects.toThrow('being moved'), 10_000, 20);
      await expect(using(b, handle, () => 0)).rejects.toThrow('being moved');
      await expect(controller.deleteVolume({ handle })).rejects.toThrow('being moved');
      expect(await controller.listVolumes()).toMatchObject([{ handle, node: 'a' }]);
      writeFileSync(join(at, 'last'), 'write');
      return describeFolder(at);
    });
    expect(await ended(handle)).toMatchObject({ phase: 'done' });
    expect([await using(b, handle, describeFolder), await controller.listVolumes()]).toMatchObject([
      contents,
      [{ handle, node: 'b' }],
    ]);
    await expect(using(a, handle, () => 0)).rejects.toMatchObject({ code: 'NotFound' });

    await controller.rollBackVolume({ handle, snapshot: snapshot.handle });
    await controller.moveVolume({ handle, node: 'a' });
    expect(await ended(handle)).toMatchObject({ phase: 'done' });
    expect(await using(a, handle, (at) => ['last', 'small'].map((name) => existsSync(join(at, name))))).toEqual([
      false,
      true,
    ]);
  });
});

it('reads and sends only the data of a thin volume', async () => {
  const handle = await create('thin', 'image', { size: { required: 2 ** 36 }, requisite: on('a') });
  const raw = { usage: { block: true } };
  const place = ['bs=1M', 'count=1', 'status=none'];
  await using(
    a,
    handle,
    (at) => execa('dd', ['if=/dev/urandom', `of=${at}`, 'seek=60000', 'conv=fsync', ...place]),
    raw,
  );
  const read = (engine, one) =>
    using(
      engine,
      one,
      async (at) => (await execa('dd', [`if=${at}`, 'skip=60000', ...place], { encoding: 'hex' })).stdout,
      raw,
    );
  const archive = await exported(hq, volume(handle));
  expect(archive.length).toBeLessThan(2 * MIB);
  expect(await read(b, (await importing('copy', archive)).handle)).toBe(await read(a, handle));
});

it('keeps a volume that was never used ready for its first mount', async () => {
  const handle = await create('blank', 'image', { requisite: on('a') });
  const copy = await importing('copy', await exported(hq, volume(handle)));
  await hq.controller.moveVolume({ handle, node: 'b' });
  await ended(handle);
  for (const one of [handle, copy.handle]) expect(await using(b, one, readdirSync)).toEqual(['lost+found']);
});

it('leaves a volume in use where it was when its move is cancelled, or fails', async () => {
  const { handle, contents } = await filled('image');
  await using(a, handle, async () => {
    await hq.controller.moveVolume({ handle, node: 'b' });
    await reaches(handle, 'stopping');
    await hq.controller.cancelMove({ handle });
    expect(await ended(handle)).toMatchObject({ phase: 'cancelled' });

    const volumes = b.resolve(VolumeManager);
    const spec = { name: 'data', size: MIB, parameters: { type: 'directory' }, topology: [], labels: () => ({}) };
    const call = { signal, log, secrets: {}, step: (_name, work) => work() };
    await volumes.create(spec, call);
    await hq.controller.moveVolume({ handle, node: 'b' });
    expect(await ended(handle)).toMatchObject({
      phase: 'failed',
      problem: expect.stringContaining('has data already'),
    });
    expect(await volumes.get('data', call)).toMatchObject({ labels: {} });
    await volumes.delete('data', call);
  });
  expect(await using(a, handle, describeFolder)).toBe(contents);
});

it('exports an idle volume of a back end that has no snapshots, and no other', async () => {
  const handle = await create('data', 'directory', {}, plain);
  const contents = await using(plain, handle, async (at) => {
    await expect(exported(plain, volume(handle))).rejects.toMatchObject({ code: 'InUse' });
    return fillFolder(at).then(() => describeFolder(at));
  });
  const archive = await exported(plain, volume(handle));
  await expect(importing('copy', archive)).rejects.toThrow('filesystem volume');
  const copy = await importing('copy', archive, { parameters: { type: 'directory' } });
  expect(await using(b, copy.handle, describeFolder)).toBe(contents);
});

it('exports the plain data of what the storage system encrypts only when told to', async () => {
  const origin = volume(await create('sealed', 'directory'));
  local.classes.prototype.isEncrypted = async (_kind, ref) => ref === 'sealed';
  await expect(exported(hq, origin)).rejects.toThrow('Give --decrypt');
  await hq.controller.exportVolume({ origin, decrypt: true }, new PassThrough().resume());
});

describe('a bad archive', () => {
  const flipped = (bytes, at) => Buffer.from(bytes).fill(bytes[at] ^ 1, at, at + 1);

  it.each(TYPES)('of type %s is refused with its cause, and leaves no volume', async (type) => {
    const { handle } = await filled(type);
    const archive = await exported(hq, volume(handle));
    const { stdout: foreign } = await execa('tar', ['-c', '-C', '/etc', 'hostname'], { encoding: 'buffer' });
    for (const [bytes, cause, more] of [
      [Buffer.alloc(0), 'is empty'],
      [archive.subarray(0, 2 * MIB), 'cut short'],
      [archive.subarray(0, -1024), 'cut short'],
      [flipped(archive, 2 * MIB), 'checksum does not match'],
      [Buffer.concat([archive, archive]), 'more data after its end'],
      [gzipSync(archive.subarray(0, MIB)), 'If it is compressed'],
      [foreign, 'no archive from'],
      [Buffer.from(archive.toString('latin1').replace('"version": 1', '"version": 2'), 'latin1'), 'newer Hawser'],
      [archive, 'at least as large', { size: { required: MIB } }],
    ]) {
      await expect(importing('copy', bytes, more)).rejects.toThrow(cause);
    }
    expect(await hq.controller.listVolumes()).toMatchObject([{ handle }]);
  });

  it('writes nothing outside the volume', async () => {
    const [folder, outside] = [scratch(), scratch()];
    writeFileSync(join(folder, 'hawser.json'), JSON.stringify({ version: 1, kind: 'filesystem', size: MIB, bytes: 0 }));
    await execa('sh', ['-ec', `mkdir files; echo x >evil; ln -s ${outside} files/link`], { cwd: folder });
    for (const [name, cause] of [
      [`files/../../../../../../..${outside}/evil`, 'would land outside'],
      [`${outside}/evil`, 'would land outside'],
      ['files/link/evil', /could not be written|where its hawser.sha256/],
    ]) {
      const args = ['-cP', '--format=posix', `--transform=s,^evil,${name},`, 'hawser.json', 'files', 'evil'];
      const { stdout } = await execa('tar', args, { cwd: folder, encoding: 'buffer' });
      await expect(importing('copy', stdout, { parameters: { type: 'directory' } })).rejects.toThrow(cause);
    }
    expect(readdirSync(outside)).toEqual([]);
  });
});

import * as fs from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import backend from '@hawser/backend-local';
import { connect } from '@hawser/frontend-csi/client';
import { describeConformance } from '@hawser/sdk/testing';
import { execa } from 'execa';
import koffi from 'koffi';
import { MIB, startLocal } from '../../../packages/backend-local/test/engine.js';
import { HAWSER, eventually, install, scratch } from '../labs.js';

const run = (program, ...args) => execa(program, args);

/** A filesystem of its own, so that nobody else's writes change its free space. */
async function disk(type, size) {
  const [image, folder] = [join(scratch(), 'disk'), scratch()];
  await run('truncate', '--size', size, image);
  await run(`mkfs.${type}`, '-q', image);
  await run('mount', '-o', 'loop', image, folder);
  return folder;
}

/** Freezing is the only way to ask, so one that was not frozen is thawed again. */
async function isFrozen(path) {
  const { failed, stderr } = await execa('fsfreeze', ['--freeze', path], { reject: false });
  if (!failed) await run('fsfreeze', '--unfreeze', path);
  return /busy/.test(stderr);
}

beforeAll(() => install('host'));

for (const type of ['image', 'directory']) {
  describeConformance({ describe, it, beforeAll, afterAll }, `conformance of ${type} volumes`, async () => ({
    backend,
    parameters: { type },
    tempDir: await disk('ext4', '2G'),
  }));
}

describe.each([
  ['ext4', false],
  ['xfs', true],
])('with the data folder on %s', (host, hasReflinks) => {
  let local;
  beforeAll(async () => void (local = await startLocal(await disk(host, '2G'))));
  afterAll(() => local.engine.stop());

  async function mounted({ handle }, { block = false, readOnly = false } = {}) {
    const path = join(scratch(), 'mount');
    await local.engine.mounts.mount({ handle, path, usage: { block }, readOnly });
    return { path, unmount: () => local.engine.mounts.unmount({ path }) };
  }
  const cloneOf = ({ handle, size }) => ({ origin: { kind: 'volume', handle }, size });

  it.each(['ext4', 'xfs', 'btrfs'])('clones a busy %s image at one instant, clean', async (fsType) => {
    const volume = await local.create(fsType, 'image', { usage: { fsType } });
    const source = await mounted(volume);
    const loop = 'i=0; while :; do i=$((i+1)); echo $i >>first; echo $i >>second; done';
    const writer = execa('sh', ['-c', loop], { cwd: source.path, reject: false });
    const lines = (folder, name) => fs.readFileSync(join(folder, name), 'utf8').split('\n').length;
    let clone, before;
    try {
      await eventually(() => expect((before = lines(source.path, 'second'))).toBeGreaterThan(100), 10_000, 20);
      clone = await local.create(`${fsType}-clone`, 'image', cloneOf(volume));
      expect(await isFrozen(source.path)).toBe(false);
    } finally {
      writer.kill('SIGKILL');
      await writer;
      await source.unmount();
    }
    const copy = await mounted(clone);
    expect(lines(copy.path, 'second')).toBeGreaterThanOrEqual(before);
    expect([0, 1]).toContain(lines(copy.path, 'first') - lines(copy.path, 'second'));
    await copy.unmount();
    const check = { ext4: ['e2fsck', '-fn'], xfs: ['xfs_repair', '-fn'], btrfs: ['btrfs', 'check'] }[fsType];
    await run(...check, local.data(clone.name));
  });

  it(`copies what is in a raw device's cache, and ${hasReflinks ? 'copies' : 'refuses'} one that is busy`, async () => {
    const volume = await local.create('raw', 'image', { usage: { block: true } });
    const { path, unmount } = await mounted(volume, { block: true });
    const device = fs.openSync(path, 'r+');
    fs.writeSync(device, 'cached');
    await local.create('idle', 'image', cloneOf(volume));
    const writing = setInterval(() => (fs.writeSync(device, 'x', MIB), fs.fsyncSync(device)), 1);
    const outcome = await local.create('busy', 'image', cloneOf(volume)).catch((error) => error);
    clearInterval(writing);
    fs.closeSync(device);
    await unmount();
    expect(fs.readFileSync(local.data('idle')).toString('utf8', 0, 6)).toBe('cached');
    expect(outcome).toMatchObject(hasReflinks ? { name: 'busy' } : { code: 'InUse' });
  });

  it('copies owners, modes, extended attributes and holes from a mounted directory', async () => {
    const libc = koffi.load(null);
    const setxattr = libc.func('int setxattr(const char *, const char *, const char *, size_t, int)');
    const getxattr = libc.func('long getxattr(const char *, const char *, void *, size_t)');
    const volume = await local.create('tree', 'directory');
    const { path, unmount } = await mounted(volume);
    const file = join(path, 'file');
    await run('truncate', '--size=64M', file);
    fs.chownSync(file, 1234, 5678);
    fs.chmodSync(file, 0o4750);
    setxattr(file, 'user.colour', 'blue', 4, 0);
    await local.create('tree-clone', 'directory', cloneOf(volume));
    await unmount();
    const copy = join(local.data('tree-clone'), 'file');
    expect(fs.statSync(copy)).toMatchObject({ uid: 1234, gid: 5678, mode: 0o104750, size: 64 * MIB });
    expect(fs.statSync(copy).blocks).toBeLessThan(64);
    const value = Buffer.alloc(4);
    getxattr(copy, 'user.colour', value, 4);
    expect(String(value)).toBe('blue');
  });

  it('leaves frozen what somebody else froze', async () => {
    const volume = await local.create('theirs', 'image');
    const { path, unmount } = await mounted(volume);
    await run('fsfreeze', '--freeze', path);
    await local.create('theirs-clone', 'image', cloneOf(volume)).finally(() => run('fsfreeze', '--unfreeze', path));
    await unmount();
  });

  it('deletes nothing that is in use behind its back, and crosses no mount', async () => {
    const [image, directory] = [await local.create('i', 'image'), await local.create('d', 'directory')];
    const refusal = (volume, where) =>
      expect(local.controller.deleteVolume(volume)).rejects.toThrow(`in use at ${where}`);
    const device = (await run('losetup', '--find', '--show', local.data('i'))).stdout;
    await refusal(image, device).finally(() => run('losetup', '--detach', device));

    const [inside, outside] = [join(local.data('d'), 'sub'), join(local.dataDir, 'outside')];
    for (const folder of [inside, outside]) fs.mkdirSync(folder);
    fs.writeFileSync(join(outside, 'precious'), '');
    for (const [from, to] of [
      [inside, outside],
      [outside, inside],
    ]) {
      await run('mount', '--bind', from, to);
      await refusal(directory, to).finally(() => run('umount', to));
    }
    await local.controller.deleteVolume(directory);
    expect(fs.readdirSync(outside)).toEqual(['precious']);
  });
});

it('refuses a copy that does not fit, thaws the volume, and frees what the copy took', async () => {
  const local = await startLocal(await disk('ext4', '96M'));
  const { handle } = await local.create('a', 'image', { size: 64 * MIB });
  const path = join(scratch(), 'mount');
  await local.engine.mounts.mount({ handle, path });
  fs.writeFileSync(join(path, 'file'), Buffer.alloc(45 * MIB, 1));
  await expect(local.controller.createSnapshot({ name: 's', volume: handle })).rejects.toMatchObject({
    code: 'NoSpace',
  });
  expect(await isFrozen(path)).toBe(false);
  expect(['building', 'trash', 'snapshots'].flatMap((name) => fs.readdirSync(join(local.root, name)))).toEqual([]);
  await local.engine.mounts.unmount({ path });
  await local.engine.stop();
});

it.each([
  ['at once, by its guard', false],
  ['at the next start, if the guard was killed too', true],
])('has a filesystem thawed after kill -9 in the middle of a copy: %s', async (_, killGuard) => {
  const [dataDir, bin] = [scratch(), scratch()];
  const [endpoint, path, copier] = [`unix://${bin}/csi.sock`, join(bin, 'mount'), join(bin, 'pid')];
  fs.writeFileSync(join(bin, 'cp'), `#!/bin/sh\necho $$ >${copier}\nexec sleep 60\n`, { mode: 0o755 });
  const client = connect(endpoint);
  const start = (env = {}) =>
    execa('node', [HAWSER, 'serve', '--data-dir', dataDir, '--endpoint', endpoint], { env, reject: false });
  const answering = () => eventually(() => client.identity.probe(), 30_000, 50);

  let hawser = start({ PATH: `${bin}:${process.env.PATH}` });
  try {
    await answering();
    const volumeCapabilities = [{ mount: {}, accessMode: { mode: 1 } }];
    const capacityRange = { requiredBytes: 16 * MIB };
    const { volume } = await client.controller.createVolume({ name: 'a', volumeCapabilities, capacityRange });
    await client.admin.mount({ handle: volume.volumeId, path });
    const snapshot = () => client.controller.createSnapshot({ name: 's', sourceVolumeId: volume.volumeId });
    snapshot().catch(() => undefined);
    await eventually(() => expect(fs.readFileSync(copier, 'utf8')).toMatch(/\d/), 30_000, 20);
    expect(await isFrozen(path)).toBe(true);

    if (killGuard) {
      const children = (await run('ps', '--ppid', `${hawser.pid}`, '-o', 'pid=,args=')).stdout;
      process.kill(Number(/^ *(\d+) .*--unfreeze/m.exec(children)[1]), 'SIGKILL');
    }
    hawser.kill('SIGKILL');
    await hawser;
    if (killGuard) expect(await isFrozen(path)).toBe(true);
    else await eventually(async () => expect(await isFrozen(path)).toBe(false), 10_000, 50);
    process.kill(Number(fs.readFileSync(copier, 'utf8')), 'SIGKILL');

    hawser = start();
    await answering();
    expect(await isFrozen(path)).toBe(false);
    expect(await snapshot()).toMatchObject({ snapshot: { readyToUse: true } });
    const left = () =>
      ['building', 'trash', 'frozen'].flatMap((name) => fs.readdirSync(join(dataDir, 'backends/local', name)));
    await eventually(() => expect(left()).toEqual([]), 10_000);
    await client.admin.unmount({ path });
  } finally {
    client.close();
    hawser.kill();
    await hawser;
  }
});

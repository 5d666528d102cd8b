import * as fs from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import backend from '@hawser/backend-local';
import { describeConformance } from '@hawser/sdk/testing';
import { execa } from 'execa';
import koffi from 'koffi';
import { MIB, startLocal } from '../../../packages/backend-local/test/engine.js';
import { eventually, install, scratch } from '../labs.js';
import './local/data-disk.js';
import './local/direct-io.js';
import './local/freezing.js';
import { cloneOf, disk, isFrozen, mounted, run } from './local/rig.js';

beforeAll(async () => {
  await install('host');
  // Deleting an image runs a command only while some other image is attached. With this one, it always does.
  const bystander = join(scratch(), 'data');
  await run('truncate', '--size=1M', bystander);
  await run('losetup', '--find', bystander);
});

/** These operations have no command or step to interrupt. */
const NO_COMMAND = ['interrupt/create', 'interrupt/expand', 'interrupt/delete-snapshot'];

for (const [type, skips] of Object.entries({
  image: [],
  directory: ['attach/read-only', 'attach/busy', 'interrupt/delete', 'interrupt/mount', 'interrupt/unmount'],
})) {
  describeConformance(
    { describe, it, beforeAll, afterAll },
    `conformance of ${type} volumes`,
    async () => ({ backend, parameters: { type }, pageSize: 4, tempDir: await disk('ext4', '2G') }),
    { expectedSkips: ['grant', 'fence', ...NO_COMMAND, ...skips] },
  );
}

describe.each([
  ['ext4', false],
  ['xfs', true],
])('with the data folder on %s', (host, hasReflinks) => {
  let local;
  beforeAll(async () => void (local = await startLocal(await disk(host, '2G'))));
  afterAll(() => local.engine.stop());

  it.each(['ext4', 'xfs', 'btrfs'])('clones a busy %s image at one instant, clean', async (fsType) => {
    const volume = await local.create(fsType, 'image', { usage: { fsType } });
    const source = await mounted(local, volume);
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
    const copy = await mounted(local, clone);
    expect(lines(copy.path, 'second')).toBeGreaterThanOrEqual(before);
    expect([0, 1]).toContain(lines(copy.path, 'first') - lines(copy.path, 'second'));
    await copy.unmount();
    const check = { ext4: ['e2fsck', '-fn'], xfs: ['xfs_repair', '-fn'], btrfs: ['btrfs', 'check'] }[fsType];
    await run(...check, local.data(clone.name));
  });

  it(`copies what is in a raw device's cache, and ${hasReflinks ? 'copies' : 'refuses'} one that is busy`, async () => {
    const volume = await local.create('raw', 'image', { usage: { block: true } });
    const { path, unmount } = await mounted(local, volume, { block: true });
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
    const { path, unmount } = await mounted(local, volume);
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
    const { path, unmount } = await mounted(local, volume);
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

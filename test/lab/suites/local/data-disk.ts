import * as fs from 'node:fs';
import { join } from 'node:path';
import { afterEach, describe, expect, it } from '@jest/globals';
import { sleep } from '@hawser/sdk/util';
import { execa, execaSync } from 'execa';
import { LocalDiagnostics } from '../../../../packages/backend-local/src/diagnostics.js';
import { LocalPool } from '../../../../packages/backend-local/src/pool.js';
import { SpaceReservations } from '../../../../packages/backend-local/src/space-reservations.js';
import { LocalVolumes } from '../../../../packages/backend-local/src/volumes.js';
import { MIB, startLocal } from '../../../../packages/backend-local/test/engine.js';
import { scratch } from '../../labs.js';
import { call, cloneOf, disk, isFrozen, leftovers, mounted, run, stallNextCopy } from './rig.js';

let local, volumes;
const pool = async () => (await local.engine.resolve(LocalPool).describe(call)).pools[0];
const finding = async () => (await local.engine.resolve(LocalDiagnostics).diagnose(call))[0];
const loopFiles = async () =>
  (await execa('sh', ['-c', 'cat /sys/block/*/loop/backing_file'], { reject: false })).stdout;

async function start(dataDir) {
  local = await startLocal(dataDir);
  volumes = local.engine.resolve(LocalVolumes);
}

/** The engine's own state stays on another disk, so that only the back end is tried. */
async function startOn(type, size, image?) {
  const dataDir = scratch();
  fs.mkdirSync(join(dataDir, 'backends/local'), { recursive: true });
  await disk(type, size, join(dataDir, 'backends/local'), image);
  await start(dataDir);
}

function fill(file, mib) {
  fs.writeFileSync(file, Buffer.alloc(mib * MIB, 1), { flag: fs.existsSync(file) ? 'r+' : 'w', flush: true });
}

describe('the data disk', () => {
  afterEach(() => local.engine.stop());

  describe('has no room for a copy', () => {
    it.each(['image', 'directory'])('of a volume of type %s, which is refused before it begins', async (type) => {
      await startOn('ext4', '96M');
      const volume = await local.create('a', type, { size: 64 * MIB });
      const { path, unmount } = await mounted(local, volume);
      fs.writeFileSync(join(path, 'file'), Buffer.alloc(45 * MIB, 1));
      const refusal = { code: 'NoSpace', message: expect.stringMatching(/a was not copied/) };
      await expect(local.controller.createSnapshot({ name: 's', volume: volume.handle })).rejects.toMatchObject(
        refusal,
      );
      await expect(local.create('b', type, cloneOf(volume))).rejects.toMatchObject(refusal);
      expect([await isFrozen(path), leftovers(local)]).toEqual([false, []]);
      await unmount();
    });

    it.each(['image', 'directory'])('of a volume of type %s, but has reflinks', async (type) => {
      await startOn('xfs', '320M');
      const volume = await local.create('a', type, { size: 200 * MIB });
      fill(type === 'image' ? local.data('a') : join(local.data('a'), 'file'), 150);
      expect(await local.create('b', type, cloneOf(volume))).toMatchObject({ name: 'b' });
    });

    it('that shares its blocks, which is stopped only if the shortage lasts', async () => {
      await startOn('xfs', '320M');
      const [space, other] = [local.engine.resolve(SpaceReservations), join(local.root, 'other')];
      const mib = Math.floor((await pool()).free / MIB) - 8;
      const copy = (ms) =>
        space.reserve({ origin: 'a', bytes: 0 }, call, async ({ signal }) => {
          execaSync('fallocate', ['--length', `${mib}M`, other]);
          await sleep(ms, signal).finally(() => fs.truncateSync(other));
          return 'copied';
        });
      expect(await copy(200)).toBe('copied');
      await expect(copy(60_000)).rejects.toThrow(/copy of a was stopped/);
    });

    it('beside one that is under way, which is stopped when others take its room', async () => {
      await startOn('ext4', '96M');
      const [a, b] = [await local.create('a', 'image'), await local.create('b', 'image')];
      for (const name of ['a', 'b']) fill(local.data(name), 16);
      fill(join(local.root, 'other'), Math.floor((await pool()).free / MIB) - 28);
      const begun = stallNextCopy(local);
      const first = local.create('a2', 'image', cloneOf(a)).catch((error) => error);
      await begun;
      await expect(local.create('b2', 'image', cloneOf(b))).rejects.toThrow(/b was not copied/);
      fill(join(local.root, 'more'), 16);
      expect(await first).toMatchObject({ code: 'NoSpace', message: expect.stringMatching(/copy of a was stopped/) });
      fs.rmSync(join(local.root, 'more'));
      expect(await local.create('b2', 'image', cloneOf(b))).toMatchObject({ name: 'b2' });
    });
  });

  it('is degraded when it is full', async () => {
    await startOn('ext4', '32M');
    expect(() => fill(join(local.root, 'other'), 32)).toThrow(/ENOSPC/);
    expect(await pool()).toMatchObject({ health: 'degraded', problem: expect.stringMatching(/is free/) });
    expect(await finding()).toMatchObject({ status: 'warning' });
  });

  const shutDown = (path) => run('xfs_io', '-x', '-c', 'shutdown', path);
  async function ext4Error(path) {
    await run('mount', '-o', 'remount,errors=remount-ro', path);
    const device = (await run('findmnt', '-no', 'SOURCE', path)).stdout.slice('/dev/'.length);
    fs.writeFileSync(`/sys/fs/ext4/${device}/trigger_fs_error`, 'test');
  }
  async function cutOff(path) {
    const device = (await run('findmnt', '-no', 'SOURCE', path)).stdout;
    await run('sync', '--file-system', path);
    fs.truncateSync((await run('losetup', '-nO', 'BACK-FILE', device)).stdout.trim(), 4096);
    await run('losetup', '--set-capacity', device);
    fs.writeFileSync(join(path, 'file'), 'x');
    await run('btrfs', 'filesystem', 'sync', path).catch(() => undefined);
  }

  it.each([
    ['xfs', 'has shut down', shutDown],
    ['ext4', 'has shut down', shutDown],
    ['ext4', 'has had an error', ext4Error],
    ['btrfs', 'has lost its device', cutOff],
  ])('is failed when its %s %s, and its images can be detached', async (type, _, fail) => {
    await startOn(type, '320M');
    const volume = await local.create('a', 'image');
    await local.create('b', 'image');
    const source = await volumes.attach('a', { readOnly: false }, call);
    expect([(await pool()).health, await volumes.check('a', source, call)]).toEqual(['healthy', undefined]);
    await fail(local.root);
    const problem = expect.stringMatching(/read-only|shut down/);
    expect(await pool()).toMatchObject({ health: 'failed', free: 0, problem });
    expect(await finding()).toMatchObject({ status: 'failure', detail: problem });
    expect(await volumes.check('a', source, call)).toEqual({ state: 'dead', problem });
    await expect(volumes.attach('b', { readOnly: false }, call)).rejects.toThrow();
    await volumes.detach('a', call);
    await expect(local.controller.deleteVolume(volume)).rejects.toThrow();
    await run('umount', local.root);
  });

  it('is not taken for empty while it is unmounted, and has its id wherever it goes, unlike a copy', async () => {
    const image = join(scratch(), 'disk');
    await startOn('ext4', '64M', image);
    const volume = await local.create('a', 'directory');
    const snapshot = await local.controller.createSnapshot({ name: 's', volume: volume.handle });
    const { id } = await pool();
    const [copy, moved] = [scratch(), scratch()];
    for (const folder of [copy, moved]) fs.mkdirSync(join(folder, 'backends/local'), { recursive: true });
    await run('cp', '--archive', `${local.root}/.`, join(copy, 'backends/local'));

    await run('umount', local.root);
    for (const beneath of [[], ['volumes', 'snapshots', 'trash']]) {
      for (const name of beneath) fs.mkdirSync(join(local.root, name));
      expect(await pool()).toMatchObject({ health: 'failed', problem: expect.stringMatching(/unmounted/) });
      for (const attempt of [
        () => local.controller.deleteVolume(volume),
        () => local.controller.deleteSnapshot(snapshot),
        () => local.controller.listVolumes(),
        () => local.create('b', 'image'),
      ]) {
        await expect(attempt()).rejects.toMatchObject({ code: 'Unavailable' });
      }
    }

    await run('mount', '-o', 'loop', image, join(moved, 'backends/local'));
    const ids = [];
    for (const folder of [moved, copy]) {
      await local.engine.stop();
      await start(folder);
      ids.push((await pool()).id);
    }
    expect(ids).toEqual([id, expect.stringMatching(/^[0-9a-f]{32}$/)]);
    expect(ids[1]).not.toBe(id);
  });

  it.each([
    ['image', 'removed', (data) => fs.rmSync(data)],
    ['image', 'replaced', (data) => (fs.copyFileSync(data, `${data}2`), fs.renameSync(`${data}2`, data))],
    ['image', 'moved', (data) => (fs.renameSync(data, `${data}2`), fs.copyFileSync(`${data}2`, data))],
    ['image', 'cut short', (data) => fs.truncateSync(data, MIB)],
    ['directory', 'removed', (data) => fs.rmdirSync(data)],
    ['directory', 'replaced', (data) => (fs.renameSync(data, `${data}2`), fs.mkdirSync(data))],
  ])('shows an attached %s that was %s as dead, and lets go of it', async (type, how, change) => {
    await start(scratch());
    await local.create('a', type);
    const source = await volumes.attach('a', { readOnly: false }, call);
    expect(await volumes.check('a', source, call)).toBeUndefined();
    change(local.data('a'));
    expect(await volumes.check('a', source, call)).toEqual({ state: 'dead', problem: expect.stringContaining(how) });
    await volumes.detach('a', call);
    expect(await loopFiles()).not.toContain(local.root);
  });
});

// The engine's promises about formatting, checking, growing and mounting, on real loop devices and filesystems.
import { readFileSync, statfsSync, symlinkSync, mkdirSync, writeFileSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import local from '@hawser/backend-local';
import { Executor, createLogger } from '@hawser/sdk';
import { startEngine } from '@hawser/sdk/engine';
import { afterAll, afterEach, beforeAll, describe, expect, it, jest } from '@jest/globals';
import { execa } from 'execa';
import { startDriver } from '../driver.js';
import { LAB_START_MS, install, scratch } from '../labs.js';

const MIB = 2 ** 20;
const RWO = { mode: 'ReadWriteOnce' };
const RAW = { ...RWO, block: true };
let engine, root;

beforeAll(async () => {
  await install('host');
  root = scratch();
  engine = await startEngine({ backend: local, dataDir: join(root, 'data'), log: createLogger('silent') });
}, LAB_START_MS);
afterAll(() => engine.stop());
afterEach(() => void jest.restoreAllMocks());

async function create(name, size = 64 * MIB, usage = RWO) {
  const { handle } = await engine.controller.createVolume({ name, size: { required: size }, usages: [usage] });
  /** Mounts the volume for as long as `work` takes. */
  const use = async (
    how,
    work,
    { readOnly = false, path = join(root, `${name} ${how.block ? 'device' : 'mount'}`) } = {},
  ) => {
    await engine.mounts.mount({ handle, path, usage: how, readOnly });
    try {
      return await work(path);
    } finally {
      await engine.mounts.unmount({ path });
    }
  };
  return { handle, use };
}

const sizeAt = (path) => statfsSync(path).blocks * statfsSync(path).bsize;
const write = (path) => writeFileSync(join(path, 'file'), 'precious');
const read = (path) => readFileSync(join(path, 'file'), 'utf8');
const optionsAt = async (path) => (await execa('findmnt', ['-no', 'OPTIONS', '--mountpoint', path])).stdout.split(',');
const checksum = async (device) => (await execa('sha256sum', [device])).stdout;

describe('growing', () => {
  it.each(['ext2', 'ext3', 'ext4', 'xfs', 'btrfs'])(
    'has %s fill a volume that grew while it was idle',
    async (fsType) => {
      const usage = { ...RWO, fsType };
      const { handle, use } = await create(`idle-${fsType}`, 64 * MIB, usage);
      await use(usage, write);
      await engine.controller.expandVolume({ handle, size: { required: 640 * MIB } });
      await use(RWO, async (path) => {
        expect((await execa('findmnt', ['-no', 'FSTYPE', '--mountpoint', path])).stdout).toBe(fsType);
        expect([read(path), sizeAt(path) > 512 * MIB]).toEqual(['precious', true]);
      });
    },
  );

  it.each(['xfs', 'btrfs'])('grows a mounted %s', async (fsType) => {
    const usage = { ...RWO, fsType };
    const { handle, use } = await create(`busy-${fsType}`, 64 * MIB, usage);
    await use(usage, async (path) => {
      await engine.controller.expandVolume({ handle, size: { required: 640 * MIB } });
      expect(await engine.mounts.expand({ handle, path, size: 640 * MIB })).toEqual({ size: 640 * MIB });
      expect(sizeAt(path)).toBeGreaterThan(512 * MIB);
    });
  });

  it('says when a mounted ext4 will follow its volume, where the driver may not grow it', async () => {
    const dir = scratch();
    const driver = await startDriver(dir, [], ['setpriv', '--bounding-set=-sys_resource']);
    const path = join(dir, 'mount');
    try {
      await driver.json('volume', 'create', 'capped', '--size=64Mi');
      await driver.hawser('volume', 'mount', 'capped', path);
      const { stderr } = await driver.hawser('volume', 'expand', 'capped', '--size=640Mi');
      expect(stderr).toMatch(/has grown, but without CAP_SYS_RESOURCE .* at its next mount/);
    } finally {
      await driver.hawser('volume', 'unmount', path);
      await driver.stop();
    }
  });
});

describe('formatting and checking', () => {
  it('leaves every byte of a volume whose superblock was wiped', async () => {
    const { use } = await create('wiped');
    await use(RWO, write);
    const before = await use(RAW, async (device) => {
      await execa('dd', ['if=/dev/zero', `of=${device}`, 'bs=4096', 'count=1', 'conv=fsync']);
      return checksum(device);
    });
    await expect(use(RWO, read)).rejects.toThrow('may hold data');
    expect(await use(RAW, checksum)).toBe(before);
  });

  it('redoes a mkfs that ended after it wrote its signature', async () => {
    const { use } = await create('interrupted');
    const executor = engine.resolve(Executor);
    const run = executor.run.bind(executor);
    const spy = jest.spyOn(executor, 'run').mockImplementation(async (command, ...rest) => {
      const result = await run(command, ...rest);
      if (command[0] !== 'mkfs.ext4') return result;
      await execa('debugfs', ['-w', '-R', 'clri <2>', command.at(-1)]);
      throw new Error('Killed.');
    });
    await expect(use(RWO, write)).rejects.toThrow('Killed.');
    spy.mockRestore();
    await use(RWO, write);
    expect(await use(RWO, read)).toBe('precious');
  });

  it('refuses to mount damage that is not safe to repair, and lets go of the volume', async () => {
    const { handle, use } = await create('damaged');
    await use(RWO, write);
    await use(RAW, (device) => execa('debugfs', ['-w', '-f', '-', device], { input: 'clri <2>\nssv state 2\n' }));
    await expect(use(RWO, read)).rejects.toThrow('not safe to repair');
    expect(await engine.holds.list({ handle })).toEqual([]);
  });
});

describe('mounting', () => {
  it("applies the kernel's flags and the filesystem's, also to a read-only bind", async () => {
    const { use } = await create('flags');
    const usage = { ...RWO, mountFlags: ['noatime,nosuid', 'commit=17'] };
    await use(
      usage,
      async (path) => {
        expect(await optionsAt(path)).toEqual(expect.arrayContaining(['ro', 'noatime', 'nosuid', 'commit=17']));
        expect(() => write(path)).toThrow('EROFS');
      },
      { readOnly: true },
    );
  });

  it('leaves nothing behind when the filesystem refuses an option', async () => {
    const { handle, use } = await create('odd-flag');
    await expect(use({ ...RWO, mountFlags: ['no_such_option'] }, read)).rejects.toThrow('Check the mount options');
    await engine.controller.deleteVolume({ handle });
  });

  it('gives a reader of a writable raw volume a device that refuses writes', async () => {
    const { handle, use } = await create('raw', 64 * MIB, RAW);
    const poke = (device) => execa('dd', ['if=/dev/urandom', `of=${device}`, 'count=1', 'conv=fsync']);
    await use(RAW, poke);
    await expect(use(RAW, poke, { readOnly: true })).rejects.toThrow(/not permitted|Read-only/);
    await engine.controller.deleteVolume({ handle });
  });

  it('keeps the hold while the filesystem is busy, and unmounts nothing lazily', async () => {
    const { handle, use } = await create('open');
    await use(RWO, async (path) => {
      const file = await open(join(path, 'file'), 'w');
      await expect(engine.mounts.unmount({ path })).rejects.toMatchObject({ code: 'InUse' });
      expect([(await optionsAt(path))[0], (await engine.holds.list({ handle })).length]).toEqual(['rw', 1]);
      await file.close();
    });
  });

  it('follows a link above the mount point, and refuses one in its place', async () => {
    const { use } = await create('linked');
    mkdirSync(join(root, 'real'));
    symlinkSync(join(root, 'real'), join(root, 'link'));
    await use(RWO, (path) => write(path) ?? expect(read(join(root, 'real/pod'))).toBe('precious'), {
      path: join(root, 'link/pod'),
    });
    await expect(use(RWO, read, { path: join(root, 'link') })).rejects.toThrow('not a plain folder');
  });
});

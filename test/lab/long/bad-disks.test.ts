// A real driver whose data disk is full or has failed, whose state file is damaged, or which dies while it grows ext.
import { existsSync, mkdirSync, readFileSync, renameSync, rmSync, statSync, statfsSync } from 'node:fs';
import { truncateSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { afterEach, beforeAll, beforeEach, describe, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { startDriver } from '../driver.js';
import { LAB_START_MS, eventually, install, scratch } from '../labs.js';
import { fill, ownDisk, stopFilesystem } from '../own-disk.js';

const MIB = 2 ** 20;
const OFFLINE_GROWTH = ['setpriv', '--bounding-set=-sys_resource'];
let dir, data, state, path, driver;

beforeAll(() => install('host'), LAB_START_MS);
beforeEach(() => {
  dir = scratch();
  [data, path] = [join(dir, 'data'), join(dir, 'mount')];
  state = join(data, 'engine/local/state.mdb');
});
afterEach(() => driver.stop());

const start = async (prefix) => (driver = await startDriver(dir, [], prefix));
const volume = (...command) => driver.json('volume', ...command);
const sizeAt = (at) => statfsSync(at).blocks * statfsSync(at).bsize;
const zero = (file, from = 0) => writeFileSync(file, readFileSync(file).fill(0, from), { flag: 'r+' });

describe('a full data disk', () => {
  it.each(['ext4', 'xfs', 'btrfs'])(
    'of %s is named by a mount, and can be emptied, also after a restart',
    async (type) => {
      await ownDisk(data, '320M', type);
      await start();
      for (const name of ['data', 'other']) await volume('create', name, '--size=8Mi', '-p', 'type=directory');
      await volume('mount', 'data', path);
      await fill(join(path, 'filler'));
      // XFS and btrfs keep room for folders.
      const { exitCode, stderr } = await driver.hawser('volume', 'mount', 'other', join(dir, 'other'));
      if (exitCode === 0) await volume('unmount', 'other');
      else expect(stderr).toMatch(/no space left/i);

      await driver.stop('KILL');
      await start();
      await volume('unmount', path);
      await volume('delete', 'data', '--yes');
      await eventually(() => volume('mount', 'other', path));
      await volume('unmount', path);
    },
  );

  it('does not cost a volume the journal that could not be replayed', async () => {
    await ownDisk(data, '64M');
    await start();
    await volume('create', 'data', '--size=32Mi');
    await volume('mount', 'data', path);
    // Their blocks are in the journal alone, and the image has holes where they belong.
    const files = Array.from({ length: 40 }, (_, index) => join(path, `folder-${index}`, 'file'));
    for (const file of files) {
      mkdirSync(dirname(file));
      writeFileSync(file, 'kept', { flush: true });
    }
    await fill(join(data, 'filler'));
    await volume('unmount', path);
    const { stderr } = await driver.hawser('volume', 'mount', 'data', path);

    rmSync(join(data, 'filler'));
    await eventually(() => volume('mount', 'data', path), 10_000);
    expect(files.map((file) => readFileSync(file, 'utf8'))).toEqual(files.map(() => 'kept'));
    expect(stderr).toContain('journal');
    await volume('unmount', path);
  });
});

describe('a failed data disk', () => {
  it.each(['ext4', 'xfs'])('of %s shows in the doctor, and its volumes can still be unmounted', async (type) => {
    await ownDisk(data, '320M', type);
    await start();
    await volume('create', 'data', '--size=8Mi', '-p', 'type=directory');
    await volume('mount', 'data', path);
    await stopFilesystem(data);
    expect((await driver.hawser('volume', 'mount', 'data', join(dir, 'second'))).exitCode).not.toBe(0);
    await eventually(async () => expect((await driver.hawser('doctor')).stdout).toMatch('cannot write its state'));
    await volume('unmount', path);
    expect(readFileSync('/proc/self/mountinfo', 'utf8')).not.toContain(`${dir}/mount`);
    expect(await driver.stop()).toBe(0);
  });
});

describe.each([
  ['cut short', () => truncateSync(state, 8192)],
  ['cut to a stub', () => truncateSync(state, 100)],
  ['zeroed', () => zero(state)],
  ['zeroed behind its header', () => zero(state, 8192)],
])('a state file that is %s', (how, damage) => {
  async function mounted() {
    await start();
    await volume('create', 'data', '--size=8Mi');
    await volume('mount', 'data', path);
  }

  it.each(['TERM', 'KILL'])('after SIG%s is named, with a way back that keeps the volume', async (signal) => {
    await mounted();
    await driver.stop(signal);
    damage();
    await expect(start()).rejects.toThrow(`${state} is damaged`);

    renameSync(state, `${state}.damaged`);
    await start();
    writeFileSync(join(path, 'file'), 'kept', { flush: true });
    expect((await driver.hawser('volume', 'mount', 'data', join(dir, 'second'))).stderr).toMatch(/mount(ed)? at/);
    await volume('unmount', path);
    await volume('mount', 'data', path);
    expect(readFileSync(join(path, 'file'), 'utf8')).toBe('kept');
    await volume('unmount', path);
  });

  if (how === 'zeroed behind its header') return;
  it('under a running driver does not kill it', async () => {
    await mounted();
    damage();
    expect((await driver.hawser('volume', 'mount', 'data', join(dir, 'second'))).stderr).toMatch('is damaged');
    await volume('unmount', path);
    expect(await driver.stop()).toBe(0);
  });
});

describe('growing ext4 while it is not mounted', () => {
  async function expanded(from, to, ...options) {
    await volume('create', 'data', `--size=${from}`, ...options);
    await volume('mount', 'data', path);
    writeFileSync(join(path, 'file'), 'kept');
    await volume('unmount', path);
    await volume('expand', 'data', `--size=${to}`);
  }

  /** Mounts the volume, and returns the size of its filesystem once that has proved sound. */
  async function soundSize() {
    await eventually(() => volume('mount', 'data', path));
    const [size, text] = [sizeAt(path), readFileSync(join(path, 'file'), 'utf8')];
    await volume('unmount', path);
    await execa('e2fsck', ['-fn', join(data, 'backends/local/volumes/data/data')]);
    expect(text).toBe('kept');
    return size / MIB;
  }

  /** Puts a script before the real resize2fs, which it has as $REAL. */
  function wrapped(script) {
    mkdirSync(join(dir, 'bin'));
    writeFileSync(join(dir, 'bin/resize2fs'), `#!/bin/sh\nREAL=/sbin/resize2fs\n${script}\n`, { mode: 0o755 });
    return [...OFFLINE_GROWTH, 'env', `PATH=${dir}/bin:${process.env.PATH}`];
  }

  it.each(['ext2', 'ext4'])('leaves a sound %s, time after time', async (type) => {
    await start(OFFLINE_GROWTH);
    await expanded('32Mi', '48Mi', `--fs-type=${type}`);
    expect(await soundSize()).toBeGreaterThan(32);
    await volume('expand', 'data', '--size=640Mi');
    expect(await soundSize()).toBeGreaterThan(500);
  });

  it('waits until the disk has room', async () => {
    await ownDisk(data, '256M');
    await start(OFFLINE_GROWTH);
    await expanded('100Mi', '200Mi');
    await fill(join(data, 'filler'));
    truncateSync(join(data, 'filler'), statSync(join(data, 'filler')).size - MIB);
    expect(await soundSize()).toBeLessThan(100);
    rmSync(join(data, 'filler'));
    expect(await soundSize()).toBeGreaterThan(150);
  });

  it('is undone when the disk fills up meanwhile', async () => {
    await ownDisk(data, '512M');
    const filler = join(data, 'filler');
    // The room that is left does not take ext3's new inode tables.
    await start(
      wrapped(
        `cat /dev/zero >${filler}; truncate -s -4M ${filler}; sync -f ${filler}; $REAL "$@"; s=$?; rm ${filler}; exit $s`,
      ),
    );
    await expanded('100Mi', '450Mi', '--fs-type=ext3');
    expect(await soundSize()).toBeLessThan(100);
    expect(driver.output.stderr).toMatch('could not be grown');
  });

  it('mounts a filesystem that cannot be grown that far', async () => {
    mkdirSync(data);
    await execa('mount', ['-t', 'tmpfs', '-o', 'size=2T', 'none', data]);
    await start(OFFLINE_GROWTH);
    await expanded('200Mi', '1Ti');
    expect(await soundSize()).toBeGreaterThan(150);
  });

  it('goes on when the driver is killed', async () => {
    const [begun, go] = [join(dir, 'begun'), join(dir, 'go')];
    await start(
      wrapped(`touch ${begun}; until [ -e ${go} ]; do sleep 0.1; done; $REAL "$@"; s=$?; rm ${begun}; exit $s`),
    );
    await expanded('100Mi', '2Gi');
    const mounting = driver.hawser('volume', 'mount', 'data', path);
    await eventually(() => expect(existsSync(begun)).toBe(true));
    await driver.stop('KILL').then(() => mounting);
    writeFileSync(go, '');
    await eventually(() => expect(existsSync(begun)).toBe(false));
    await start(OFFLINE_GROWTH);
    expect(await soundSize()).toBeGreaterThan(1500);
  });

  it('is undone when it fails after the driver was restarted', async () => {
    const [begun, go] = [join(dir, 'begun'), join(dir, 'go')];
    await start(wrapped(`$REAL "$@"; touch ${begun}; until [ -e ${go} ]; do sleep 0.1; done; exit 1`));
    await expanded('100Mi', '2Gi');
    const mounting = driver.hawser('volume', 'mount', 'data', path);
    await eventually(() => expect(existsSync(begun)).toBe(true));
    await driver.stop('KILL').then(() => mounting);
    await start(OFFLINE_GROWTH);
    await eventually(() => expect(driver.output.stderr).toMatch('is still open'));
    writeFileSync(go, '');
    const image = join(data, 'backends/local/volumes/data/data');
    await eventually(async () =>
      expect((await execa('dumpe2fs', ['-h', image])).stdout).toMatch(/Block count: +102400/),
    );
    expect(await soundSize()).toBeGreaterThan(1500);
  });

  it('grows two copies of one filesystem at once', async () => {
    await start(OFFLINE_GROWTH);
    await expanded('64Mi', '64Mi');
    const copies = ['one', 'two'];
    for (const name of copies) await volume('clone', 'data', name, '--size=3Gi');
    await Promise.all(copies.map((name) => volume('mount', name, join(dir, name))));
    expect(copies.map((name) => sizeAt(join(dir, name)) > 2500 * MIB)).toEqual([true, true]);
    for (const name of copies) await volume('unmount', name);
  });

  it.each([40, 100, 400])('is undone when resize2fs is killed after its write number %d', async (nth) => {
    await start(
      wrapped(
        `exec strace -o /dev/null -e trace=pwrite64,write -e inject=pwrite64,write:signal=KILL:when=${nth} $REAL "$@"`,
      ),
    );
    await expanded('100Mi', '20Gi');
    expect(await soundSize()).toBeLessThan(100);
  });
});

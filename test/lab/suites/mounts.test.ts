// Rules 13 and 14 on the real kernel: mounts that are covered, moved, copied, unrecorded or dead.
import { mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync, statfsSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import local from '@hawser/backend-local';
import { createLogger } from '@hawser/sdk';
import { startEngine } from '@hawser/sdk/engine';
import { afterEach, beforeAll, beforeEach, describe, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { LAB_START_MS, eventually, install, scratch } from '../labs.js';
import { fill, ownDisk, stopFilesystem } from '../own-disk.js';

const MIB = 2 ** 20;
const KINDS = [
  ['a directory', { parameters: { type: 'directory' } }],
  ['ext4', {}],
  ['btrfs', { fsType: 'btrfs' }],
  ['a raw device', { block: true }],
];
const refusal = (code, text) => ({ code, message: expect.stringMatching(text) });
let engine, root;

const start = async (node?: string) =>
  (engine = await startEngine({ backend: local, node, dataDir: join(root, 'data'), log: createLogger('silent') }));
beforeAll(() => install('host'), LAB_START_MS);
beforeEach(async () => {
  root = scratch();
  await start();
});
afterEach(() => engine.stop());

/** A volume, and the calls that kubelet would make for it. */
async function volume({ parameters, origin, name = 'data', size = 320 * MIB, mode = 'ReadWriteOncePod', ...how } = {}) {
  const usage = { mode, ...how };
  const request = { name, size: { required: size }, usages: [usage], parameters, origin };
  const { handle } = await engine.controller.createVolume(request);
  const stagingPath = mkdtempSync(join(root, 'stage-'));
  const stage = (other = {}) => engine.mounts.stage({ handle, usage, path: stagingPath, ...other });
  const publish = async (pod, readOnly = false) => {
    const path = join(root, `${name}-${pod}`, 'mount');
    mkdirSync(dirname(path), { recursive: true });
    await engine.mounts.publish({
      handle,
      usage,
      stagingPath,
      path,
      readOnly,
      restage: true,
      pod: { uid: pod, name: pod },
    });
    return path;
  };
  const unpublish = (path) => engine.mounts.unpublish({ handle, path });
  const unstage = () => engine.mounts.unstage({ handle, path: stagingPath });
  return {
    ...{ handle, stagingPath, stage, publish, unpublish, unstage },
    use: (pod = 'web') => stage().then(() => publish(pod)),
    /** The back end refuses to delete what the kernel still shows in use, so this also proves that nothing is left. */
    async finish(path) {
      await unpublish(path).then(unstage);
      await engine.controller.deleteVolume({ handle });
      expect(await engine.holds.list({ handle })).toEqual([]);
    },
  };
}

it('starts under another node name only once nothing is attached', async () => {
  const data = await volume();
  const path = await data.use();
  const { node } = engine.machine;
  await engine.stop();
  await expect(start('renamed')).rejects.toMatchObject(refusal('Refused', `--node-id ${node}`));
  await start();
  await data.finish(path);
  await engine.stop();
  expect((await start('renamed')).machine.node).toBe('renamed');
});

describe.each(KINDS)('with %s', (_kind, how) => {
  it('takes a covered mount for a mount, and touches neither it nor its cover', async () => {
    const data = await volume(how);
    const path = await data.use();
    await execa('mount', ['-t', 'tmpfs', 'none', dirname(path)]);
    await expect(data.unpublish(path)).rejects.toMatchObject(refusal('InUse', `a mount at ${dirname(path)} covers`));
    await expect(data.publish('second')).rejects.toMatchObject(refusal('InUse', 'pod web'));
    expect((await engine.mounts.stats({ handle: data.handle, path })).problem).toMatch('covers');
    await execa('umount', [dirname(path)]);
    await data.finish(path);
  });

  it('follows a mount whose folder was renamed', async () => {
    const data = await volume(how);
    const path = await data.use();
    renameSync(dirname(path), join(root, 'moved'));
    await data.unpublish(path);
    await expect(data.publish('second')).rejects.toMatchObject(refusal('InUse', 'moved/mount'));
    await expect(data.unstage()).rejects.toMatchObject(refusal('InUse', 'moved/mount'));
    await execa('umount', [join(root, 'moved/mount')]);
    await data.finish(await data.publish('second'));
  });

  it('still knows a mount whose folder had another name for a while', async () => {
    const data = await volume(how);
    const path = await data.use();
    const pods = async () => (await engine.holds.list({ handle: data.handle }))[0].holders[0].pods;
    renameSync(dirname(path), join(root, 'moved'));
    await eventually(async () => expect(await pods()).toEqual([]));
    renameSync(join(root, 'moved'), dirname(path));
    await data.finish(path);
  });

  it.each(['a second pod', 'a retry', 'a question', 'the unmount'])(
    'lets no second writer in after the state file is lost, when %s comes first',
    async (first) => {
      const data = await volume(how);
      const path = await data.use();
      await engine.stop();
      rmSync(join(root, 'data/engine/local/state.mdb'));
      await start();
      if (first === 'a second pod') await expect(data.use('second')).rejects.toMatchObject(refusal('InUse', root));
      if (first === 'a retry') expect(await data.use()).toBe(path);
      if (first === 'a question')
        expect(await engine.mounts.stats({ handle: data.handle, path })).toMatchObject({
          bytes: {},
          problem: undefined,
        });
      await data.unpublish(path);
      await data.finish(await data.publish('second'));
    },
  );

  it('is not misled by the copies that propagation makes of its mounts', async () => {
    const twin = scratch();
    await execa('mount', ['--bind', '--make-shared', root, root]);
    await execa('mount', ['--bind', root, twin]);
    const data = await volume(how);
    await data.finish(await data.use());
    await execa('umount', [twin]);
  });
});

describe('a plain folder', () => {
  it.each([
    ['removed', (folder) => rmSync(folder, { recursive: true })],
    ['renamed', (folder) => renameSync(folder, `${folder}-old`)],
  ])('that is %s under its pod keeps its hold, gets no new pod, and can be unmounted', async (_how, harm) => {
    const data = await volume({ parameters: { type: 'directory' }, mode: 'ReadWriteOnce' });
    const path = await data.use();
    harm(join(root, 'data/backends/local/volumes/data/data'));
    await eventually(() => expect(engine.health().volumes[0].problem).toBeDefined());
    await expect(data.publish('second')).rejects.toMatchObject(refusal('InUse', 'pod web'));
    expect(await engine.holds.list()).toMatchObject([{ holders: [{ pods: [{ name: 'web' }] }] }]);
    await data.finish(path);
  });
});

describe('a raw device', () => {
  it('stays with its reader after the state file is lost', async () => {
    const data = await volume({ block: true });
    const path = await data.stage().then(() => data.publish('reader', true));
    await engine.stop();
    rmSync(join(root, 'data/engine/local/state.mdb'));
    await start();
    await engine.mounts.stats({ handle: data.handle, path });
    expect((await execa('blockdev', ['--getsize64', path])).stdout).toBe(`${320 * MIB}`);
    await data.finish(path);
  });

  it('that was mounted by hand is gone from a private copy of the mounts too', async () => {
    const { handle } = await volume({ block: true });
    const path = join(root, 'device');
    await engine.mounts.mount({ handle, path, usage: { block: true } });
    const script = 'echo up; cat; stat -c %F "$0"';
    const agent = execa('unshare', ['--mount', '--propagation=private', 'sh', '-c', script, path]);
    await new Promise((resolve) => agent.stdout.once('data', resolve));
    await engine.mounts.unmount({ path }).finally(() => agent.stdin.end());
    expect((await agent).stdout).toContain('regular empty file');
  });

  it('whose node is still bound somewhere is not given to the next volume', async () => {
    const stale = join(root, 'stale');
    writeFileSync(stale, '');
    const free = (await execa('losetup', ['--find'])).stdout;
    await execa('mount', ['--bind', free, stale]);
    const data = await volume();
    const path = await data.use();
    expect((await execa('findmnt', ['-no', 'SOURCE', path])).stdout).not.toBe(free);
    await execa('umount', [stale]);
    await data.finish(path);
  });
});

describe('a path', () => {
  it('that was mounted by hand is held again after the state file is lost, with nobody asking', async () => {
    const { handle } = await volume();
    const path = join(root, 'by-hand');
    await engine.mounts.mount({ handle, path });
    await engine.stop();
    rmSync(join(root, 'data/engine/local/state.mdb'));
    await start();
    await eventually(async () =>
      expect(await engine.holds.list({ handle })).toMatchObject([{ holders: [{ pods: [{ uid: path }] }] }]),
    );
    expect(engine.health().volumes).toEqual([{ handle, problem: undefined }]);
    await engine.mounts.unmount({ path });
    await engine.controller.deleteVolume({ handle });
  });

  it("is unstaged beside a container that has a private copy of the node's mounts", async () => {
    const data = await volume();
    const path = await data.use();
    const agent = execa('unshare', ['--mount', '--propagation=private', 'sh', '-c', 'echo up; cat']);
    await new Promise((resolve) => agent.stdout.once('data', resolve));
    await data.finish(path).finally(() => agent.stdin.end());
    await agent;
  });

  it.each([
    ['below a file', 'file/stage'],
    ['with too long a name', 'x'.repeat(300)],
  ])('%s is refused, and leaves the volume free', async (_how, name) => {
    const data = await volume();
    writeFileSync(join(root, 'file'), '');
    const path = join(root, name);
    await expect(data.stage({ path })).rejects.toMatchObject(refusal('InvalidArgument', 'cannot be made'));
    await engine.mounts.unstage({ handle: data.handle, path });
    await data.finish(await data.use());
  });

  it('of a caller in another mount namespace must exist, and be shared', async () => {
    const data = await volume();
    const kubelet = join(root, 'kubelet');
    const outside = { path: join(kubelet, 'stage'), external: true };
    await expect(data.stage(outside)).rejects.toMatchObject(refusal('Refused', 'does not exist'));
    mkdirSync(kubelet);
    await execa('mount', ['-t', 'tmpfs', '--make-private', 'none', kubelet]);
    await expect(data.stage(outside)).rejects.toMatchObject(refusal('Refused', 'not on a shared mount'));
    await execa('mount', ['--make-shared', kubelet]);
    await data.stage(outside);
    await engine.mounts.unstage({ handle: data.handle, path: outside.path });
  });

  it("of kubelet's own making gives a raw volume's stats", async () => {
    const data = await volume({ block: true });
    const [path, map] = [await data.use(), join(root, 'map')];
    writeFileSync(map, '');
    const stats = () => engine.mounts.stats({ handle: data.handle, path: map });
    await expect(stats()).rejects.toMatchObject({ code: 'NotFound' });
    await execa('mount', ['--bind', path, map]);
    expect(await stats()).toEqual({ bytes: { total: 320 * MIB, used: 0, available: 0 } });
    await execa('umount', [map]);
    await data.finish(path);
  });
});

describe('a filesystem that has stopped', () => {
  it('is mounted afresh after a commit has failed, although nothing has written to it since', async () => {
    await engine.stop();
    await ownDisk(join(root, 'data'), '400M');
    await start();
    const data = await volume();
    const first = await data.use('first');
    await fill(join(root, 'data/filler'));
    // Empty files have only metadata, so the write that fails is the journal's.
    expect(() => {
      for (let count = 0; count < 1000; count += 1) writeFileSync(join(first, `${count}`), '', { flush: true });
    }).toThrow('EIO');
    rmSync(join(root, 'data/filler'));
    await data.unpublish(first);
    const second = await data.publish('second');
    writeFileSync(join(second, 'new'), 'works', { flush: true });
    await data.finish(second);
  });

  it.each([
    ['ext4', ['errors=remount-ro']],
    ['xfs', []],
  ])('shows as such for %s, and is mounted afresh once its pod has gone', async (fsType, mountFlags) => {
    const data = await volume({ fsType, mountFlags, mode: 'ReadWriteOnce' });
    const { handle } = data;
    const first = await data.use('first');
    writeFileSync(join(first, 'file'), 'kept', { flush: true });
    await stopFilesystem(first);
    await expect(data.publish('second')).rejects.toMatchObject(refusal('InUse', 'pod first. The filesystem'));
    await eventually(async () => expect((await engine.controller.getVolume({ handle })).problem).toMatch('filesystem'));
    expect((await engine.mounts.stats({ handle, path: first })).problem).toMatch('The filesystem');

    await data.unpublish(first);
    const second = await data.publish('second');
    writeFileSync(join(second, 'new'), '', { flush: true });
    expect([
      readFileSync(join(second, 'file'), 'utf8'),
      (await engine.controller.getVolume({ handle })).problem,
    ]).toEqual(['kept', undefined]);
    await data.finish(second);
  });
});

describe('a copy of a mounted volume', () => {
  async function restore(fsType, how) {
    const data = await volume({ fsType });
    const path = await data.use();
    writeFileSync(join(path, 'file'), 'kept', { flush: true });
    const { handle } = await engine.controller.createSnapshot({ name: 'live', volume: data.handle });
    const copy = await volume({ name: 'copy', origin: { kind: 'snapshot', handle }, ...how });
    const restored = await copy.use();
    const seen = [
      readFileSync(join(restored, 'file'), 'utf8'),
      (await execa('findmnt', ['-no', 'FSTYPE', restored])).stdout,
    ];
    await copy.finish(restored).then(() => data.finish(path));
    return seen;
  }

  it.each(['ext4', 'xfs', 'btrfs'])('mounts read-only with what was fsynced to %s', async (fsType) => {
    expect(await restore(fsType, { fsType, mode: 'ReadOnlyMany' })).toEqual(['kept', fsType]);
  });

  it.each([
    ['xfs', 'ext4'],
    [undefined, 'xfs'],
  ])('keeps the filesystem %s in a class of %s', async (origin, fsType) => {
    expect(await restore(origin, { fsType })).toEqual(['kept', origin ?? 'ext4']);
  });
});

describe('a class', () => {
  it('can ask mkfs for more inodes', async () => {
    const data = await volume({ size: 1024 * MIB, parameters: { mkfsOptions: '-i 4096' } });
    const path = await data.use();
    expect(statfsSync(path).files).toBeGreaterThan(200_000);
    await data.finish(path);
  });

  it('is told when mkfs does not take its options', async () => {
    const data = await volume({ parameters: { mkfsOptions: '--bogus' } });
    await expect(data.use()).rejects.toMatchObject(refusal('InvalidArgument', '"mkfsOptions" --bogus'));
  });

  it("is told which mount option its filesystem does not take, but not the option's value", async () => {
    const data = await volume({ fsType: 'xfs', mountFlags: ['noatime', 'commit=1234'] });
    await expect(data.use()).rejects.toThrow(/^(?!.*1234).*mount options "commit", which xfs/);
    const folder = { name: 'folder', parameters: { type: 'directory' }, mountFlags: ['noatime,discard'] };
    await expect(volume(folder)).rejects.toMatchObject(refusal('InvalidArgument', 'options "discard" would'));
  });

  it.each(['ext2', 'ext3', 'ext4', 'xfs', 'btrfs'])('gets a working %s at the smallest size', async (fsType) => {
    const data = await volume({ fsType, size: 1 });
    const path = await data.use();
    writeFileSync(join(path, 'file'), 'fits', { flush: true });
    await data.finish(path);
  });
});

import { existsSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, describe, expect, it } from '@jest/globals';
import { helperCgroups } from '../src/host/cgroups.js';
import { ProcessExecutor } from '../src/host/executor.js';
import { tryLock } from '../src/host/file-lock.js';
import { ProcessHelpers } from '../src/host/helpers.js';
import { MS, splitMountFlags, toMountArguments } from '../src/host/mount-flags.js';
import { hasStopped } from '../src/host/mount-table.js';
import { withoutNewerXfsFeatures } from '../src/host/xfs-features.js';
import { MountTable, Timeout, backgroundCall, createLogger } from '../src/index.js';
import { Database } from '../src/store/database.js';
import { waitUntil } from '../src/util/time.js';

const folder = mkdtempSync(join(tmpdir(), 'hawser-host-'));
afterAll(() => rmSync(folder, { recursive: true }));

const callOf = (controller = new AbortController()) => backgroundCall(createLogger('silent'), controller.signal);
const call = callOf();
const isRunning = (pid) =>
  existsSync(`/proc/${pid}`) && !/^State:\s+Z/m.test(readFileSync(`/proc/${pid}/status`, 'utf8'));

describe('the executor', () => {
  const executor = new ProcessExecutor();

  it('passes arguments as they are, in the C locale', async () => {
    const text = '$(touch x); `y` * "z"\n';
    expect((await executor.run(['printf', '%s', text], call)).stdout).toBe(text);
    expect((await executor.run(['printenv', 'LC_ALL', 'KEY'], call, { env: { KEY: 'k' } })).stdout).toBe('C\nk\n');
  });

  it("gives a program none of Hawser's files", async () => {
    const database = new Database({ path: folder });
    await database.transaction((writer) => writer.put(['key'], 'value'));
    const { stdout } = await executor.run(['ls', '-l', '/proc/self/fd'], call);
    await database.close();
    expect(stdout).toContain(' 0 -> ');
    expect(stdout).not.toContain(folder);
  });

  it('says what a program said, and not its arguments', async () => {
    const command = ['sh', '-c', 'echo no such pool >&2; exit 3', 'password=hunter2'];
    await expect(executor.run(command, call)).rejects.toMatchObject({
      message: 'sh failed with exit code 3: no such pool',
    });
    expect(await executor.run(command, call, { accept: [3] })).toMatchObject({ exitCode: 3 });
  });

  it('names a program that is missing, and a disk that is full', async () => {
    await expect(executor.run(['no-such-program'], call)).rejects.toThrow('no-such-program is not installed');
    await expect(executor.run(['tee', '/dev/full'], call, { input: 'x' })).rejects.toMatchObject({ code: 'NoSpace' });
  });

  it('pipes one program into another, and blames the one at fault', async () => {
    expect((await executor.run(['cat'], call, { input: Buffer.alloc(3e6), pipeTo: ['wc', '-c'] })).stdout.trim()).toBe(
      '3000000',
    );
    await expect(executor.run(['yes'], call, { pipeTo: ['false'] })).rejects.toMatchObject({ program: 'false' });
    await expect(executor.run(['false'], call, { pipeTo: ['cat'] })).rejects.toMatchObject({ program: 'false' });
  });

  it("kills a program's children too when the deadline passes", async () => {
    const controller = new AbortController();
    const file = join(folder, 'grandchild');
    const running = executor.run(
      ['sh', '-c', 'sleep 600 & echo $! >"$0.new"; mv "$0.new" "$0"; wait', file],
      callOf(controller),
    );
    await waitUntil(() => existsSync(file), 20_000, call.signal);
    controller.abort(new Timeout('Time is up.'));
    await expect(running).rejects.toThrow('Time is up.');
    expect(await waitUntil(() => !isRunning(Number(readFileSync(file, 'utf8'))), 20_000, call.signal)).toBe(true);
  });
});

describe('helpers', () => {
  const helpers = () => new ProcessHelpers({ path: folder });

  it('are started once, in a session of their own, and found and stopped by a later Hawser', async () => {
    const start = () => helpers().start('pool/image', ['sleep', '600'], { ready: () => true }, call);
    const pid = await start();
    expect(readFileSync(`/proc/${pid}/stat`, 'utf8').split(' ')[5]).toBe(String(pid));
    expect([await start(), await helpers().find('pool/image'), await helpers().find('pool-image')]).toEqual([
      pid,
      pid,
      undefined,
    ]);
    await helpers().stop('pool/image', call);
    expect([isRunning(pid), await helpers().find('pool/image')]).toEqual([false, undefined]);
  });

  it('show the end of their output if they exit before they are ready', async () => {
    const starting = helpers().start('brief', ['sh', '-c', 'echo wrong key >&2'], { ready: () => false }, call);
    await expect(starting).rejects.toThrow('sh exited before it was ready: wrong key');
  });

  it.each([
    ['0::/kubepods/pod1\n', ['hawser-helpers']],
    [
      '3:cpu,cpuacct:/p\n2:cpuset:/p\n1:name=systemd:/p\n0::/p\n',
      ['cpu,cpuacct/hawser-helpers', 'cpuset', 'systemd/hawser-helpers', 'unified/hawser-helpers'],
    ],
  ])('leave each hierarchy of %j', (own, folders) => {
    expect(helperCgroups(own)).toEqual(folders.map((name) => `/proc/1/root/sys/fs/cgroup/${name}`));
  });
});

it.each([
  ['5.13.0', '-K', ''],
  ['6.1.0', '-K', '-i nrext64=0'],
  ['6.13.0', '-K', '-i nrext64=0 -i exchange=0 -n parent=0'],
  ['7.0.0', '-i size=512,nrext64=1', '-i exchange=0 -n parent=0'],
  ['6.13.0', '-m metadir=1', ''],
  ['6.13.0', '-c options=/etc/xfs.conf', ''],
])('has mkfs.xfs %s with %j make what Linux 5.10 mounts', (version, chosen, added) => {
  expect(withoutNewerXfsFeatures(`mkfs.xfs version ${version}\n`, chosen.split(' ')).join(' ')).toBe(added);
});

describe('the mount table', () => {
  const table = new MountTable(
    [
      '20 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw',
      '21 20 7:0 / /mnt/my\\040data rw,noatime - xfs /dev/loop0 rw,nouuid',
      '22 21 7:1 / /mnt/my\\040data ro - ext4 /dev/loop1 rw',
      '23 20 8:1 /srv/a /pods/1 rw - ext4 /dev/sda1 rw',
      '',
    ].join('\n'),
  );

  it('gives the topmost mount at a path', () => {
    expect(table.at('/mnt/my data')).toMatchObject({
      device: '7:1',
      options: ['ro'],
      from: '/dev/loop1',
      shared: false,
    });
    expect(table.at('/')).toMatchObject({ device: '8:1', shared: true });
    expect(table.all()).toHaveLength(4);
  });

  it.each([
    ['rw', false],
    ['rw,errors=remount-ro,emergency_ro', true],
    ['rw,shutdown', true],
  ])('shows whether an ext4 with the options %s has stopped', (options, stopped) => {
    expect(hasStopped(new MountTable(`20 1 8:1 / / rw - ext4 /dev/sda1 ${options}\n`).at('/'))).toBe(stopped);
  });

  it.each(['/srv/a', '/dev/sda1', '/mnt', '/pods'])('does not take %s for a mount point', (path) => {
    expect(table.at(path)).toBeUndefined();
  });
});

describe('mount flags', () => {
  it("are sorted into the kernel's bits and the filesystem's text", () => {
    const options = splitMountFlags(['ro, noatime', 'rw', 'context="a:b:s0:c1,c2"', 'discard', '_netdev']);
    expect(toMountArguments(options)).toEqual({ bits: MS.RDONLY | MS.NOATIME, data: 'context="a:b:s0:c1,c2",discard' });
  });

  it.each(['remount', 'ro,rbind', 'X-mount.subdir=etc', 'loop=/dev/loop0'])('may not include %s', (flag) => {
    expect(() => splitMountFlags([flag])).toThrow('not allowed');
  });
});

it('gives a file lock to one caller at a time', async () => {
  const path = join(folder, 'lock');
  const unlock = await tryLock(path);
  expect(await tryLock(path)).toBeUndefined();
  await unlock();
  await (
    await tryLock(path)
  )();
});

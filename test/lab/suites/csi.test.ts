import { randomBytes } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, readdirSync, rmSync, statSync, statfsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Mode, Status, connect } from '@hawser/frontend-csi/client';
import { afterEach, beforeAll, describe, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { CSI_SANITY, IO_LIMITS, SANITY_CHECKS, runCsiSanity } from '../csi-sanity.js';
import { startDriver } from '../driver.js';
import { LAB_START_MS, install, scratch } from '../labs.js';

const MIB = 2 ** 20;

const undo: (() => unknown)[] = [];

async function serve(dir = scratch()) {
  const driver = await startDriver(dir);
  const client = connect(driver.endpoint);
  undo.push(() => client.close(), driver.stop);
  return { ...driver, ...client, dir };
}

const mountsUnder = (dir: string) =>
  readFileSync('/proc/self/mounts', 'utf8')
    .split('\n')
    .filter((line) => line.includes(` ${dir}/`));

beforeAll(() => install('host'), LAB_START_MS);

afterEach(async () => {
  for (const step of undo.splice(0).reverse()) await step();
});

(CSI_SANITY ? describe : describe.skip)('csi-sanity', () => {
  it.each([
    ['mount', 'image'],
    ['block', 'image'],
    ['mount', 'directory'],
  ] as const)('passes for %s access to %s volumes, and leaves nothing', async (accessType, type) => {
    const { endpoint, dir, json } = await serve();
    const mutableParameters = type === 'image' ? IO_LIMITS : {};
    const { passed, failures } = await runCsiSanity({
      endpoint,
      accessType,
      parameters: { type },
      mutableParameters,
      dir,
    });
    console.log(`csi-sanity, ${accessType} access to ${type} volumes: ${passed} passed`);
    expect(failures).toBe('');
    expect(passed).toBeGreaterThanOrEqual(SANITY_CHECKS);
    expect(await json('volume', 'list')).toEqual([]);
    expect(mountsUnder(dir)).toEqual([]);
  });
});

it('idles under 80 MiB', async () => {
  const { identity, usage } = await serve();
  await identity.probe();
  await sleep(2000);
  expect(usage().residentMiB).toBeLessThan(80);
});

it.each([
  ['SINGLE_NODE_WRITER', Status.FAILED_PRECONDITION],
  ['SINGLE_NODE_SINGLE_WRITER', Status.FAILED_PRECONDITION],
  ['SINGLE_NODE_READER_ONLY', Status.FAILED_PRECONDITION],
  ['SINGLE_NODE_MULTI_WRITER', Status.OK],
  ['MULTI_NODE_READER_ONLY', Status.OK],
] as const)("answers a second publish with %s as the specification's table says", async (mode, otherTarget) => {
  const { controller, node, dir } = await serve();
  const volumeCapability = { mount: { mountFlags: ['noexec'] }, accessMode: { mode: Mode[mode] } };
  const wanted = { name: 'twice', parameters: { type: 'directory' }, volumeCapabilities: [volumeCapability] };
  const { volume } = await controller.createVolume(wanted);
  const staged = { volumeId: volume?.volumeId, stagingTargetPath: join(dir, 'staging'), volumeCapability };
  const [first, second] = ['first', 'second'].map((name) => ({ ...staged, targetPath: join(dir, name) }));
  const publish = (request: object) =>
    node.nodePublishVolume(request).then(
      () => Status.OK,
      ({ code }) => code,
    );

  await node.nodeStageVolume(staged);
  expect(await publish(first)).toBe(Status.OK);
  const options = mountsUnder(dir)
    .find((line) => line.includes(first.targetPath))
    ?.split(' ')[3]
    .split(',');
  expect(options).toEqual(expect.arrayContaining(['noexec', mode.includes('READER') ? 'ro' : 'rw']));
  expect(await publish(first)).toBe(Status.OK);
  expect(await publish({ ...first, volumeCapability: { ...volumeCapability, mount: {} } })).toBe(Status.ALREADY_EXISTS);
  expect(await publish(second)).toBe(otherTarget);

  for (const target of [first, second]) await node.nodeUnpublishVolume(target);
  await node.nodeUnstageVolume(staged);
  expect(mountsUnder(dir)).toEqual([]);
});

it('mounts, grows, snapshots and clones from the command line, and leaves mounts alone on SIGTERM', async () => {
  const first = await serve();
  const { dir } = first;
  const [path, copy] = [join(dir, 'demo'), join(dir, 'copy')];
  await first.json('volume', 'create', 'demo', '--size', '320Mi', '--fs-type', 'xfs');
  await first.json('volume', 'mount', 'demo', path);
  writeFileSync(join(path, 'file'), 'one');
  await first.json('volume', 'snapshot', 'demo', 'early');

  expect(await first.stop()).toBe(0);
  expect(existsSync(join(dir, 'csi.sock'))).toBe(false);
  writeFileSync(join(path, 'file'), 'two');

  const { hawser, json } = await serve(dir);
  const { blocks } = statfsSync(path);
  expect(await json('volume', 'expand', 'demo', '--size', '640Mi')).toMatchObject({
    size: 640 * 2 ** 20,
    pendingOn: [],
  });
  expect(statfsSync(path).blocks).toBeGreaterThan(2 * blocks);
  expect(await hawser('volume', 'delete', 'demo')).toMatchObject({
    exitCode: 4,
    stderr: expect.stringContaining(path),
  });

  await json('volume', 'clone', 'early', 'restored');
  await json('volume', 'mount', 'restored', copy);
  expect([copy, path].map((root) => readFileSync(join(root, 'file'), 'utf8'))).toEqual(['one', 'two']);
  await json('volume', 'unmount', 'restored');
  await json('volume', 'mount', 'restored', copy, '--read-only');
  expect(() => writeFileSync(join(copy, 'file'), '')).toThrow('EROFS');
  await json('volume', 'unmount', 'demo');
  await json('volume', 'unmount', copy);
  expect(mountsUnder(dir)).toEqual([]);
});

it('limits and trims a mounted image', async () => {
  const { controller, dir, hawser, json } = await serve();
  const path = join(dir, 'thin');
  const { handle } = await json('volume', 'create', 'thin', '--size', '128Mi');
  await json('volume', 'mount', handle, path);
  undo.push(() => json('volume', 'unmount', path));

  const folder = join(dir, 'data/backends/local/volumes/thin');
  const allocated = () => readdirSync(folder).reduce((sum, file) => sum + 512 * statSync(join(folder, file)).blocks, 0);
  const kept = randomBytes(MIB);
  writeFileSync(join(path, 'kept'), kept);
  writeFileSync(join(path, 'gone'), randomBytes(32 * MIB), { flush: true });
  rmSync(join(path, 'gone'));
  const before = allocated();
  expect((await json('volume', 'trim', handle)).bytes).toBeGreaterThanOrEqual(32 * MIB);
  expect(before - allocated()).toBeGreaterThanOrEqual(31 * MIB);
  await execa('dd', [`if=${path}/kept`, `of=${dir}/kept`, 'iflag=direct', 'bs=1M']);
  expect(readFileSync(join(dir, 'kept')).equals(kept)).toBe(true);

  await controller.controllerModifyVolume({ volumeId: handle, mutableParameters: { maxReadIops: '5000' } });
  const { exitCode, stderr } = await hawser('volume', 'modify', handle, '-p', 'maxWriteBps=200Mi');
  expect(exitCode).toBe(0);
  // Only cgroup v2 has io.max.
  if (!existsSync('/sys/fs/cgroup/cgroup.controllers')) expect(stderr).toMatch(/warning: .*not enforced.*cgroup/);
  expect((await json('volume', 'show', handle)).limits).toEqual({ maxReadIops: 5000, maxWriteBps: 200 * MIB });
});

it('freezes mounted volumes for a snapshot and for a group, which get what was never synced', async () => {
  const { admin, dir, groupController, hawser, json } = await serve();
  const mount = async (name: string, ...making: string[]) => {
    const [{ handle }, path] = [await json('volume', ...making), join(dir, name)];
    await admin.mount({ handle, path });
    undo.push(() => admin.unmount({ path }));
    return { handle, file: join(path, 'file') };
  };
  const create = (name: string, ...more: string[]) => mount(name, 'create', name, '--size', '16Mi', ...more);
  const restore = async (snapshot: string, at: number) =>
    readFileSync((await mount(`copy${at}`, 'clone', snapshot, `copy${at}`)).file, 'utf8');
  const [data, wal, plain] = await Promise.all([
    create('tables'),
    create('wal'),
    create('plain', '-p', 'type=directory'),
  ]);

  writeFileSync(data.file, 'alone');
  const single = await json('volume', 'snapshot', data.handle, 'single', '--freeze', 'require');
  writeFileSync(data.file, 'data');
  writeFileSync(wal.file, 'wal');
  const group = await json('volume', 'group-snapshot', 'both', 'tables', 'wal');
  for (const { file } of [data, wal]) writeFileSync(file, 'later', { flush: true });
  const snapshotIds = group.snapshots.map(({ handle }) => handle);
  expect(await Promise.all([single.handle, ...snapshotIds].map(restore))).toEqual(['alone', 'data', 'wal']);

  // A mounted directory cannot be frozen.
  expect(await hawser('volume', 'snapshot', plain.handle, 'no', '--freeze', 'require')).toMatchObject({ exitCode: 4 });
  const impossible = { name: 'no', sourceVolumeIds: [data.handle, plain.handle], parameters: { freeze: 'require' } };
  await expect(groupController.createVolumeGroupSnapshot(impossible)).rejects.toMatchObject({
    code: Status.FAILED_PRECONDITION,
  });
  await groupController.deleteVolumeGroupSnapshot({ groupSnapshotId: group.handle, snapshotIds });
  expect((await admin.listSnapshots()).snapshots.map(({ name }) => name)).toEqual(['single']);
});

it('reports a full disk, loses nothing, and can still unmount and delete', async () => {
  const dir = scratch();
  const disk = join(dir, 'data');
  mkdirSync(disk);
  await execa('mount', ['-t', 'tmpfs', '-o', 'size=48m', 'tmpfs', disk]);
  undo.push(() => execa('umount', [disk]));
  const { hawser, json } = await serve(dir);
  const [path, data] = [join(dir, 'kept'), randomBytes(2 ** 20)];
  for (const name of ['kept', 'spare']) await json('volume', 'create', name, '--size', '1Mi', '-p', 'type=directory');
  await json('volume', 'mount', 'kept', path);
  writeFileSync(join(path, 'file'), data);
  expect(() => writeFileSync(join(disk, 'filler'), Buffer.alloc(48 * 2 ** 20))).toThrow('ENOSPC');

  const full = { exitCode: 5, stderr: expect.stringMatching(/^hawser: .*(space|full|free).*$/i) };
  expect(await hawser('volume', 'create', 'more', '--size', '8Mi')).toMatchObject(full);
  expect(await hawser('volume', 'snapshot', 'kept', 'late')).toMatchObject(full);
  expect((await json('volume', 'list')).map(({ name }) => name)).toEqual(['kept', 'spare']);
  expect(await json('volume', 'list', '--snapshots')).toEqual([]);
  await json('volume', 'unmount', path);
  await json('volume', 'delete', 'spare');

  rmSync(join(disk, 'filler'));
  await json('volume', 'create', 'more', '--size', '8Mi');
  await json('volume', 'mount', 'kept', path);
  expect(readFileSync(join(path, 'file')).equals(data)).toBe(true);
  await json('volume', 'unmount', path);
});

import { randomBytes } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, rmSync, statfsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Mode, Status, connect } from '@hawser/frontend-csi/client';
import { afterEach, beforeAll, describe, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { CSI_SANITY, SANITY_CHECKS, runCsiSanity } from '../csi-sanity.js';
import { startDriver } from '../driver.js';
import { LAB_START_MS, install, scratch } from '../labs.js';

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
    const { passed, failures } = await runCsiSanity({ endpoint, accessType, parameters: { type }, dir });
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

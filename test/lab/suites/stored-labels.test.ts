// "Never format data" where the store has the labels, on real loop devices and filesystems.
import { readFileSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Filesystems, LoopDevices, Unavailable, createLogger, defineRemoteBackend } from '@hawser/sdk';
import { startEngine } from '@hawser/sdk/engine';
import { afterAll, afterEach, beforeAll, expect, it, jest } from '@jest/globals';
import { execa } from 'execa';
import { LAB_START_MS, install, scratch } from '../labs.js';

const SIZE = 320 * 2 ** 20;
const { signal } = new AbortController();
let engine, root;

const fileOf = (ref) => join(root, `${ref}.img`);

/** Files, with nowhere to put a label. */
class Files {
  static inject = [LoopDevices];
  constructor(readonly loops) {}
  plan = () => ({ kind: 'block' });
  get = async (ref) => ({ ref, name: ref, kind: 'block', size: statSync(fileOf(ref)).size });
  create = ({ name, size }) => (writeFileSync(fileOf(name), ''), truncateSync(fileOf(name), size), this.get(name));
  list = () => [];
  delete = () => Promise.reject(new Error('These tests delete nothing.'));
  attach = async (ref, { readOnly }, call) => ({
    kind: 'block',
    device: await this.loops.attach(fileOf(ref), { readOnly }, call),
  });
  async detach(ref, call) {
    for (const device of await this.loops.find(fileOf(ref), call)) await this.loops.detach(device, call);
  }
}

beforeAll(async () => {
  await install('host');
  root = scratch();
  const traits = { labels: 'store', unknownCapacity: true } as const;
  const backend = defineRemoteBackend({ name: 'files', traits, volumes: Files });
  engine = await startEngine({ backend, dataDir: join(root, 'data'), store: 'embedded', log: createLogger('silent') });
}, LAB_START_MS);
afterAll(() => engine.stop());
afterEach(() => void jest.restoreAllMocks());

/** A new volume, and a way to put its record back as it is now. */
async function create(name, fsType = 'ext4') {
  const usages = [{ mode: 'ReadWriteOnce', fsType }];
  const { handle } = await engine.controller.createVolume({ name, size: { required: SIZE }, usages });
  const ref = handle.split(':').at(-1);
  const recordOf = async () =>
    (await engine.store.list({ collection: 'tasks' }, signal)).find(({ value }) => value.ref === ref);
  const { key, value } = await recordOf();
  return {
    file: fileOf(ref),
    restore: async () =>
      engine.store.put('tasks', { key, value, tags: [], expected: (await recordOf()).revision }, signal),
    async use(work, block = false) {
      const path = join(root, `${name}-${block}`);
      await engine.mounts.mount({ handle, path, usage: { block } });
      return Promise.resolve(path)
        .then(work)
        .finally(() => engine.mounts.unmount({ path }));
    },
  };
}

const write = (path) => writeFileSync(join(path, 'file'), 'precious');
const read = (path) => readFileSync(join(path, 'file'), 'utf8');
const overwrite = (path, at, input) =>
  execa('dd', [`of=${path}`, `seek=${at}`, 'oflag=seek_bytes', 'conv=notrunc'], { input });

it('keeps a filesystem, and one whose superblock is gone, under a record that says blank', async () => {
  const { use, restore, file } = await create('files');
  await use(write);
  await restore();
  expect(await use(read)).toBe('precious');
  await overwrite(file, 0, Buffer.alloc(2 ** 20));
  await restore();
  await expect(use(read)).rejects.toThrow(/restored from a backup/);
  expect((await execa('grep', ['-c', 'precious', file])).stdout).not.toBe('0');
});

it('keeps a single byte at the very end of a raw volume', async () => {
  const { use, restore, file } = await create('raw');
  await use((device) => overwrite(device, SIZE - 1, 'x'), true);
  await restore();
  await expect(use(read)).rejects.toThrow(/restored from a backup/);
  expect((await execa('tail', ['-c1', file])).stdout).toBe('x');
});

it.each(['ext4', 'xfs', 'btrfs'].flatMap((fsType) => [2, 12].map((writes) => [fsType, writes])))(
  'starts over with %s, whose mkfs was killed at write %d',
  async (fsType, writes) => {
    const { use } = await create(`${fsType}-${writes}`, fsType);
    jest.spyOn(engine.resolve(Filesystems), 'format').mockImplementationOnce(async (device) => {
      const killing = ['-f', '-o/dev/null', `--inject=pwrite64:signal=KILL:when=${writes}`, `mkfs.${fsType}`, device];
      throw new Unavailable(`mkfs ended by ${(await execa('strace', killing, { reject: false })).signal}.`);
    });
    await expect(use(write)).rejects.toThrow('mkfs ended by SIGKILL.');
    await use(write);
    expect(await use(read)).toBe('precious');
  },
);

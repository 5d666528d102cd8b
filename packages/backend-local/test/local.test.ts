import * as fs from 'node:fs';
import { join } from 'node:path';
import { afterEach, beforeEach, describe, expect, it, jest } from '@jest/globals';
import { Executor, MountTable, backgroundCall, createLogger } from '@hawser/sdk';
import { waitUntil } from '@hawser/sdk/util';
import { unmountedAbove } from '../src/data-disk.js';
import { LocalDiagnostics } from '../src/diagnostics.js';
import { LocalPool } from '../src/pool.js';
import { bindsOf } from '../src/use-detector.js';
import { LocalVolumes } from '../src/volumes.js';
import { MIB, startLocal } from './engine.js';

const call = backgroundCall(createLogger('silent'), new AbortController().signal);
let local;
beforeEach(async () => void (local = await startLocal()));
afterEach(() => local.remove());

const leftovers = () => ['building', 'trash'].flatMap((folder) => fs.readdirSync(join(local.root, folder)));
const cloneOf = ({ handle }) => ({ origin: { kind: 'volume', handle } });

/** Runs `act` just before each command of that program. */
function before(program, act) {
  const executor = local.engine.resolve(Executor);
  const run = executor.run.bind(executor);
  jest.spyOn(executor, 'run').mockImplementation(async (command, ...rest) => {
    if (command[0] === program) act(command);
    return run(command, ...rest);
  });
}

describe.each(['image', 'directory'])('a volume of type %s', (type) => {
  const file = (name) => (type === 'image' ? local.data(name) : join(local.data(name), 'file'));
  const write = (name, text) => fs.writeFileSync(file(name), text, { flag: type === 'image' ? 'r+' : 'w' });
  const read = (name) => fs.readFileSync(file(name)).toString('utf8', 0, 3);

  it('keeps its size and labels over a restart, and never shrinks', async () => {
    const { handle } = await local.create('a', type);
    await local.controller.expandVolume({ handle, size: { required: 32 * MIB } });
    expect(await local.engine.resolve(LocalVolumes).expand('a', MIB, call)).toBe(32 * MIB);
    await local.engine.stop();
    local = await startLocal(local.dataDir);
    expect(await local.controller.listVolumes()).toMatchObject([{ handle, name: 'a', size: 32 * MIB }]);
  });

  it('loses no growth and no label when changes race, as those of two processes can', async () => {
    await local.create('a', type);
    const volumes = local.engine.resolve(LocalVolumes);
    const keys = ['one', 'two', 'three', 'four'];
    await Promise.all([
      ...[64, 48, 32, 24].map((mib) => volumes.expand('a', mib * MIB, call)),
      ...keys.map((key) => volumes.label('a', { [key]: 'x' }, call)),
    ]);
    const { size, labels } = await volumes.get('a');
    expect([size, keys.map((key) => labels[key])]).toEqual([64 * MIB, ['x', 'x', 'x', 'x']]);
  });

  it('is restored, larger, from a snapshot that outlived it', async () => {
    const { handle } = await local.create('a', type);
    write('a', 'old');
    const snapshot = await local.controller.createSnapshot({ name: 's', volume: handle });
    write('a', 'new');
    await local.controller.deleteVolume({ handle });
    const origin = { kind: 'snapshot', handle: snapshot.handle };
    expect(await local.create('b', type, { origin, size: 32 * MIB })).toMatchObject({ size: 32 * MIB });
    await local.controller.deleteSnapshot(snapshot);
    expect(read('b')).toBe('old');
    expect([...leftovers(), ...fs.readdirSync(join(local.root, 'snapshots'))]).toEqual([]);
  });

  it('is refused if it is larger than the whole filesystem', async () => {
    await expect(local.create('a', type, { size: 2 ** 50 })).rejects.toMatchObject({ code: 'NoSpace' });
    const { handle } = await local.create('a', type);
    const growing = local.controller.expandVolume({ handle, size: { required: 2 ** 50 } });
    await expect(growing).rejects.toMatchObject({ code: 'NoSpace' });
  });

  it('reports missing data, and is then not copied as if it were empty', async () => {
    const volume = await local.create('a', type);
    fs.rmSync(local.data('a'), { recursive: true });
    expect((await local.controller.getVolume(volume)).problem).toMatch(/is missing/);
    await expect(local.create('b', type, cloneOf(volume))).rejects.toThrow(/is missing/);
    expect(leftovers()).toEqual([]);
  });
});

it('gives both types one set of names', async () => {
  await local.create('a', 'image');
  await expect(local.create('a', 'directory')).rejects.toMatchObject({ code: 'AlreadyExists' });
});

it('keeps an image and its copy sparse', async () => {
  await local.create('b', 'image', {
    ...cloneOf(await local.create('a', 'image', { size: 256 * MIB })),
    size: 256 * MIB,
  });
  for (const name of ['a', 'b']) expect(fs.statSync(local.data(name)).blocks * 512).toBeLessThan(MIB);
});

it('copies modes, times and links, and follows no link', async () => {
  const volume = await local.create('a', 'directory');
  const [a, b] = ['a', 'b'].map((name) => (file) => join(local.data(name), file));
  fs.writeFileSync(a('-file'), 'x', { mode: 0o640 });
  fs.utimesSync(a('-file'), 1000, 1000);
  fs.linkSync(a('-file'), a('twin'));
  fs.symlinkSync(local.dataDir, a('link'));
  await local.create('b', 'directory', cloneOf(volume));
  expect(fs.statSync(b('twin'))).toMatchObject({ mode: 0o100640, mtimeMs: 1e6, ino: fs.statSync(b('-file')).ino });
  expect(fs.statSync(b('.')).mode & 0o777).toBe(0o777);
  await local.controller.deleteVolume(volume);
  expect(fs.readlinkSync(b('link'))).toBe(local.dataDir);
});

it.each([
  ['written', (file) => fs.appendFileSync(file, 'y')],
  ['written with its time set back', (file) => (fs.appendFileSync(file, 'y'), fs.utimesSync(file, 1, 1))],
  ['removed', (file) => fs.rmSync(file)],
  ['renamed', (file) => fs.renameSync(file, `${file}2`)],
])('discards the copy of a directory in which a file is %s meanwhile', async (_, change) => {
  const { handle } = await local.create('a', 'directory');
  const file = join(local.data('a'), 'deep/file');
  fs.mkdirSync(join(file, '..'));
  fs.writeFileSync(file, 'x');
  before('cp', () => change(file));
  await expect(local.controller.createSnapshot({ name: 's', volume: handle })).rejects.toThrow(/was written to/);
  expect([...leftovers(), ...(await local.controller.listSnapshots())]).toEqual([]);
});

/** Replaces the next matching command with one that runs until it is killed. Resolves once `act` has run and it begins. */
function stall(matches, act = () => undefined) {
  const executor = local.engine.resolve(Executor);
  const run = (executor.run.getMockImplementation?.() ?? executor.run).bind(executor);
  let stalled = false;
  return new Promise((begun) => {
    jest.spyOn(executor, 'run').mockImplementation((command, ...rest) => {
      if (stalled || !matches(command)) return run(command, ...rest);
      stalled = true;
      act(command);
      begun();
      return run(['sleep', '600'], ...rest);
    });
  });
}

const isCopy = (command) => command[0] === 'cp' && !command.includes('--reflink=always');
const isRemoval = ([program]) => program === 'rm';
const eventually = async (condition) => expect(await waitUntil(condition, 20_000, call.signal)).toBe(true);

function addManyFiles(folder) {
  fs.mkdirSync(folder, { recursive: true });
  for (let i = 0; i < 200; i++) fs.writeFileSync(join(folder, `${i}`), '');
}

async function cancelJob(kind, subject) {
  const job = (await local.engine.jobs.list()).find((one) => one.kind === kind && one.subject === subject);
  await local.engine.jobs.cancel(job.id);
}

describe('an aborted copy', () => {
  it('of an image has reported its progress, leaves nothing behind, and can be repeated', async () => {
    const volume = await local.create('a', 'image');
    fs.writeFileSync(local.data('a'), Buffer.alloc(4 * MIB, 1), { flag: 'r+', flush: true });
    // As on a filesystem without reflinks.
    const executor = local.engine.resolve(Executor);
    const run = executor.run.bind(executor);
    jest
      .spyOn(executor, 'run')
      .mockImplementation((command, ...rest) =>
        run(command.includes('--reflink=always') ? ['false'] : command, ...rest),
      );
    const begun = stall(isCopy, (command) => fs.writeFileSync(command.at(-1), Buffer.alloc(MIB, 1), { flush: true }));
    const first = local.create('b', 'image', cloneOf(volume)).catch((error) => error);
    await begun;
    const progress = async () => (await local.engine.jobs.list())[0].progress;
    await eventually(progress);
    const { done, total } = await progress();
    expect(done / total).toBeCloseTo(0.25, 1);

    await cancelJob('clone', 'b');
    expect((await first).message).toMatch(/was cancelled/);
    expect(leftovers()).toEqual([]);
    await local.create('b', 'image', cloneOf(volume));
    expect(fs.readFileSync(local.data('b')).equals(fs.readFileSync(local.data('a')))).toBe(true);
  });

  it('ends without waiting for a slow removal of its draft, which the next attempt finishes before it copies', async () => {
    const { handle } = await local.create('a', 'directory');
    const snapshot = () => local.controller.createSnapshot({ name: 's', volume: handle });
    const begun = stall(isCopy, (command) => addManyFiles(command.at(-1)));
    void stall(isRemoval);
    const first = snapshot().catch((error) => error);
    await begun;
    await cancelJob('snapshot', 's');
    expect((await first).message).toMatch(/was cancelled/);
    expect(leftovers()).toHaveLength(1);

    jest.restoreAllMocks();
    let inTrash;
    before('cp', () => (inTrash = fs.readdirSync(join(local.root, 'trash'))));
    await snapshot();
    expect([inTrash, leftovers()]).toEqual([[], []]);
  }, 30_000);
});

it('frees a large deleted volume as a job, and finishes a cancelled one at a later round', async () => {
  const volume = await local.create('a', 'directory');
  addManyFiles(local.data('a'));
  const begun = stall(isRemoval);
  const deleting = local.controller.deleteVolume(volume).catch((error) => error);
  await begun;
  await cancelJob('free', 'a');
  expect((await deleting).message).toMatch(/was cancelled/);
  expect([await local.controller.listVolumes(), leftovers().length]).toEqual([[], 1]);
  await local.engine.stop();
  local = await startLocal(local.dataDir);
  await eventually(() => leftovers().length === 0);
});

it('starts no program to make, find and delete a small directory volume', async () => {
  const run = jest.spyOn(local.engine.resolve(Executor), 'run');
  const volume = await local.create('a', 'directory');
  fs.writeFileSync(join(local.data('a'), 'file'), 'x');
  await local.controller.getVolume(volume);
  await local.controller.deleteVolume(volume);
  expect(run).not.toHaveBeenCalled();
  expect(leftovers()).toEqual([]);
});

it('deletes many files, and names that are not text', async () => {
  const volume = await local.create('a', 'directory');
  for (let i = 0; i < 200; i++) fs.writeFileSync(Buffer.from([...Buffer.from(`${local.data('a')}/${i}`), 0xff]), '');
  await local.controller.deleteVolume(volume);
  expect([...leftovers(), ...fs.readdirSync(join(local.root, 'volumes'))]).toEqual([]);
});

it('finishes a deletion that was cut short', async () => {
  const volume = await local.create('a', 'directory');
  for (let i = 0; i < 200; i++) fs.writeFileSync(join(local.data('a'), `${i}`), '');
  before('rm', () => {
    jest.restoreAllMocks();
    throw new Error('killed');
  });
  await expect(local.controller.deleteVolume(volume)).rejects.toThrow('killed');
  expect(await local.controller.listVolumes()).toEqual([]);
  const freeing = async () => (await local.engine.resolve(LocalPool).describe()).pools[0].freeing;
  expect(await freeing()).toMatchObject({ count: 1 });
  await local.controller.deleteVolume(volume);
  expect(await freeing()).toBeUndefined();
  expect(leftovers()).toEqual([]);
});

it('clears away at start-up what a crash left', async () => {
  await local.engine.stop();
  for (const folder of ['building', 'trash']) fs.mkdirSync(join(local.root, folder, 'a.1/data'), { recursive: true });
  local = await startLocal(local.dataDir);
  expect(await waitUntil(() => leftovers().length === 0, 20_000, call.signal)).toBe(true);
});

it("leaves alone a folder that is somebody else's, and one whose record it cannot read", async () => {
  fs.mkdirSync(local.data('theirs'), { recursive: true });
  await expect(local.create('theirs', 'directory')).rejects.toThrow(/not made by Hawser/);
  await local.engine.resolve(LocalVolumes).delete('theirs', call);

  const [damaged, intact] = [await local.create('a', 'image'), await local.create('b', 'image')];
  fs.writeFileSync(join(local.data('a'), '../record.json'), '{"version":2}');
  await expect(local.controller.deleteVolume(damaged)).rejects.toThrow(/newer Hawser/);
  expect(await local.controller.listVolumes()).toMatchObject([{ handle: intact.handle }]);
  expect(['theirs', 'a'].map((name) => fs.existsSync(local.data(name)))).toEqual([true, true]);
});

it("does not take a path into a volume's data for a volume", async () => {
  await local.create('a', 'directory');
  fs.copyFileSync(join(local.data('a'), '../record.json'), join(local.data('a'), 'record.json'));
  expect(await local.engine.resolve(LocalVolumes).get('a/data')).toBeUndefined();
});

it('finds the binds of a folder when its filesystem is itself a bind, as in a container', () => {
  const mounts = new MountTable(
    [
      '1 0 0:9 / / rw - overlay overlay rw',
      '2 1 8:1 /srv/hawser /data rw - ext4 /dev/sda1 rw',
      '3 1 8:1 /srv/hawser/volumes/a/data/sub /pod1 rw - ext4 /dev/sda1 rw',
      '4 1 8:1 /srv/hawser/volumes/ab/data /pod2 rw - ext4 /dev/sda1 rw',
      '5 1 8:2 /srv/hawser/volumes/a/data /pod3 rw - ext4 /dev/sda2 rw',
    ]
      .map((line) => `${line}\n`)
      .join(''),
  );
  expect(bindsOf('/data/volumes/a', mounts).map(({ path }) => path)).toEqual(['/pod1']);
});

it.each([
  ['/srv/data/hawser', '/srv/data'],
  ['/my disk/hawser', '/my disk'],
  ['/srv/database', undefined],
  ['/var/lib/hawser', undefined],
  ['/old/hawser', undefined],
])('finds in fstab that %s lacks the filesystem of %s', (path, point) => {
  const fstab = [
    'UUID=1 / ext4 defaults 0 1',
    'UUID=2 none swap sw 0 0',
    '/dev/sdb\t/var\txfs defaults 0 0',
    '  LABEL=data /srv/data/ xfs nofail 0 0',
    '/dev/sdc /my\\040disk ext4 noauto 0 0',
    '#/dev/sdd /old ext4 defaults 0 0',
  ];
  const table = new MountTable('1 0 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 8:16 / /var rw - xfs /dev/sdb rw\n');
  expect(unmountedAbove(path, fstab.join('\n'), table)).toBe(point);
});

it('names a missing tool and its package', async () => {
  before('fsfreeze', () => {
    throw new Error('not installed');
  });
  expect(await local.engine.resolve(LocalDiagnostics).diagnose(call)).toContainEqual(
    expect.objectContaining({ status: 'failure', detail: 'Cannot run fsfreeze.', remedy: 'Install util-linux.' }),
  );
});

import * as fs from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { connect } from '@hawser/frontend-csi/client';
import { Freezer, Mounter } from '@hawser/sdk';
import { sleep } from '@hawser/sdk/util';
import { execa } from 'execa';
import { MIB, startLocal } from '../../../../packages/backend-local/test/engine.js';
import { HAWSER, eventually, scratch } from '../../labs.js';
import { call, cloneOf, disk, isFrozen, leftovers, mounted, run, stallNextCopy } from './rig.js';

const MINUTE = 60_000;

describe.each(['ext4', 'xfs', 'btrfs'])('a freeze of %s', (type) => {
  let local, path, mount, freezer;
  beforeAll(async () => {
    local = await startLocal(scratch());
    path = await disk(type, '320M', fs.mkdtempSync(join(scratch(), 'at ')));
    mount = local.engine.resolve(Mounter).table().at(path);
    freezer = local.engine.resolve(Freezer);
  });
  afterAll(async () => {
    await local.engine.stop();
    await run('umount', path);
  });
  const during = (work, limitMs = MINUTE) => freezer.during([mount], limitMs, call, work);

  it('lasts as long as the work, however that ends', async () => {
    expect(await during(() => isFrozen(path))).toBe(true);
    await expect(during(() => Promise.reject(new Error('no')))).rejects.toThrow('no');
    await expect(during(({ signal }) => sleep(MINUTE, signal), 300)).rejects.toThrow(/may stay frozen for 0.3 s/);
    expect(await isFrozen(path)).toBe(false);
  });

  it("is left alone if it is somebody else's", async () => {
    await run('fsfreeze', '--freeze', path);
    expect(await during(() => Promise.resolve('done'))).toBe('done');
    await freezer.recover(call);
    await freezer.interrupt(mount.device, call);
    await run('fsfreeze', '--unfreeze', path);
  });

  it('fails the work if somebody else thawed it meanwhile', () =>
    expect(during(() => run('fsfreeze', '--unfreeze', path))).rejects.toThrow(/ended early/));

  it('never reaches the filesystem that covers it', async () => {
    const cover = await disk('ext4', '16M', join(path, '..'));
    fs.mkdirSync(path);
    try {
      await expect(during(() => Promise.resolve())).rejects.toThrow(/covered/);
    } finally {
      await run('umount', cover);
    }
  });

  it("survives the start of another process with the same data folder, and is ended by that one's unmount", async () => {
    const other = new freezer.constructor(
      { path: join(local.dataDir, 'engine/local') },
      local.engine.machine,
      local.engine.resolve(Mounter),
    );
    const seen = [];
    const working = during(async () => {
      await other.recover(call);
      seen.push(await isFrozen(path));
      await other.interrupt(mount.device, call);
      seen.push(await isFrozen(path));
    });
    await expect(working).rejects.toThrow(/ended early/);
    expect(seen).toEqual([true, false]);
  });
});

describe('an unmount in the middle of a copy', () => {
  let local;
  beforeAll(async () => void (local = await startLocal(await disk('ext4', '256M'))));
  afterAll(() => local.engine.stop());

  it('does not wait, and the copy is made again from the idle image', async () => {
    const volume = await local.create('a', 'image');
    const source = await mounted(local, volume);
    fs.writeFileSync(join(source.path, 'file'), 'kept');
    const begun = stallNextCopy(local);
    const cloning = local.create('b', 'image', cloneOf(volume));
    await begun;
    await source.unmount();
    const copy = await mounted(local, await cloning);
    expect(fs.readFileSync(join(copy.path, 'file'), 'utf8')).toBe('kept');
    await copy.unmount();
    await run('e2fsck', '-fn', local.data('b'));
    expect(leftovers(local)).toEqual([]);
  });
});

describe('a copy of an image', () => {
  let local;
  beforeAll(async () => void (local = await startLocal(await disk('ext4', '256M'))));
  afterAll(() => local.engine.stop());

  it('thaws its origin when the job is cancelled, and can be repeated at once', async () => {
    const volume = await local.create('a', 'image');
    const { path, unmount } = await mounted(local, volume);
    const begun = stallNextCopy(local);
    const first = local.create('b', 'image', cloneOf(volume)).catch((error) => error);
    await begun;
    expect(await isFrozen(path)).toBe(true);
    await local.engine.jobs.cancel((await local.engine.jobs.list())[0].id);
    expect((await first).message).toMatch(/was cancelled/);
    expect([await isFrozen(path), leftovers(local)]).toEqual([false, []]);
    await local.create('b', 'image', cloneOf(volume));
    await unmount();
  });

  it('gives way to a mount of its idle origin, and starts over', async () => {
    const volume = await local.create('c', 'image');
    const begun = stallNextCopy(local);
    const cloning = local.create('d', 'image', cloneOf(volume));
    await begun;
    const { path, unmount } = await mounted(local, volume);
    expect(await cloning).toMatchObject({ name: 'd' });
    expect([await isFrozen(path), leftovers(local)]).toEqual([false, []]);
    await unmount();
  });
});

it('thaws at start-up what the first release left frozen', async () => {
  let local = await startLocal(scratch());
  const { path } = await mounted(local, await local.create('a', 'image'));
  await local.engine.stop();
  fs.mkdirSync(join(local.root, 'frozen/a'), { recursive: true });
  await run('fsfreeze', '--freeze', path);
  local = await startLocal(local.dataDir);
  expect([await isFrozen(path), fs.existsSync(join(local.root, 'frozen'))]).toEqual([false, false]);
  await local.engine.mounts.unmount({ path });
  await local.engine.stop();
});

describe('a driver in the middle of a copy', () => {
  /** Gives `test` a driver whose snapshot waits, frozen, until `finishCopy`. Then checks that a retry works. */
  const midCopy =
    (test, freeze = 'try') =>
    async () => {
      const [dataDir, bin] = [scratch(), scratch()];
      const [endpoint, path] = [`unix://${bin}/csi.sock`, join(bin, 'mount')];
      const cp = `#!/bin/sh\n: >${bin}/begun\nwhile [ -e ${bin}/begun ] && [ ! -e ${bin}/go ]; do sleep 0.1; done\nexec /bin/cp "$@"\n`;
      fs.writeFileSync(join(bin, 'cp'), cp, { mode: 0o755 });
      const finishCopy = () => fs.writeFileSync(join(bin, 'go'), '');
      const client = connect(endpoint);
      const env = { PATH: `${bin}:${process.env.PATH}` };
      let hawser;
      const start = async () => {
        hawser = execa('node', [HAWSER, 'serve', '--data-dir', dataDir, '--endpoint', endpoint], {
          env,
          reject: false,
        });
        await eventually(() => client.identity.probe(), 30_000, 50);
      };
      try {
        await start();
        const volumeCapabilities = [{ mount: {}, accessMode: { mode: 1 } }];
        const capacityRange = { requiredBytes: 16 * MIB };
        const { volume } = await client.controller.createVolume({ name: 'a', volumeCapabilities, capacityRange });
        await client.admin.mount({ handle: volume.volumeId, path });
        const snapshot = () =>
          client.controller.createSnapshot({ name: 's', sourceVolumeId: volume.volumeId, parameters: { freeze } });
        const outcome = snapshot().catch((error) => error);
        await eventually(() => fs.statSync(join(bin, 'begun')), 30_000, 20);
        expect(await isFrozen(path)).toBe(true);

        const children = (await run('ps', '--ppid', `${hawser.pid}`, '-ww', '-o', 'pid=,args=')).stdout;
        const guard = Number(/^ *(\d+) .*hawser-freeze/m.exec(children)[1]);
        const thawed = () => eventually(async () => expect(await isFrozen(path)).toBe(false), MINUTE, 100);
        await test({ hawser, guard, path, outcome, start, thawed, finishCopy });

        finishCopy();
        expect(await isFrozen(path)).toBe(false);
        expect((await client.controller.listSnapshots({})).entries).toEqual([]);
        expect(await snapshot()).toMatchObject({ snapshot: { readyToUse: true } });
        await eventually(() => expect(leftovers({ root: join(dataDir, 'backends/local') })).toEqual([]), 10_000);
        expect(fs.readdirSync(join(dataDir, 'engine/local/frozen'))).toEqual([]);
        await client.admin.unmount({ path });
      } finally {
        finishCopy();
        client.close();
        hawser.kill('SIGKILL');
        await hawser;
      }
    };

  it(
    'leaves nothing frozen when it is killed',
    midCopy(async ({ hawser, start, thawed }) => {
      hawser.kill('SIGKILL');
      await thawed();
      await start();
    }),
  );

  it(
    'thaws at its next start if the guard was killed too',
    midCopy(async ({ hawser, guard, path, start }) => {
      hawser.kill('SIGSTOP');
      process.kill(guard, 'SIGKILL');
      hawser.kill('SIGKILL');
      await hawser;
      expect(await isFrozen(path)).toBe(true);
      await start();
    }),
  );

  // The back end freezes by itself. With `try`, the engine would start the copy over, and hide its error.
  it(
    'thaws, and discards the copy, if only the guard is killed',
    midCopy(async ({ guard, outcome }) => {
      process.kill(guard, 'SIGKILL');
      expect((await outcome).message).toMatch(/ended early/);
    }, 'never'),
  );

  it(
    'leaves nothing frozen while it is stopped, and then discards the copy',
    midCopy(async ({ hawser, outcome, thawed, finishCopy }) => {
      hawser.kill('SIGSTOP');
      await thawed();
      finishCopy();
      hawser.kill('SIGCONT');
      expect((await outcome).message).toMatch(/ended early/);
    }, 'never'),
  );
});

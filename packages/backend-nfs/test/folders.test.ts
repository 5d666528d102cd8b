import { existsSync, mkdirSync, readdirSync, renameSync, rmSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, beforeEach, describe, expect, it } from '@jest/globals';
import { VolumeManager, backgroundCall } from '@hawser/sdk';
import { fakeShare } from './engine.js';

let share: ReturnType<typeof fakeShare>;
let driver: Awaited<ReturnType<typeof share.start>>;

beforeEach(async () => {
  share = fakeShare();
  driver = await share.start();
});
afterEach(() => share.destroy());

const put = (path) => writeFileSync(share.path(path), 'data');
const has = (path) => existsSync(share.path(path));
const refOf = ({ handle }) => handle.slice('hv1:nfs::'.length);
const background = () => backgroundCall(driver.engine.log, new AbortController().signal);
const records = () => readdirSync(share.path('.hawser'), { recursive: true }).filter((path) => path.includes('/'));

describe('a volume', () => {
  it('is an empty folder with its name, and leaves nothing behind', async () => {
    const volume = await driver.create('one', { mountPermissions: '2770' });
    expect(readdirSync(share.path('one'))).toEqual([]);
    expect(statSync(share.path('one')).mode & 0o7777).toBe(0o2770);
    mkdirSync(share.path('one/read-only'), 0o500);
    writeFileSync(Buffer.concat([Buffer.from(share.path('one/-')), Buffer.from([0xff, 10])]), '');
    await driver.remove(volume);
    expect([readdirSync(share.path()), records()]).toEqual([['.hawser'], []]);
  });

  it('fills in the templates of subDir, and refuses one that it cannot', async () => {
    const subDir = '${pvc.metadata.namespace}/${pvc.metadata.name}-${pv.metadata.name}';
    const claim = { 'csi.storage.k8s.io/pvc/name': 'web', 'csi.storage.k8s.io/pvc/namespace': 'shop' };
    await driver.create('one', { subDir, ...claim });
    expect(has('shop/web-one')).toBe(true);
    await expect(driver.create('two', { subDir })).rejects.toThrow('names no claim');
    await expect(driver.create('two', { subDir: '${pvc.name}' })).rejects.toThrow('only a class may have templates');
  });

  it("takes a subDir with the shell's own characters as text", async () => {
    const subDir = "-a $(b) */`c`;'d'";
    const volume = await driver.create('one', { subDir });
    expect(has(subDir)).toBe(true);
    await driver.remove(volume);
    expect(has(subDir)).toBe(false);
  });

  it('keeps every label that two nodes set at once', async () => {
    const ref = refOf(await driver.create('one'));
    const nodes = [driver, await share.start()].map(({ engine }) => engine.resolve(VolumeManager));
    const call = background();
    const labels = Object.fromEntries([...'abcdefgh'].map((key) => [key, `-${key}`]));
    await Promise.all(Object.keys(labels).map((key, n) => nodes[n % 2].label(ref, { [key]: labels[key] }, call)));
    expect((await nodes[0].get(ref, call)).labels).toMatchObject({ ...labels, hawser: '1' });
  });

  it('is listed by a new controller that has its share as a setting', async () => {
    const { handle } = await driver.create('one');
    const { controller } = await share.start({ config: { shares: '127.0.0.1:/export/' } });
    expect(await controller.listVolumes()).toMatchObject([{ handle }]);
  });

  it('is listed by a new controller whose only attempt on its share has failed', async () => {
    const { handle } = await driver.create('one');
    mkdirSync(share.path('taken'));
    const other = await share.start();
    await expect(other.create('taken')).rejects.toThrow();
    expect(await other.engine.controller.listVolumes()).toMatchObject([{ handle }]);
  });

  it('is not taken for deleted while the server exports an empty mount point', async () => {
    const volume = await driver.create('one');
    renameSync(share.path(), join(share.dir, 'disk'));
    mkdirSync(share.path());
    await expect(driver.remove(volume)).rejects.toMatchObject({ code: 'Unavailable' });
  });

  it('is left alone if its record names a folder outside the share', async () => {
    const volume = await driver.create('one');
    const record = share.path('.hawser/volumes', volume.handle.slice(-12), 'record');
    rmSync(record);
    symlinkSync(JSON.stringify({ version: 1, ref: refOf(volume), folder: '../export', size: 1 }), record);
    await expect(driver.remove(volume)).rejects.toThrow('is damaged');
    expect(await driver.controller.listVolumes()).toEqual([]);
  });
});

describe('staying in the share', () => {
  it.each(['..', 'a/../../b', '.hawser', 'a/.HAWSER/b', 'a\\..', 'a\nb'])('refuses the subDir %j', async (subDir) => {
    await expect(driver.create('one', { subDir })).rejects.toMatchObject({ code: 'InvalidArgument' });
    expect(readdirSync(share.path())).toEqual([]);
  });

  it.each(['outer/link', 'outer/link/new'])('refuses %s, where a pod has put a link', async (subDir) => {
    const outer = await driver.create('outer');
    const outside = join(share.dir, 'outside');
    mkdirSync(outside, 0o700);
    symlinkSync(outside, share.path('outer/link'));
    await expect(driver.create('inner', { subDir, mountPermissions: '777' })).rejects.toThrow('follows no link');
    await driver.remove(outer);
    expect([has('outer'), records(), readdirSync(outside)]).toEqual([false, [], []]);
    expect(statSync(outside).mode & 0o777).toBe(0o700);
  });

  it.each(['a', 'a/b', 'a/b/c'])('deletes nothing through a link at %s', async (link) => {
    const volume = await driver.create('one', { subDir: 'a/b' });
    mkdirSync(share.path('other/b'), { recursive: true });
    put('other/b/file');
    rmSync(share.path(link), { recursive: true, force: true });
    symlinkSync(share.path('other'), share.path(link));
    await driver.remove(volume);
    expect(has('other/b/file')).toBe(true);
  });
});

describe('deleting', () => {
  it('keeps a folder that was there before, and takes one only as a subDir', async () => {
    mkdirSync(share.path('old'));
    await expect(driver.create('old')).rejects.toMatchObject({ code: 'AlreadyExists' });
    await driver.remove(await driver.create('one', { subDir: 'old' }));
    expect([has('old'), records()]).toEqual([true, []]);
  });

  it.each([
    ['a', 'a', 0],
    ['a', 'a', 1],
    ['a', 'a/b', 0],
    ['a', 'a/b', 1],
  ])('keeps %s and %s until the last has gone, number %d first', async (one, two, first) => {
    const volumes = [await driver.create('one', { subDir: one }), await driver.create('two', { subDir: two })];
    put(`${two}/file`);
    await driver.remove(volumes[first]);
    expect(has(`${two}/file`)).toBe(true);
    await driver.remove(volumes[1 - first]);
    expect([has('a'), records()]).toEqual([false, []]);
  });

  it('does not mistake a neighbour for a folder inside', async () => {
    const one = await driver.create('one', { subDir: 'a/b' });
    await driver.create('two', { subDir: 'a/bc' });
    await driver.remove(one);
    expect(readdirSync(share.path('a'))).toEqual(['bc']);
  });

  it("waits for the volumes of a class whose share lies in the volume's folder", async () => {
    const outer = await driver.create('outer');
    const inner = await driver.create('inner', { share: '/export/outer' });
    await expect(driver.remove(outer)).rejects.toThrow('a share with volumes of its own');
    expect(has('outer/inner')).toBe(true);
    await driver.remove(inner);
    await driver.remove(outer);
    expect(has('outer')).toBe(false);
  });

  it('never takes the folder of a volume that another controller creates at any point meanwhile', async () => {
    const outcomes = new Set();
    let reached = true;
    for (let point = 1; reached; point += 1) {
      const folder = `a${point}`;
      const old = await driver.create(`old-${point}`, { subDir: folder });
      put(`${folder}/old`);
      // The create runs until it has ended, or has looked twice at a deletion that is in its way.
      let [commands, looks, letGo, creating] = [0, 0, () => {}, undefined];
      const creator = await share.start({
        before: async (command) => void (command.at(-5)?.endsWith('.closed*') && (looks += 1) > 1 && letGo()),
      });
      const deleter = await share.start({
        async before() {
          if ((commands += 1) !== point) return;
          creating = creator.create(`new-${point}`, { subDir: `${folder}/b` }).then(() => put(`${folder}/b/new`));
          await Promise.race([creating, new Promise((resolve) => (letGo = resolve))]);
        },
      });
      await deleter.remove(old);
      reached = creating !== undefined;
      await creating;
      expect(has(`${folder}/b/new`)).toBe(reached);
      if (reached) outcomes.add(has(`${folder}/old`));
    }
    expect(outcomes).toEqual(new Set([true, false]));
  }, 180_000);

  it("takes no new volume's folder when it stalls at any point, and another controller finishes", async () => {
    for (let point = 1, reached = true; reached; point += 1) {
      const subDir = `a${point}`;
      const old = await driver.create(`old-${point}`, { subDir });
      let commands = 0;
      const stalled = await share.start({
        async before() {
          if ((commands += 1) !== point) return;
          await driver.engine.resolve(VolumeManager).delete(refOf(old), background());
          await driver.create(`new-${point}`, { subDir });
          put(`${subDir}/new`);
        },
      });
      await Promise.allSettled([stalled.remove(old)]);
      reached = commands >= point;
      expect(has(`${subDir}/new`)).toBe(reached);
      expect(records().filter((path) => /closed|doomed/.test(path))).toEqual([]);
    }
  }, 180_000);

  it('takes a folder whose mkdir worked, but reported a failure', async () => {
    const shim = '#!/bin/sh\n/bin/mkdir "$@"; case $* in *./one) echo Connection timed out >&2; exit 1; esac';
    writeFileSync(join(share.dir, 'mkdir'), shim, { mode: 0o755 });
    const unlucky = await share.start({ env: { PATH: `${share.dir}:${process.env.PATH}` } });
    await expect(unlucky.create('one')).rejects.toMatchObject({ code: 'Unavailable' });
    expect(has('one')).toBe(true);
    await driver.remove(await driver.create('one'));
    expect(has('one')).toBe(false);
  });
});

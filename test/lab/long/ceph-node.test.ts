import { closeSync, mkdirSync, openSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createLogger } from '@hawser/sdk';
import { type Engine, startEngine } from '@hawser/sdk/engine';
import backend from '@hawser/backend-ceph';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { addUser } from '../ceph-users.js';
import { LAB_START_MS, eventually, scratch } from '../labs.js';
import { RELEASE, buildRelease } from '../release.js';
import { type Harness, MIB, RAW, RWO, startHarness } from '../suites/ceph/harness.js';
import { FUSE, QEMU, badlyZeroed, fill, helperOf, mountOn, sizeOf } from '../suites/ceph/mounted.js';

const MOUNT_AND_LEAVE = `
  import backend from '@hawser/backend-ceph';
  import { createLogger, startEngine } from '@hawser/sdk';
  const { options, volumes } = JSON.parse(process.argv[1]);
  const engine = await startEngine({ ...options, backend, log: createLogger('silent') });
  for (const { name, parameters, usage, path } of volumes) {
    const size = { required: 32 * 2 ** 20 };
    const { handle } = await engine.controller.createVolume({ name, size, usages: [usage], parameters });
    await engine.mounts.mount({ handle, path, usage });
    console.log(handle);
  }
  await engine.stop();`;

let harness: Harness;
let node: Engine;
const programs = scratch();
const { PATH } = process.env;

beforeAll(async () => {
  harness = await startHarness();
  node = await harness.start('a', harness.users.node.config, { role: 'node' });
  await buildRelease();
  // A `mount` that fails, as if it were gone, for each mount point that is listed in the file "gone".
  const script = `for last; do :; done
    if grep -qsxF -- "$last" ${programs}/gone; then echo "$last" >>${programs}/failed; exit 127; fi
    PATH='${PATH}' exec mount "$@"`;
  writeFileSync(join(programs, 'mount'), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  process.env.PATH = `${programs}:${PATH}`;
}, LAB_START_MS);

afterAll(async () => {
  process.env.PATH = PATH;
  await harness?.stop();
});

const dropCaches = () => harness.sh('ceph tell mds.* cache drop 1').catch(() => undefined);

async function expectToOutliveMount({ path, attachmentDir, check }) {
  writeFileSync(join(programs, 'gone'), `${attachmentDir.mountPoint}\n`);
  writeFileSync(join(programs, 'failed'), '');
  mkdirSync(join(path, 'many'));
  // Open files keep the client above what the metadata server asks for, so it remounts at each request.
  const files = Array.from({ length: 200 }, (_, index) => openSync(join(path, 'many', String(index)), 'w'));
  await eventually(async () => {
    await dropCaches();
    // By default, it aborts at the fifth failure.
    expect(readFileSync(join(programs, 'failed'), 'utf8').trim().split('\n').length).toBeGreaterThan(5);
  }, 120_000);
  await dropCaches();
  files.forEach((file) => closeSync(file));
  writeFileSync(join(path, 'file'), 'still here', { flush: true });
  expect(await check()).toBeUndefined();
}

it('keeps ceph-fuse running once it cannot run mount', async () => {
  const volume = await mountOn(harness, node, await harness.create(FUSE));
  await expectToOutliveMount(volume);
  await volume.unmount();
});

it('makes the helpers that the release started safe, and grows them', async () => {
  const options = { node: 'old', store: 'embedded', config: harness.users.both.config, dataDir: scratch() } as const;
  const volumes = [
    { name: 'old-image', parameters: QEMU, usage: RAW, path: harness.path() },
    { name: 'old-folder', parameters: FUSE, usage: RWO, path: harness.path() },
  ];
  const request = JSON.stringify({ options, volumes });
  const { stdout } = await execa('node', ['--input-type=module', '-e', MOUNT_AND_LEAVE, request], {
    cwd: RELEASE,
    env: process.env,
  });
  const engine = await startEngine({ ...options, backend, log: createLogger('warn') });
  try {
    const [image, folder] = await Promise.all(
      stdout
        .split('\n')
        .map(async (handle, index) => ({ handle, ...volumes[index], ...(await helperOf(engine, handle)) })),
    );
    expect([await image.check(), await folder.check()]).toEqual([undefined, undefined]);
    await eventually(async () => {
      await fill(image.path);
      expect(await badlyZeroed(image.path)).toEqual([]);
    }, 20_000);
    await engine.controller.expandVolume({ handle: image.handle, size: { required: 64 * MIB } });
    await engine.mounts.expand({ path: image.path });
    expect(await sizeOf(image.path)).toBe(64 * MIB);
    await expectToOutliveMount(folder);
    for (const { path } of volumes) await engine.mounts.unmount({ path });
  } finally {
    await engine.stop();
  }
});

it('waits out its own dead helper, and breaks its lock, as a user who may not blocklist', async () => {
  const { config } = await addUser(harness.lab, 'weak', { mon: 'allow r', osd: 'profile rbd pool=rbd' }, harness.dir);
  const weak = await harness.start('weak', config, { role: 'node' });
  const volume = await mountOn(harness, weak, await harness.create({ ...QEMU, imageFeatures: 'exclusive-lock' }));
  writeFileSync(join(volume.path, 'file'), 'kept', { flush: true });
  process.kill(volume.pid, 'SIGKILL');
  await volume.unmount();
  const again = await mountOn(harness, weak, volume);
  expect(readFileSync(join(again.path, 'file'), 'utf8')).toBe('kept');
  await again.unmount();
});

it('lets an image grow again after a node was killed while it held the size', async () => {
  const volume = await mountOn(harness, node, await harness.create(QEMU), { usage: RAW });
  const { id } = await harness.json(`rbd info ${volume.name}`);
  const leaveLock = () =>
    harness.sh(`rados -p rbd lock get rbd_header.${id} hawser.size --lock-cookie ${volume.client}`);
  const expand = (mib: number) =>
    harness.controller.expandVolume({ handle: volume.handle, size: { required: mib * MIB } });
  await leaveLock();
  await expect(expand(48)).rejects.toThrow(volume.client);
  await node.mounts.expand({ path: volume.path });
  expect(await expand(48)).toMatchObject({ size: 48 * MIB });

  await volume.unmount();
  await leaveLock();
  await (
    await mountOn(harness, await harness.start('b', harness.users.node.config, { role: 'node' }), volume, {
      usage: RAW,
    })
  ).unmount();
  expect(await expand(64)).toMatchObject({ size: 64 * MIB });
});

it('does not call a ceph-fuse healthy that was evicted with no blocklist entry', async () => {
  await harness.sh('ceph config set mds mds_session_blocklist_on_evict false');
  const volume = await mountOn(harness, node, await harness.create(FUSE));
  const { id } = (await harness.json('ceph tell mds.cephfs:0 session ls')).find(({ inst }) =>
    inst.includes(volume.client),
  );
  await harness.sh(`ceph tell mds.cephfs:0 session evict id=${id}`);
  const remedy = `ceph osd blocklist add ${volume.client}`;
  const stuck = { state: 'stuck', problem: expect.stringContaining(remedy) };
  await eventually(async () => expect(await volume.check()).toMatchObject(stuck), 30_000);
  await harness.sh(remedy);
  await eventually(async () => expect(await volume.check()).toMatchObject({ state: 'dead' }), 30_000);
  await volume.unmount();
});

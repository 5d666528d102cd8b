import { once } from 'node:events';
import { readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import backend from '@hawser/backend-ceph';
import { Helpers } from '@hawser/sdk';
import type { Engine } from '@hawser/sdk/engine';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { addUser } from '../ceph-users.js';
import { LAB_START_MS, eventually } from '../labs.js';
import { healthy } from '../suites/ceph/calls.js';
import { type Harness, MIB, RAW, RWO, startHarness } from '../suites/ceph/harness.js';
import { whileStopped as whileDaemonsStopped } from '../suites/ceph/manager.js';
import {
  FUSE,
  QEMU,
  badlyZeroed,
  fill,
  helperOf,
  mountOn,
  readDirect,
  sizeOf,
  whileStopped,
  writeDirect,
} from '../suites/ceph/mounted.js';

const SHARED = { mode: 'ReadWriteMany', block: true } as const;
const LOCKING = { ...QEMU, imageFeatures: 'exclusive-lock' };
/** All that Hawser knows of libfuse 2's and 3's. */
const FUSE_OPTIONS =
  'allow_other default_permissions max_readahead=65536 max_write=65536 max_background=8 max_read=65536 big_writes nonempty'.split(
    ' ',
  );

let harness: Harness;
let node: Engine;
let other: Engine;
let qemuVersion: number;

beforeAll(async () => {
  harness = await startHarness();
  node = await harness.start('a', harness.users.node.config, { role: 'node' });
  other = await harness.start('b', harness.users.node.config, { role: 'node' });
  qemuVersion = Number(/version (\d+)/.exec((await execa('qemu-storage-daemon', ['--version'])).stdout)[1]);
}, LAB_START_MS);
afterAll(() => harness?.stop());

const mounted = async (parameters: Record<string, string>, usage: object = RWO, request = {}) =>
  mountOn(harness, node, await harness.create(parameters, { usages: [usage] }), { usage, ...request });
const expand = ({ handle }, mib: number) => harness.controller.expandVolume({ handle, size: { required: mib * MIB } });
const imageSize = async ({ name }) => (await harness.json(`rbd info ${name}`)).size / MIB;
const write = ({ path }) => writeFileSync(join(path, 'file'), 'kept', { flush: true });
const read = ({ path }) => readFileSync(join(path, 'file'), 'utf8');

async function kill(volume) {
  process.kill(volume.pid, 'SIGKILL');
  await eventually(async () =>
    expect(await volume.check()).toMatchObject({ state: 'dead', problem: expect.stringContaining('has ended') }),
  );
}

describe('growing', () => {
  it('does not shrink an image when a stopped helper wakes after a larger expansion', async () => {
    const volume = await mounted(QEMU, RAW);
    await expand(volume, 48);
    const { late } = await whileStopped(volume.pid, async () => {
      const late = node.mounts.expand({ path: volume.path, size: 48 * MIB });
      await eventually(() => expect(JSON.stringify(node.operations())).toContain('to take the new size'));
      await expand(volume, 64);
      return { late };
    });
    await late;
    expect(await imageSize(volume)).toBe(64);
    await volume.unmount();
  });

  it('promises no size that a command on its way to the helper could undo', async () => {
    const volume = await mounted(QEMU, RAW);
    await expand(volume, 48);
    const { socket } = volume.attachmentDir;
    let deliver: () => void;
    const relay = createServer((near) => {
      const far = connect(`${socket}2`);
      far.on('error', () => near.destroy()).pipe(near.on('error', () => far.destroy()));
      near.on('close', () => far.destroy());
      near.on('data', (data) => {
        if (!deliver && /block_resize|reopen/.test(String(data))) deliver = () => far.write(data);
        else far.write(data);
      });
    });
    renameSync(socket, `${socket}2`);
    await once(relay.listen(socket), 'listening');
    const given = new AbortController();
    const late = node.mounts.expand({ path: volume.path, size: 48 * MIB }, { signal: given.signal }).catch(String);
    await eventually(() => expect(deliver).toBeDefined());
    given.abort();
    await late;

    const promised = await expand(volume, 64).then(
      () => 64,
      (error) => (expect(error.message).toContain(volume.client), 48),
    );
    deliver();
    await node.mounts.expand({ path: volume.path, size: promised * MIB });
    expect(await imageSize(volume)).toBe(promised);
    await expand(volume, 80);
    await node.mounts.expand({ path: volume.path, size: 80 * MIB });
    expect(await sizeOf(volume.path)).toBe(80 * MIB);
    relay.close();
    await volume.unmount();
  });

  it('grows a shared volume on each node, while both are being checked', async () => {
    const first = await mounted(QEMU, SHARED);
    const second = await mountOn(harness, other, first, { usage: SHARED });
    await expand(first, 64);
    const growing = Promise.all([node.mounts.expand({ path: first.path }), other.mounts.expand({ path: second.path })]);
    for (let round = 0; round < 10; round++) {
      expect(await Promise.all([first.check(), first.check(), second.check()])).toEqual([
        undefined,
        undefined,
        undefined,
      ]);
    }
    await growing;
    const last = (64 * MIB) / 4096 - 1;
    await writeDirect(first.path, last, Buffer.alloc(4096, 'z'));
    expect(String(await readDirect(second.path, last))).toBe('z'.repeat(4096));
    await Promise.all([first.unmount(), second.unmount()]);
  });

  it('grows a read-only mapping, or says when it will', async () => {
    const volume = await mountOn(harness, node, await harness.create(QEMU), {
      usage: { mode: 'ReadOnlyMany', block: true },
    });
    await expand(volume, 64);
    const outcome = await node.mounts.expand({ path: volume.path }).catch((error) => error.message);
    expect(outcome).toEqual(qemuVersion >= 10 ? { size: 64 * MIB } : expect.stringContaining('at the next mount'));
    await volume.unmount();
  });
});

describe.each([
  ['an image', QEMU, RWO],
  ['a raw image', QEMU, RAW],
  ['a subvolume', FUSE, RWO],
])('after the state file is lost, %s', (kind, parameters, usage) => {
  async function mountAndLose(name: string, meanwhile: (volume, engine: Engine) => Promise<unknown>) {
    const start = () =>
      harness.start(`${name}-${kind.replaceAll(' ', '-')}`, harness.users.node.config, { role: 'node' });
    const before = await start();
    const volume = await mountOn(harness, before, await harness.create(parameters, { usages: [usage] }), { usage });
    await before.stop();
    await meanwhile(volume, before);
    rmSync(join(harness.dir, before.machine.node, 'engine/ceph/state.mdb'));
    return { volume, after: await start() };
  }

  it('can be unmounted although its helper has died too', async () => {
    const { volume, after } = await mountAndLose('dead', kill);
    await after.mounts.unmount({ path: volume.path });
    await eventually(() => harness.controller.deleteVolume(volume));
  });

  it('gives up its hold if it had just been detached', async () => {
    const { volume } = await mountAndLose('gone', async ({ path, handle }, engine) => {
      const { stdout } = await execa('findmnt', ['-rno', 'TARGET']);
      const stages = stdout.split('\n').filter((line) => line.includes(`/${engine.machine.node}/engine/`));
      await execa('umount', [path, ...stages]);
      await engine.resolve(backend.volumes).detach(handle.split(':').slice(3).join(':'), healthy());
    });
    await eventually(() => harness.controller.deleteVolume(volume));
  });
});

describe('zeroing', () => {
  it('zeroes all that it acknowledges, in a clone too, whatever the monitors set', async () => {
    await harness.sh('ceph config set client rbd_skip_partial_discard true');
    const origin = await mounted(QEMU, RAW);
    await fill(origin.path);
    const copy = await harness.create(LOCKING, { usages: [RAW], origin: { kind: 'volume', handle: origin.handle } });
    for (const volume of [origin, await mountOn(harness, node, copy, { usage: RAW })]) {
      expect(await badlyZeroed(volume.path)).toEqual([]);
      await volume.unmount();
    }
  });

  it.each(['pool', 'image'])('does so when a setting of the %s says to skip parts', async (level) => {
    const made = await harness.create(QEMU);
    const place = level === 'pool' ? 'rbd' : made.name;
    await harness.sh(`rbd config ${level} set ${place} rbd_skip_partial_discard true`);
    const volume = await mountOn(harness, node, made, { usage: RAW });
    await fill(volume.path);
    expect(await badlyZeroed(volume.path)).toEqual([]);
    await volume.unmount();
    await harness.sh(`rbd config ${level} remove ${place} rbd_skip_partial_discard`);
  });
});

describe('health', () => {
  it.each([LOCKING, FUSE])(
    'tells a stopped $mounter from a dead one, and hands the volume on at once',
    async (given) => {
      const volume = await mounted(given);
      write(volume);
      expect(await volume.check()).toBeUndefined();
      await whileStopped(volume.pid, () =>
        eventually(async () =>
          expect(await volume.check()).toEqual({ state: 'stuck', problem: expect.stringContaining('is stopped') }),
        ),
      );
      await eventually(async () => expect(await volume.check()).toBeUndefined());
      await kill(volume);
      await volume.unmount();
      expect(await harness.sh('ceph osd blocklist ls')).toContain(volume.client);
      const next = await mountOn(harness, other, volume);
      expect(read(next)).toBe('kept');
      write(next);
      await next.unmount();
    },
  );

  it('calls a blocklisted client dead', async () => {
    const volumes = [await mounted(QEMU, RAW), await mounted(FUSE)];
    for (const { client } of volumes) await harness.sh(`ceph osd blocklist add ${client}`);
    for (const volume of volumes) {
      const dead = { state: 'dead', problem: expect.stringContaining('blocklisted') };
      await eventually(async () => expect(await volume.check()).toEqual(dead));
      await volume.unmount();
    }
  });

  it('calls a volume stuck while its OSDs are silent, and keeps what is cached until that is over', async () => {
    const volume = await mounted(QEMU, RAW);
    // The open device keeps the write in the kernel's cache, and its node in /dev leaves the pod's mount free.
    const holder = execa('sh', [
      '-c',
      'exec 3<>"$0"; printf "%4096s" cached >&3; echo; cat',
      volume.attachmentDir.read().device.path,
    ]);
    await once(holder.stdout, 'data');
    await whileDaemonsStopped(harness, 'osd', async () => {
      await expect(volume.unmount()).rejects.toThrow('is still writing back');
      // QEMU 11 answers meanwhile, and only the engine notices.
      if (qemuVersion < 11) expect(await volume.check()).toMatchObject({ state: 'stuck' });
    }).finally(() => holder.stdin.end());
    await holder;
    const next = await eventually(() => mountOn(harness, other, volume, { usage: RAW }), 90_000);
    expect(String(await readDirect(next.path, 0)).trim()).toBe('cached');
    await next.unmount();
  });

  it("names a dead client's lock that this user may not break", async () => {
    const { config } = await addUser(harness.lab, 'weak', { mon: 'allow r', osd: 'profile rbd pool=rbd' }, harness.dir);
    const weak = await harness.start('weak', config, { role: 'node' });
    const volume = await harness.create(LOCKING);
    const { id } = await harness.json(`rbd info ${volume.name}`);
    const lock = ['lock', 'get', `rbd_header.${id}`, 'rbd_lock', '--lock-cookie', 'auto 1', '--lock-tag', 'internal'];
    await harness.lab.run(['rados', '-p', 'rbd', ...lock]);
    await expect(mountOn(harness, weak, volume)).rejects.toThrow(/exclusive lock.*client.weak lacks the right/);
    await (await mountOn(harness, node, volume)).unmount();
  });
});

describe('CephFS', () => {
  it('applies mount options, leaves out those of the kernel, and refuses an unknown one by its name', async () => {
    const mountFlags = ['dirsync', 'noexec', 'rasize=0', 'ms_mode=secure', 'discard', ...FUSE_OPTIONS];
    const volume = await mounted({ ...FUSE, fuseMountOptions: FUSE_OPTIONS.join() }, { ...RWO, mountFlags });
    const { stdout } = await execa('findmnt', ['-no', 'OPTIONS', volume.path]);
    expect(stdout.split(',')).toEqual(expect.arrayContaining(['dirsync', 'noexec']));
    const { stdout: mode } = await harness.lab.run([
      'ceph',
      'daemon',
      volume.attachmentDir.socket,
      'config',
      'get',
      'ms_client_mode',
    ]);
    expect(JSON.parse(String(mode))).toEqual({ ms_client_mode: 'secure' });
    write(volume);
    await volume.unmount();
    const refusal = await mountOn(harness, node, volume, { usage: { ...RWO, mountFlags: ['token=hush'] } }).catch(
      String,
    );
    expect(refusal).toContain('"token"');
    expect(refusal).not.toContain('hush');
  });

  it('evicts a dead client once the monitor is back, where Ceph would keep its locks for good', async () => {
    const { sh, json, lab } = harness;
    const deferEviction = (on: boolean) => sh(`ceph config set mds defer_client_eviction_on_laggy_osds ${on}`);
    await deferEviction(true);
    await sh('ceph osd down 0');
    await eventually(async () =>
      expect((await json('ceph osd dump')).osd_xinfo[0].laggy_probability).toBeGreaterThan(0),
    );
    const volume = await mounted(FUSE);
    const file = await open(join(volume.path, 'file'), 'w');
    await file.write('kept');
    await file.sync();
    await kill(volume);
    await file.close().catch(() => undefined);

    process.kill(lab.pidOf('mon.a'), 'SIGKILL');
    await volume.unmount();
    // librados sends a command again for 15 s.
    await sleep(16_000);
    await lab.revive('mon.a');
    const next = await eventually(() => mountOn(harness, other, volume));
    const appending = execa('tee', ['-a', join(next.path, 'file')], { input: ' and added' }).then(() => 'written');
    const outcome = await Promise.race([appending, sleep(120_000, 'hung', { ref: false })]);
    await deferEviction(false);
    await appending;
    expect([outcome, read(next)]).toEqual(['written', 'kept and added']);
    await next.unmount();
  });

  it('does not report that all inodes are in use', async () => {
    const volume = await mounted(FUSE);
    const { bytes, inodes } = await node.mounts.stats(volume);
    expect(bytes.total).toBe(32 * MIB);
    expect(inodes?.total ? inodes.available : 1).toBeGreaterThan(0);
    await volume.unmount();
  });
});

describe('with the engine', () => {
  it("lets a pod's mount go although a stats call hangs on it", async () => {
    const { handle } = await harness.create(FUSE);
    const [stage, path] = [harness.path(), harness.path()];
    await node.mounts.stage({ handle, path: stage, usage: RWO });
    await node.mounts.publish({ handle, stagingPath: stage, path, usage: RWO });
    await whileStopped((await helperOf(node, handle)).pid, async () => {
      expect(await node.mounts.stats({ handle, path })).toHaveProperty('problem', expect.any(String));
      await node.mounts.unpublish({ handle, path });
    });
    await node.mounts.unstage({ handle, path: stage });
  });

  it('reports a write that the OSDs leave waiting, with any QEMU', async () => {
    const [{ handle }, path] = [await harness.create(QEMU, { usages: [RAW] }), harness.path()];
    await node.mounts.mount({ handle, path, usage: RAW });
    let writing;
    await whileDaemonsStopped(harness, 'osd', async () => {
      writing = execa('dd', ['if=/dev/zero', `of=${path}`, 'bs=4k', 'count=1', 'oflag=direct']);
      const problem = expect.stringMatching(/does not answer|finished no request/);
      await eventually(
        async () => expect(await node.mounts.stats({ handle, path })).toMatchObject({ problem }),
        25_000,
      );
    });
    await writing;
    await node.mounts.unmount({ path });
  });

  it('gives a new pod a fresh mount in place of a dead one, once no pod uses that', async () => {
    const { handle } = await harness.create(QEMU);
    const [stagingPath, first, second] = [harness.path(), harness.path(), harness.path()];
    const publish = (path: string, name: string) =>
      node.mounts.publish({ handle, stagingPath, path, usage: RWO, pod: { namespace: 'shop', name, uid: name } });
    await node.mounts.stage({ handle, path: stagingPath, usage: RWO });
    await publish(first, 'old-pod');
    write({ path: first });
    process.kill((await helperOf(node, handle)).pid, 'SIGKILL');
    await eventually(
      async () => expect((await node.mounts.stats({ handle, path: first })).problem).toContain('has ended'),
      20_000,
    );
    await expect(publish(second, 'new-pod')).rejects.toThrow('old-pod');
    await node.mounts.unpublish({ handle, path: first });
    await publish(second, 'new-pod');
    expect(read({ path: second })).toBe('kept');
    write({ path: second });
    await node.mounts.unpublish({ handle, path: second });
    await node.mounts.unstage({ handle, path: stagingPath });
  });

  it.each([QEMU, FUSE])('lets $mounter go beside a container with a private copy of the mounts', async (given) => {
    const volume = await mounted(given);
    const agent = execa('unshare', ['--mount', '--propagation=private', 'sh', '-c', 'echo up; cat']);
    await once(agent.stdout, 'data');
    try {
      await volume.unmount();
      expect(await node.resolve(Helpers).find(volume.attachmentDir.name)).toBeUndefined();
    } finally {
      agent.stdin.end();
      await agent;
    }
  });

  it("shows another node's write through a read-only raw mount", async () => {
    const reader = await mounted(QEMU, SHARED, { readOnly: true });
    const writer = await mountOn(harness, other, reader, { usage: SHARED });
    for (const letter of 'ab') {
      await writeDirect(writer.path, 0, Buffer.alloc(4096, letter));
      expect(String(await readDirect(reader.path, 0))[0]).toBe(letter);
    }
    await Promise.all([reader.unmount(), writer.unmount()]);
  });

  it.each(['ext4', 'xfs'])('mounts a read-only restore of a mounted %s, with what was fsynced', async (fsType) => {
    const [size, usage, readers] = [{ required: 320 * MIB }, { ...RWO, fsType }, { mode: 'ReadOnlyMany', fsType }];
    const origin = await mountOn(harness, node, await harness.create(QEMU, { size, usages: [usage] }), { usage });
    write(origin);
    const { handle } = await harness.controller.createSnapshot({ name: `of-${fsType}`, volume: origin.handle });
    const restored = await harness.create(QEMU, { size, usages: [readers], origin: { kind: 'snapshot', handle } });
    const copy = await mountOn(harness, other, restored, { usage: readers });
    expect(read(copy)).toBe('kept');
    await Promise.all([copy.unmount(), origin.unmount()]);
  });
});

it('names the pool that is too full to map from', async () => {
  const volume = await harness.create(QEMU);
  await harness.sh('ceph osd pool set-quota rbd max_objects 1');
  await eventually(async () => expect(await harness.sh('ceph osd pool ls detail')).toContain('full_quota'));
  await expect(mountOn(harness, node, volume)).rejects.toMatchObject({
    code: 'NoSpace',
    message: expect.stringContaining('the pool "rbd" is full'),
  });
});

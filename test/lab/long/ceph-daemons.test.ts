// What only a cluster with several OSDs and several active metadata servers shows.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import backend from '@hawser/backend-ceph';
import { type Call, Executor } from '@hawser/sdk';
import type { Engine } from '@hawser/sdk/engine';
import { afterAll, beforeAll, describe, expect, it, jest } from '@jest/globals';
import { execa } from 'execa';
import { AsyncStat } from '../../../packages/backend-ceph/src/native/async-stat.js';
import { abandon, createImages, lockersOf, shell, whenClean } from '../ceph-fences.js';
import { BOTH, addUser } from '../ceph-users.js';
import { LAB_START_MS, eventually, scratch } from '../labs.js';
import { healthy, specOf, stallingAt } from '../suites/ceph/calls.js';
import { FENCE_TRIAL, type Harness, MIB, RAW, expectSafeFences, startHarness } from '../suites/ceph/harness.js';
import { subvolumeOf } from '../suites/ceph/manager.js';
import {
  FUSE,
  QEMU,
  badlyZeroed,
  fill,
  mountOn,
  readDirect,
  sizeOf,
  whileStopped,
  writeDirect,
} from '../suites/ceph/mounted.js';

const CODED = { ...QEMU, dataPool: 'erasure' };

let harness: Harness;
let config: object;
let node: Engine;
let other: Engine;

beforeAll(async () => {
  harness = await startHarness({ CEPH_LAB_OSDS: '3', CEPH_LAB_MDSS: '2' });
  const caps = { ...BOTH, osd: `${BOTH.osd}, profile rbd pool=erasure` };
  ({ config } = await addUser(harness.lab, 'coder', caps, harness.dir));
  [node, other] = [await harness.start('a', config), await harness.start('b', config)];
  // A stopped daemon must keep its place, so that nothing but its own answer can end a wait.
  await harness.sh('ceph osd set nodown');
}, LAB_START_MS);
afterAll(() => harness?.stop());

const create = (parameters: Record<string, string>, rest = {}) => harness.create(parameters, rest, node.controller);
const write = ({ path }, text: string) => writeFileSync(join(path, 'file'), text, { flush: true });
const read = ({ path }) => readFileSync(join(path, 'file'), 'utf8');

async function revoke({ handle }) {
  const [{ key, holders }] = await other.holds.list({ handle });
  await other.holds.revoke({ key, token: holders[0].token, reason: 'a test' });
}

/** Such a daemon may not know of the fence, so the fence must not succeed. */
function fenceWhileStopped(daemon: string, { handle, client }, call: Call) {
  const ref = handle.split(':').slice(3).join(':');
  return whileStopped(harness.lab.pidOf(daemon), () => other.resolve(backend.fencer).fence(ref, client, call));
}

describe('an erasure-coded data pool', () => {
  it('has the data of a volume and of its restore, and is empty once they are deleted', async () => {
    const origin = await mountOn(harness, node, await create(CODED));
    write(origin, 'before');
    const snapshot = await node.controller.createSnapshot({ name: 'of-coded', volume: origin.handle });
    write(origin, 'after');
    const restored = await create(CODED, { origin: { kind: 'snapshot', handle: snapshot.handle } });
    const copy = await mountOn(harness, other, restored);
    expect([read(origin), read(copy)]).toEqual(['after', 'before']);
    write(copy, 'its own');
    const stems: string[] = [];
    for (const volume of [origin, copy]) {
      await volume.unmount();
      const stem = (await harness.json(`rbd info ${volume.name}`)).block_name_prefix;
      expect(await harness.sh('rados -p erasure ls')).toContain(stem);
      expect(await harness.sh('rados -p rbd ls')).not.toContain(stem);
      stems.push(stem);
      await node.controller.deleteVolume(volume);
    }
    await node.controller.deleteSnapshot(snapshot);
    await eventually(async () => expect(await harness.sh('rados -p erasure ls')).not.toMatch(RegExp(stems.join('|'))));
  });

  it('zeroes all that it acknowledges, and grows under its mount', async () => {
    const volume = await mountOn(harness, node, await create(CODED), { usage: RAW });
    await fill(volume.path);
    expect(await badlyZeroed(volume.path)).toEqual([]);
    await node.controller.expandVolume({ handle: volume.handle, size: { required: 64 * MIB } });
    await node.mounts.expand({ path: volume.path });
    expect(await sizeOf(volume.path)).toBe(64 * MIB);
    await volume.unmount();
  });

  it('frees a huge thin image by what was written', async () => {
    const huge = await create(CODED, { size: { required: 500 * 2 ** 40 } });
    await harness.sh(`rbd bench --io-type write --io-pattern rand --io-size 4K --io-total 40K ${huge.name}`);
    const { id } = await harness.json(`rbd info ${huge.name}`);
    const objects = async () => (await harness.sh('rados -p erasure ls')) + (await harness.sh('rados -p rbd ls'));
    expect(await harness.sh('rados -p erasure ls')).toContain(id);
    await node.controller.deleteVolume(huge);
    await eventually(async () => expect(await objects()).not.toContain(id));
  });
});

describe('a fence', () => {
  it('cuts off a busy writer, and no other', async () => {
    const classes = [QEMU, CODED].map((given) => ({ ...given, fstype: 'xfs' })).concat(FUSE);
    const request = JSON.stringify({ config, dir: scratch(), classes });
    expectSafeFences((await execa('node', [FENCE_TRIAL, request], { timeout: 300_000 })).stdout, 3);
  });

  it.each([0, 1, 2])('waits for OSD %i, and then no object of the image can be written', async (osd) => {
    const volume = await mountOn(harness, node, await create(CODED), { usage: RAW });
    const objects = [0, 1, 2, 3, 4, 5, 6, 7];
    for (const object of objects) await writeDirect(volume.path, object * 1024, Buffer.alloc(4096, 'a'));
    const patience = new AbortController();
    const giveUpSoon = async () => void setTimeout(() => patience.abort(new Error('gave up')), 3000);
    const call = { ...stallingAt(/waiting for the OSDs/, giveUpSoon), signal: patience.signal };
    await expect(fenceWhileStopped(`osd.${osd}`, volume, call)).rejects.toThrow('gave up');
    await revoke(volume);
    for (const object of objects)
      await expect(writeDirect(volume.path, object * 1024, Buffer.alloc(4096, 'z'))).rejects.toThrow();
    const next = await mountOn(harness, other, volume, { usage: RAW });
    for (const object of objects) expect(String(await readDirect(next.path, object * 1024))).toBe('a'.repeat(4096));
    await Promise.all([next.unmount(), volume.unmount()]);
  });
});

describe('a subvolume that is pinned to rank 1', () => {
  const sessionAt = async (rank: number, { client }) =>
    (await harness.json(`ceph tell mds.cephfs:${rank} session ls`)).find(({ inst }) => inst.includes(client));

  async function mountPinned() {
    const made = await create(FUSE);
    const { subvolume } = await subvolumeOf(harness, made.name);
    await harness.sh(`ceph fs subvolume pin cephfs ${subvolume} export 1 csi`);
    const volume = await mountOn(harness, node, made);
    write(volume, 'kept');
    await eventually(async () => {
      const subtrees = await harness.json('ceph tell mds.cephfs:1 get subtrees');
      const owned = subtrees.filter(({ is_auth }) => is_auth).map(({ dir }) => dir.path);
      expect(owned).toContain(`/volumes/csi/${subvolume}`);
    });
    write(volume, 'kept');
    expect(await sessionAt(1, volume)).toBeDefined();
    return volume;
  }

  it('is fenced only once that rank has evicted its client', async () => {
    const volume = await mountPinned();
    const { name } = (await harness.json('ceph fs status cephfs')).mdsmap.find(({ rank }) => rank === 1);
    const patience = new AbortController();
    const giveUpSoon = async () => void setTimeout(() => patience.abort(), 5000);
    const call = { ...stallingAt(/to evict the client/, giveUpSoon), signal: patience.signal };
    await expect(fenceWhileStopped(`mds.${name}`, volume, call)).rejects.toThrow();
    expect(patience.signal.aborted).toBe(true);
    await revoke(volume);
    expect([await sessionAt(0, volume), await sessionAt(1, volume)]).toEqual([undefined, undefined]);
    expect(() => write(volume, 'late')).toThrow();
    const next = await mountOn(harness, other, volume);
    expect(read(next)).toBe('kept');
    write(next, 'moved');
    await Promise.all([next.unmount(), volume.unmount()]);
  });

  it('is dead once that rank has evicted its client, and can be mounted again', async () => {
    const volume = await mountPinned();
    await harness.sh(`ceph tell mds.cephfs:1 session evict id=${(await sessionAt(1, volume)).id}`);
    await eventually(async () => expect(await volume.check()).toMatchObject({ state: 'dead' }), 30_000);
    await volume.unmount();
    const again = await mountOn(harness, node, volume);
    expect(read(again)).toBe('kept');
    await again.unmount();
  });
});

describe("a lost node's twenty fences", () => {
  it('ask each metadata server through one process at a time', async () => {
    const { ref } = await other.resolve(backend.volumes).create(specOf('of-many', FUSE), healthy());
    const executor = other.resolve(Executor);
    const run = executor.run.bind(executor);
    let [running, most] = [0, 0];
    const spy = jest.spyOn(executor, 'run').mockImplementation((...args) => {
      most = Math.max(most, ++running);
      return run(...args).finally(() => running--);
    });
    const clients = Array.from({ length: 20 }, (_, index) => `127.0.0.1:0/${index + 1}`);
    await Promise.all(clients.map((client) => other.resolve(backend.fencer).fence(ref, client, healthy())));
    spy.mockRestore();
    expect(most).toBe(2);
  });

  it('wait for its OSD in a pool of 300 groups, delay no other pool, and end when Ceph marks it down', async () => {
    const { lab } = harness;
    await shell(
      lab,
      `ceph osd crush rm-device-class osd.0; ceph osd crush set-device-class apart osd.0
       ceph osd crush rule create-replicated apart default osd apart
       ceph osd pool create apart 8 8 replicated apart; ceph osd pool create wide 300
       rbd pool init apart; rbd pool init wide`,
    );
    await whenClean(lab, 'wide');
    const admin = await harness.start('admin', { configFile: lab.configFile });
    const [[bystander], images] = [await createImages(admin, 'apart', 1), await createImages(admin, 'wide', 21)];
    const [quitter, ...lost] = await abandon(lab, images);
    const fence = ({ ref, client }, call = healthy()) => admin.resolve(backend.fencer).fence(ref, client, call);
    const [polls, releases] = [jest.spyOn(AsyncStat.prototype, 'poll'), jest.spyOn(AsyncStat.prototype, 'release')];
    const unreleased = () => new Set(polls.mock.contexts).size - releases.mock.calls.length;
    const giveUpOnceWaiting = async () => {
      const patience = new AbortController();
      const giveUpSoon = async () => void setTimeout(() => patience.abort(new Error('gave up')), 1000);
      const call = { ...stallingAt(/waiting for the OSDs/, giveUpSoon), signal: patience.signal };
      await expect(fence(quitter, call)).rejects.toThrow('gave up');
    };

    await whileStopped(lab.pidOf('osd.2'), async () => {
      await giveUpOnceWaiting();
      await eventually(() => expect(unreleased()).toBe(0));

      let ended = 0;
      const fences = Promise.all(lost.map((volume) => fence(volume).finally(() => ended++)));
      await giveUpOnceWaiting();
      expect(await admin.resolve(backend.expansion).expand(bystander.ref, 16 * MIB, healthy())).toBe(16 * MIB);
      // Longer than librados waits for an OSD.
      await sleep(16_000);
      expect(ended).toBe(0);
      expect(unreleased()).toBeLessThanOrEqual(128);

      await shell(lab, 'ceph osd unset nodown; ceph osd down 2');
      await fences;
      expect(unreleased()).toBe(0);
      for (const { path } of lost) expect(await lockersOf(lab, path)).toEqual([]);
    });
    jest.restoreAllMocks();
  });
});

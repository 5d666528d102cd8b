import { describe, expect, it, jest } from '@jest/globals';
import { InUse, NoSpace, PermissionDenied, Timeout } from '../src/index.js';
import { GIB } from './rig/memory-backend.js';
import { MemoryKeys, atEachKill } from './rig/memory-kernel.js';
import { RWO, World, pass, refusal, settled, useVirtualClock } from './rig/world.js';

useVirtualClock();

const HEADER = 16 * 2 ** 20;
const SECRET = { encrypted: 'true' };
const VAULT = { encrypted: 'true', encryptionKMSID: 'vault' };
const secret = (encryptionPassphrase, previousEncryptionPassphrase = '') => ({
  secrets: { encryptionPassphrase, previousEncryptionPassphrase },
});

async function setUp(parameters, request = {}) {
  jest.clearAllTimers();
  const keys = new MemoryKeys();
  const world = new World({ kernel: true, keys });
  const a = await world.start('a');
  const handle = await a.create('data', { parameters, ...request });
  return { world, keys, a, handle, disk: world.storage.disks.get('data') };
}

async function used(parameters) {
  const made = await setUp(parameters);
  await made.a.stage(made.handle, RWO, secret('first-one'));
  await made.a.unstage(made.handle);
  return made;
}

describe('an encrypted volume', () => {
  it('has its full size, also after it has grown', async () => {
    const { a, handle, disk } = await setUp(SECRET, { size: { required: GIB, limit: GIB } });
    expect([disk.size, await a.controller.getVolume({ handle })]).toMatchObject([
      GIB + HEADER,
      { size: GIB, encrypted: true },
    ]);
    await a.stage(handle, RWO, secret('first-one'));
    expect(await a.controller.expandVolume({ handle, size: { required: 2 * GIB } })).toMatchObject({ size: 2 * GIB });
    expect(await a.mounts.expand({ handle, size: 2 * GIB })).toEqual({ size: 2 * GIB });
    expect(await a.controller.createSnapshot({ name: 's', volume: handle })).toMatchObject({ size: 2 * GIB });
  });

  it('has labels that the first release refuses', async () => {
    expect((await setUp(SECRET)).disk.labels.hawser).toBe('2');
  });

  it('refuses a missing or wrong passphrase by name, and writes nothing', async () => {
    const blank = await setUp(SECRET);
    await expect(blank.a.stage(blank.handle)).rejects.toMatchObject(
      refusal('Refused', '"encryptionPassphrase" is missing'),
    );
    expect([blank.disk.fs, blank.disk.labels.formatting]).toEqual([undefined, undefined]);
    const { world, a, handle, disk } = await used(SECRET);
    await expect(a.stage(handle, RWO, secret('another-one'))).rejects.toMatchObject(
      refusal('Refused', '"encryptionPassphrase" does not open'),
    );
    expect([disk.luks.slots, world.holders(), disk.clients.size]).toEqual([['first-one'], [], 0]);
    await a.stage(handle, RWO, secret('first-one\r\n'));
  });

  it('is not formatted again when its header is gone, nor when it shows a signature while blank', async () => {
    const { a, handle, disk } = await used(SECRET);
    disk.fs = undefined;
    await expect(a.stage(handle, RWO, secret('first-one'))).rejects.toMatchObject(refusal('Refused', 'no LUKS header'));
    const blank = await setUp(SECRET);
    blank.disk.fs = 'ext4';
    await expect(blank.a.stage(blank.handle, RWO, secret('first-one'))).rejects.toMatchObject(
      refusal('Refused', 'has ext4'),
    );
    expect([disk.fs, blank.disk.fs]).toEqual([undefined, 'ext4']);
  });

  it('gets one header when two nodes share it raw', async () => {
    const usage = { mode: 'ReadWriteMany', block: true };
    const { world, a, handle } = await setUp({ ...SECRET, shared: 'true' }, { usages: [usage] });
    const b = await world.start('b');
    await settled(Promise.allSettled([a, b].map((node) => node.stage(handle, usage, secret('first-one')))));
    for (const node of [a, b]) await node.stage(handle, usage, secret('first-one'));
    expect([...a.steps, ...b.steps].filter((step) => step === 'firstSlot')).toHaveLength(1);
  });

  it.each([
    [{ encryptionKMSID: 'vault' }, 'encrypts nothing by itself'],
    [{ ...VAULT, encryptionKMSID: 'other' }, 'no such key provider'],
    [{ ...SECRET, kind: 'filesystem' }, '"encrypted" is for block volumes'],
    [{ encrypted: 'maybe' }, 'true or false'],
  ])('is not made of the class %j', async (parameters, text) => {
    await expect(setUp(parameters)).rejects.toMatchObject(refusal('InvalidArgument', text));
  });

  it.each([
    [{}, SECRET],
    [SECRET, {}],
    [SECRET, VAULT],
    [VAULT, SECRET],
  ])('of the class %j is not copied to %j', async (from, parameters) => {
    const { a, handle } = await setUp(from);
    await expect(a.create('copy', { parameters, origin: { kind: 'volume', handle } })).rejects.toMatchObject(
      refusal('InvalidArgument', "origin's class"),
    );
  });

  it('is what its labels say, and a static one what its attributes say', async () => {
    const { world, a, handle } = await setUp({});
    const stage = (name) =>
      a.mounts.stage({ handle: name, path: '/s', usage: RWO, attributes: SECRET }, secret('theirs-1'));
    await expect(stage(handle)).rejects.toMatchObject(refusal('InvalidArgument', 'is not encrypted'));
    const disk = world.storage.plant('theirs');
    await expect(stage('theirs')).rejects.toMatchObject(refusal('Refused', 'no LUKS header'));
    Object.assign(disk, { fs: 'crypto_LUKS', luks: { slots: ['theirs-1'], inside: { fs: 'ext4' } } });
    await stage('theirs');
    expect(a.host.kernel.mappings.size).toBe(1);
  });

  it('can be killed at any point of its first stage', async () => {
    const points = await atEachKill(pass, async () => {
      const { world, a, handle, disk } = await setUp(VAULT);
      const check = async () => {
        const again = await world.start('a');
        await settled(again.stage(handle));
        await again.unstage(handle);
        expect([disk.luks.slots.length, disk.luks.inside.fs, a.host.kernel.mappings.size, world.holders()]).toEqual([
          1,
          'ext4',
          0,
          [],
        ]);
      };
      return { process: a, work: () => a.stage(handle), check };
    });
    expect(points).toBeGreaterThan(30);
  });

  it('is found again after the state file was lost', async () => {
    const { world, a, handle } = await setUp(VAULT);
    await a.use(handle);
    a.kill();
    Object.assign(a.host, { reused: true }).journal.clear();
    const again = await world.start('a');
    await settled(again.leave(handle));
    await pass(10_000);
    expect([a.host.kernel.mappings.size, a.host.mounts.size, world.holders()]).toEqual([0, 0, []]);
  });
});

describe("a provider's keys", () => {
  it("let a copy outlive its origin's key, and go with the last of them", async () => {
    const { world, keys, a, handle } = await used(VAULT);
    const snapshot = await a.controller.createSnapshot({ name: 's', volume: handle });
    await a.controller.rekeyVolume({ handle });
    await a.controller.deleteVolume({ handle });
    const copy = await a.create('copy', { parameters: VAULT, origin: { kind: 'snapshot', handle: snapshot.handle } });
    await a.controller.deleteSnapshot(snapshot);
    await a.stage(copy);
    const [{ passphrases }, ...others] = keys.stored.values();
    expect(others).toEqual([]);
    expect(
      JSON.stringify([world.logged, [...a.host.journal], world.records.values('tasks'), world.holders()]),
    ).not.toContain(passphrases[0]);
    await a.unstage(copy);
    await a.controller.deleteVolume({ handle: copy });
    expect([keys.stored.size, world.records.values('tasks')]).toEqual([0, []]);
  });

  it('stay when a deletion is refused, or a replica is deleted', async () => {
    const { world, keys, a, handle, disk } = await used(VAULT);
    a.faults.delete = () => Promise.reject(new InUse('It is open.'));
    await expect(a.controller.deleteVolume({ handle })).rejects.toThrow('It is open');
    delete a.faults.delete;
    world.storage.plant('replica', { labels: disk.labels });
    await a.controller.deleteVolume({ handle: 'hv1:memory::replica' });
    expect([[...world.storage.disks.keys()], keys.stored.size, world.records.values('tasks')]).toEqual([
      ['data'],
      1,
      [],
    ]);
  });

  it('are not left by a copy that failed, and not made anew for a used volume', async () => {
    const { keys, a, handle } = await used(VAULT);
    a.faults.clone = () => Promise.reject(new NoSpace('It is full.'));
    await expect(a.create('copy', { parameters: VAULT, origin: { kind: 'volume', handle } })).rejects.toThrow('full');
    expect(keys.stored.size).toBe(1);
    keys.stored.clear();
    await a.create('data', { parameters: VAULT });
    await expect(a.stage(handle)).rejects.toMatchObject(refusal('Refused', '"vault" lacks the key'));
  });

  it('are not hit by the late deletion of an earlier copy of the same name', async () => {
    const { keys, a, handle } = await used(VAULT);
    const take = () => a.controller.createSnapshot({ name: 's', volume: handle });
    let late;
    a.faults.deleteKey = async (effect) => void (late = effect);
    await a.controller.deleteSnapshot(await take());
    delete a.faults.deleteKey;
    const origin = { kind: 'snapshot', handle: (await take()).handle };
    late();
    await take();
    expect(keys.stored.size).toBe(2);
    await a.stage(await a.create('copy', { parameters: VAULT, origin }));
  });

  it('stay for a copy that got no answer, and appears after a retry has failed', async () => {
    const { world, a, handle } = await used(VAULT);
    const clone = () => a.create('copy', { parameters: VAULT, origin: { kind: 'volume', handle } });
    let late;
    a.faults.clone = (effect) => Promise.reject(late ? new NoSpace('Full.') : (late = effect) && new Timeout('Late.'));
    await expect(clone()).rejects.toThrow('Late');
    await expect(clone()).rejects.toThrow('Full');
    late();
    await a.controller.deleteVolume({ handle });
    await a.stage(await clone());
    expect(world.records.values('tasks')).toEqual([]);
  });

  it('keep their volume while the provider is away, and name its handle if it goes away later', async () => {
    const { world, keys, a, handle } = await used(VAULT);
    const sealed = () => Promise.reject(new Timeout('It is sealed.'));
    a.faults.readKey = sealed;
    await expect(a.controller.deleteVolume({ handle })).rejects.toThrow('sealed');
    expect(world.storage.disks.size).toBe(1);
    Object.assign(a.faults, { readKey: undefined, deleteKey: sealed });
    await expect(a.controller.deleteVolume({ handle })).rejects.toThrow(`${handle} is deleted, and its key is not`);
    delete a.faults.deleteKey;
    await a.controller.deleteVolume({ handle });
    expect(keys.stored.size).toBe(0);
  });

  it('never let a failure say that nothing was made, once the volume exists', async () => {
    const { a } = await setUp({});
    a.faults.writeKey = () => Promise.reject(new PermissionDenied('No.'));
    await expect(a.create('other', { parameters: VAULT })).rejects.toMatchObject({ nothingCreated: false });
  });

  it.each(['deleteVolume', 'deleteSnapshot'])('go when %s is killed at any point and repeated', async (method) => {
    await atEachKill(pass, async () => {
      const { world, keys, a, handle } = await used(VAULT);
      const snapshot = await a.controller.createSnapshot({ name: 's', volume: handle });
      const request = method === 'deleteVolume' ? { handle } : snapshot;
      const check = async () => {
        await (await world.start('a')).controller[method](request);
        expect([keys.stored.size, world.records.values('tasks')]).toEqual([1, []]);
      };
      return { process: a, work: () => a.controller[method](request), check };
    });
  });

  it("go when a group's deletion is killed at any point and repeated", async () => {
    await atEachKill(pass, async () => {
      const { world, keys, a, handle } = await used(VAULT);
      const group = await a.controller.createGroupSnapshot({ name: 'g', volumes: [handle] });
      const request = { handle: group.handle };
      const check = async () => {
        await (await world.start('a')).controller.deleteGroupSnapshot(request);
        expect([keys.stored.size, world.records.values('tasks')]).toEqual([1, []]);
      };
      return { process: a, work: () => a.controller.deleteGroupSnapshot(request), check };
    });
  });
});

describe('rekeying', () => {
  it.each([
    ['a provider', VAULT],
    ['a Secret', SECRET],
  ])('with %s can be killed at any point', async (_source, parameters) => {
    const caller = secret('second-one', 'first-one');
    const points = await atEachKill(pass, async () => {
      const { world, keys, a, handle, disk } = await used(parameters);
      const [old] = disk.luks.slots;
      const check = async () => {
        const again = await world.start('a');
        await pass(6000);
        await settled(again.stage(handle, RWO, caller));
        await again.controller.rekeyVolume({ handle }, caller);
        expect(disk.luks.slots).toEqual([...keys.stored.values()][0]?.passphrases ?? ['second-one']);
        expect([disk.luks.slots.includes(old), disk.luks.slots.length, disk.luks.inside.formats]).toEqual([
          false,
          1,
          1,
        ]);
      };
      return { process: a, work: () => a.controller.rekeyVolume({ handle }, caller), check };
    });
    expect(points).toBeGreaterThan(30);
  });

  it("runs on the holder's node, and keeps a slot that somebody else added", async () => {
    const { world, a, handle, disk } = await used(SECRET);
    const hq = await world.start('hq', 'controller');
    disk.luks.slots.push('recovery');
    await a.stage(handle, RWO, secret('first-one'));
    const rekey = (caller) => settled(hq.controller.rekeyVolume({ handle }, caller));
    await expect(rekey(secret('second-one'))).rejects.toMatchObject(refusal('Refused', 'previousEncryptionPassphrase'));
    await expect(rekey(secret('second-one', 'wrong-one'))).rejects.toMatchObject(refusal('Refused', 'Neither'));
    await rekey(secret('second-one', 'first-one'));
    expect(disk.luks.slots).toEqual(['recovery', 'second-one']);
  });
});

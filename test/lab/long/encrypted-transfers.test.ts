// Transfers of encrypted volumes, on two local nodes. The host has no dm-crypt, so a mapping here shows the data as it is
// stored, and the test does the cipher. Headers and keys are cryptsetup's.
import { createCipheriv, createDecipheriv } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import local from '@hawser/backend-local';
import { startEngine, wrap } from '@hawser/sdk/engine';
import { afterAll, afterEach, beforeAll, describe, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { LUKS_HEADER_BYTES, Luks } from '../../../packages/sdk/src/host/luks.js';
import { MemoryKeys } from '../../../packages/sdk/src/testing/memory-keys.js';
import { startEtcd } from '../etcd.js';
import { LAB_START_MS, eventually, install, scratch } from '../labs.js';
import { etcdPath, log } from '../shared-stores.js';
import { MIB, exported } from '../transfers.js';

const SECRET = { encrypted: 'true' };
const PROVIDER = { ...SECRET, encryptionKMSID: 'memory' };
const RAW = { mode: 'ReadWriteOnce', block: true };
const keys = new MemoryKeys();
const engines = [];
let etcd, path, hq, a, b;
let count = 0;

const on = (node) => [{ 'hawser.dev/node': node }];
const volume = (handle) => ({ kind: 'volume', handle });
const given = (encryptionPassphrase) => ({ secrets: { encryptionPassphrase } });
const allKeys = () => [...keys.byId.values()].flatMap(({ passphrases }) => passphrases);

/** For each mapping's name: its device, and the volume key that the passphrase gave. */
const mappings = new Map();

async function volumeKey(file, passphrase) {
  const args = ['-q', 'luksDump', '--dump-volume-key', '--key-file=-', file];
  const { stdout, exitCode } = await execa('cryptsetup', args, { input: passphrase, reject: false });
  return exitCode === 0 ? Buffer.from(stdout.split('MK dump:')[1].replace(/\s/g, ''), 'hex') : undefined;
}

const withoutDmCrypt = wrap(Luks, () => ({
  async open(device, name, { text }) {
    const key = await volumeKey(device, text);
    if (!key) return undefined;
    const { stdout } = await execa('losetup', ['--find', '--show', `--offset=${LUKS_HEADER_BYTES}`, device]);
    return mappings.set(name, { device: stdout, key }).get(name).device;
  },
  find: async (name) => mappings.get(name)?.device,
  async close(name) {
    if (mappings.has(name)) await execa('losetup', ['--detach', mappings.get(name).device]);
    mappings.delete(name);
  },
}));

const firstSector = (make, key, bytes) => make('aes-256-xts', key, Buffer.alloc(16)).update(bytes);

async function opened({ mounts }, handle, caller, work) {
  const at = join(scratch(), 'device');
  await mounts.mount({ handle, path: at, usage: RAW }, caller);
  try {
    return await work(at, [...mappings.values()][0].key);
  } finally {
    await mounts.unmount({ path: at });
  }
}

const write = (engine, handle, caller, text) =>
  opened(engine, handle, caller, (at, key) =>
    execa('dd', [`of=${at}`, 'conv=fsync'], { input: firstSector(createCipheriv, key, Buffer.from(text.padEnd(512))) }),
  );

const decrypt = (key, bytes) => String(firstSector(createDecipheriv, key, bytes.subarray(0, 512))).trim();
const read = (engine, handle, caller) => opened(engine, handle, caller, (at, key) => decrypt(key, readFileSync(at)));

/** With tar and cryptsetup alone. Returns the text for each passphrase that opens it. */
async function openArchive(archive, passphrases) {
  const file = join(scratch(), 'disk.img');
  await execa('tar', ['-x', '-C', join(file, '..')], { input: archive });
  const found = await Promise.all(passphrases.map((one) => volumeKey(file, one)));
  return found.map((key) => key && decrypt(key, readFileSync(file).subarray(LUKS_HEADER_BYTES)));
}

async function start(node, role) {
  const [store, dataDir, keyProviders] = [await path.open(local.name), scratch(), async () => keys];
  const options = { backend: local, node, role, store, dataDir, log, keyProviders, transferAddress: '127.0.0.1' };
  engines.push(await startEngine({ ...options, replacements: [withoutDmCrypt] }));
  return engines.at(-1);
}

beforeAll(async () => {
  await install('host');
  etcd = await startEtcd();
  path = await etcdPath(etcd);
  [hq, a, b] = [await start('hq', 'controller'), await start('a', 'node'), await start('b', 'node')];
  await eventually(async () => expect(await hq.nodes.list()).toHaveLength(2));
}, LAB_START_MS);

afterAll(async () => {
  for (const engine of engines) await engine.stop().then(() => engine.store.close());
  await path.link.close();
  await etcd.stop();
});

afterEach(async () => {
  for (const one of await hq.controller.listSnapshots()) await hq.controller.deleteSnapshot(one);
  for (const one of await hq.controller.listVolumes()) await hq.controller.deleteVolume(one);
  const left = [...keys.byId.keys()];
  keys.byId.clear();
  expect(left).toEqual([]);
});

const create = async (parameters, more = {}) => {
  const request = { name: `v${count++}`, size: { required: 4 * MIB }, usages: [RAW], parameters, requisite: on('a') };
  return (await hq.controller.createVolume({ ...request, ...more })).handle;
};

const importing = (archive, parameters, caller) =>
  hq.controller.importVolume({ name: `v${count++}`, parameters, requisite: on('b') }, Readable.from([archive]), caller);

describe.each([
  ["a Secret's passphrase", SECRET, given('open sesame\n')],
  ["a provider's key", PROVIDER, {}],
])('a volume with %s', (_kind, parameters, caller) => {
  const PASSPHRASE = given('open sesame');

  async function written() {
    const handle = await create(parameters);
    await write(a, handle, caller, 'plain to see');
    return handle;
  }

  it('leaves encrypted, and comes back into either class once it and its key are gone', async () => {
    const handle = await written();
    const own = allKeys();
    if (parameters === PROVIDER) await expect(exported(hq, volume(handle))).rejects.toThrow('encryptionPassphrase');
    else await expect(exported(hq, volume(handle), given('wrong'))).rejects.toThrow('is another');
    const archive = await exported(hq, volume(handle), parameters === PROVIDER ? PASSPHRASE : {});
    expect(['plain to see', 'open sesame', ...own].filter((text) => archive.includes(text))).toEqual([]);
    expect(await openArchive(archive, ['open sesame', ...own])).toEqual(['plain to see', ...own.map(() => undefined)]);
    expect([await read(a, handle, caller), allKeys()]).toEqual(['plain to see', own]);
    await hq.controller.deleteVolume({ handle });

    await expect(importing(archive, PROVIDER, {})).rejects.toThrow('encryptionPassphrase');
    for (const wanted of [SECRET, PROVIDER])
      await expect(importing(archive, wanted, given('wrong'))).rejects.toThrow('does not open');
    await expect(importing(archive, { encrypted: 'false' }, PASSPHRASE)).rejects.toThrow('says otherwise');
    expect([await hq.controller.listVolumes(), allKeys()]).toEqual([[], []]);

    const bySecret = await importing(archive, {}, {});
    expect([bySecret.size, await read(b, bySecret.handle, PASSPHRASE)]).toEqual([4 * MIB, 'plain to see']);
    const byProvider = await importing(archive, PROVIDER, PASSPHRASE);
    expect(await read(b, byProvider.handle, {})).toBe('plain to see');
    expect(await volumeKey(byProvider.attributes.path, 'open sesame')).toBeUndefined();
  });

  it('is copied to another node, and moved there, with no secret', async () => {
    const handle = await written();
    const copy = await create(parameters, { origin: volume(handle), requisite: on('b') });
    await hq.controller.moveVolume({ handle, node: 'b' });
    await eventually(
      async () => expect(await hq.controller.getMove({ handle })).toMatchObject({ phase: 'done' }),
      15_000,
      50,
    );
    expect(await read(b, handle, caller)).toBe('plain to see');
    await hq.controller.deleteVolume({ handle });
    expect(await read(b, copy, caller)).toBe('plain to see');
  });

  it('goes back to a snapshot from before a rekey, and is rekeyed again', async () => {
    const handle = await written();
    const snapshot = await hq.controller.createSnapshot({ name: `s${count++}`, volume: handle });
    const rekeying = { secrets: { encryptionPassphrase: 'new', previousEncryptionPassphrase: 'open sesame' } };
    await hq.controller.rekeyVolume({ handle }, rekeying);
    await write(a, handle, given('new'), 'later');
    await hq.controller.rollBackVolume({ handle, snapshot: snapshot.handle });
    await hq.controller.deleteSnapshot(snapshot);
    expect(await read(a, handle, caller)).toBe('plain to see');
    await hq.controller.rekeyVolume({ handle }, rekeying);
    expect(await read(a, handle, given('new'))).toBe('plain to see');
    expect(allKeys()).toHaveLength(parameters === PROVIDER ? 1 : 0);
  });

  it('that was never used gets its header at the first mount of its import', async () => {
    const archive = await exported(hq, volume(await create(parameters)), PASSPHRASE);
    const { handle } = await importing(archive, parameters, {});
    await write(b, handle, caller, 'first');
    expect(await read(b, handle, caller)).toBe('first');
  });
});

it("keeps the archive's only slot if its passphrase is the provider's own key", async () => {
  const handle = await create(PROVIDER);
  await write(a, handle, {}, 'plain to see');
  const [own] = allKeys();
  expect(await openArchive(await exported(hq, volume(handle), given(own)), [own])).toEqual(['plain to see']);
});

import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { type AddressInfo, createServer } from 'node:net';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import backend from '@hawser/backend-ceph';
import { createLogger } from '@hawser/sdk';
import { diagnoseBackend } from '@hawser/sdk/engine';
import { expect, it } from '@jest/globals';
import { execa } from 'execa';
import { C, type FunctionName, PROTOTYPES, bind } from '../../../../packages/backend-ceph/src/native/bindings.js';
import { addUser } from '../../ceph-users.js';
import { eventually, scratch } from '../../labs.js';
import { type Harness, RAW, RWO } from './harness.js';

export function badInputTests(harness: () => Harness) {
  it("binds librados and librbd as Ceph's headers declare them", async () => {
    const source = [
      ...['stddef.h', 'sys/xattr.h', 'rados/librados.h', 'rbd/librbd.h'].map((header) => `#include <${header}>`),
      ...Object.entries(PROTOTYPES).map(
        ([name, [result, parameters]]) =>
          `_Static_assert(__builtin_types_compatible_p(typeof(${name}), ${result} (${parameters})), "${name}");`,
      ),
      ...Object.entries(C).map(([expression, value]) => `_Static_assert(${expression} == ${value}, "${expression}");`),
    ];
    const { stderr } = await execa('gcc', ['-fsyntax-only', '-xc', '-'], { input: source.join('\n'), reject: false });
    expect(stderr).toBe('');
    for (const name of Object.keys(PROTOTYPES)) expect(() => bind(name as FunctionName)).not.toThrow();
  });

  it('names a wrong key, a missing pool, data pool or filesystem, and leaves no image', async () => {
    const before = await harness().sh('rbd ls');
    const secrets = { userID: 'controller', userKey: harness().users.node.secrets.userKey };
    await expect(harness().create({ pool: 'rbd' }, {}, undefined, { secrets })).rejects.toThrow(
      /refused the key of client/,
    );
    await expect(harness().create({ pool: 'nope' })).rejects.toThrow('has no pool "nope"');
    await expect(harness().create({ pool: 'rbd', dataPool: 'nope' })).rejects.toThrow('no pool "nope"');
    await expect(harness().create({ pool: 'cephfs.cephfs.data' })).rejects.toMatchObject({ code: 'PermissionDenied' });
    await expect(harness().create({ fsName: 'nope' })).rejects.toThrow('has no filesystem "nope"');
    await expect(harness().create({ fsName: 'cephfs', pool: 'rbd' })).rejects.toThrow('not a data pool');
    await expect(harness().create({ pool: 'rbd', volumeNamePrefix: 'x'.repeat(90) })).rejects.toThrow('does not fit');
    expect(before.split('\n')).toEqual(expect.arrayContaining((await harness().sh('rbd ls')).split('\n')));
  });

  it('names a key of a type that librados lacks, in a Secret, in a keyring and in the set-up', async () => {
    const { create, start, dir, users } = harness();
    // No Ceph has this type. long/ceph-keys.test.ts tries a real key that is too new.
    const userKey = Buffer.from(`6300${'00'.repeat(8)}2000${'ab'.repeat(32)}`, 'hex').toString('base64');
    const named = /type 99, which the installed librados cannot use/;
    await expect(create({ pool: 'rbd' }, {}, undefined, { secrets: { userID: 'a', userKey } })).rejects.toThrow(named);

    const [keyFile, configFile] = [join(dir, 'new.keyring'), join(dir, 'new.conf')];
    writeFileSync(keyFile, `[client.admin]\nkey = ${userKey}\n`);
    writeFileSync(configFile, `${await readFile(users.node.config.configFile, 'utf8')}keyring = ${keyFile}\n`);
    const found = await start('keyring', { configFile }, { role: 'controller' });
    await expect(create({ pool: 'rbd' }, {}, found.controller)).rejects.toThrow(named);

    const given = await start('key-file', { configFile, keyFile }, { role: 'node' });
    expect(await given.setupFailures(AbortSignal.timeout(30_000))).toMatchObject([
      { detail: expect.stringMatching(named), remedy: expect.stringContaining('--key-type aes') },
    ]);
  });

  it('refuses to create in a full pool, and still deletes from it', async () => {
    const { controller } = await harness().start('filler', { configFile: harness().lab.configFile });
    await controller!.createPool({ name: 'small' });
    const { handle } = await harness().create({ pool: 'small' }, {}, controller);
    await harness().sh('ceph osd pool set-quota small max_objects 1');
    await eventually(async () => expect((await controller!.getVolume({ handle })).problem).toContain('full'), 30_000);
    expect((await controller!.capacity({ parameters: { pool: 'small' } })).available).toBe(0);
    await expect(harness().create({ pool: 'small' }, {}, controller)).rejects.toMatchObject({
      code: 'NoSpace',
      message: expect.stringContaining('Pool small is full: it has reached its quota'),
    });
    await expect(harness().create({ pool: 'rbd', dataPool: 'small' }, {}, controller)).rejects.toThrow(
      'Pool small is full',
    );
    await controller!.deleteVolume({ handle });
    await eventually(
      async () => expect(await harness().sh('rados -p small ls')).not.toMatch(/rbd_(id|header)/),
      30_000,
    );
    expect(await harness().sh('rbd ls small')).toBe('');
  });

  it('refuses an erasure-coded pool, and leaves nothing in it', async () => {
    const { sh, start, create, lab } = harness();
    const { controller } = await start('coder', { configFile: lab.configFile }, { role: 'controller' });
    await sh('ceph osd pool create coded 1 1 erasure');
    try {
      // With too few OSDs this pool serves nothing, so any request to it would hang.
      await expect(create({ pool: 'coded' }, {}, controller)).rejects.toMatchObject({
        code: 'InvalidArgument',
        message: expect.stringContaining('coded is erasure-coded'),
      });
      await expect(create({ pool: 'rbd', dataPool: 'coded' }, {}, controller)).rejects.toThrow('allow_ec_overwrites');
      await controller!.listSnapshots();
    } finally {
      await sh('ceph osd pool rm coded coded --yes-i-really-really-mean-it');
    }
  });

  it('mounts from a pool that was renamed', async () => {
    const { sh, start, create, lab, path } = harness();
    const { controller, mounts } = await start('renamer', { configFile: lab.configFile });
    await controller!.createPool({ name: 'before', parameters: { placementGroups: '1' } });
    const [{ handle }, at] = [await create({ pool: 'before' }, {}, controller), path()];
    await sh('ceph osd pool rename before after');
    await mounts!.mount({ handle, path: at, usage: RAW });
    await mounts!.unmount({ path: at });
    await controller!.deleteVolume({ handle });
  });

  it('gives up on silent monitors at the deadline, and serves another cluster meanwhile', async () => {
    const silent = createServer((socket) => socket.on('error', () => undefined).resume()).listen(0, '127.0.0.1');
    await once(silent, 'listening');
    const clustersFile = join(scratch(), 'clusters.json');
    writeFileSync(
      clustersFile,
      JSON.stringify([{ clusterID: 'down', monitors: [`v2:127.0.0.1:${(silent.address() as AddressInfo).port}`] }]),
    );
    const engine = await harness().start(
      'patient',
      { ...harness().users.controller.config, clustersFile },
      { role: 'controller' },
    );
    const create = (timeoutMs: number) =>
      harness().create({ pool: 'rbd', clusterID: 'down' }, {}, engine.controller, { timeoutMs });
    let settled = false;
    const patient = Promise.allSettled(Array.from({ length: 8 }, () => create(30_000))).finally(() => (settled = true));
    await expect(create(300)).rejects.toThrow('connecting to the monitors');
    await engine.controller!.deleteVolume(await harness().create({ pool: 'rbd' }, {}, engine.controller));
    await readFile(clustersFile);
    expect(settled).toBe(false);
    expect((await patient)[0]).toMatchObject({
      reason: { code: 'Unavailable', message: expect.stringContaining('do not answer') },
    });
    await engine.stop();
    silent.close();
  });

  it('tells a user who may not fence at start-up, in a class and in the doctor', async () => {
    const { config } = await addUser(
      harness().lab,
      'weak',
      { mon: 'allow r', osd: 'profile rbd pool=rbd' },
      harness().dir,
    );
    const { controller } = await harness().start('weak', config);
    await eventually(() => expect(harness().logged.join()).toContain('client.weak may not fence'), 30_000);
    await expect(harness().create({ pool: 'rbd', failover: 'auto' }, {}, controller)).rejects.toThrow('may not fence');
    const findings = await diagnoseBackend(
      { backend, config, dataDir: scratch(), log: createLogger('silent') },
      AbortSignal.timeout(30_000),
    );
    expect(findings).toContainEqual(expect.objectContaining({ check: 'Ceph cluster default', status: 'ok' }));
    expect(findings).toContainEqual(
      expect.objectContaining({ status: 'warning', remedy: expect.stringContaining('osd blocklist') }),
    );
  });

  it('has the doctor warn of metadata servers that would keep a dead client, and name a remedy that works', async () => {
    const { sh, users } = harness();
    const options = { backend, config: users.node.config, dataDir: scratch(), log: createLogger('silent') };
    const finding = async () =>
      (await diagnoseBackend(options, AbortSignal.timeout(30_000))).find(({ check }) =>
        check.startsWith('Dead CephFS'),
      );
    await sh('ceph config set mds defer_client_eviction_on_laggy_osds true');
    const { status, remedy } = await finding();
    expect(status).toBe('warning');
    await sh(remedy.split('`')[1]);
    expect(await finding()).toMatchObject({ status: 'ok', detail: expect.stringContaining('is off') });
  });

  it('puts no key in a log, on a command line or in its data folder', async () => {
    const volumes = [await harness().create(), await harness().create({ fsName: 'cephfs' })].map(({ handle }) => ({
      handle,
      path: harness().path(),
    }));
    for (const volume of volumes) await harness().one.mount({ ...volume, usage: RWO });
    const { stdout: processes } = await execa('ps', ['-eww', '-o', 'args']);
    const { stdout: files } = await execa('find', [
      join(harness().dir, 'one'),
      '-xdev',
      '-type',
      'f',
      '-size',
      '-1000k',
      '-exec',
      'cat',
      '{}',
      '+',
    ]);
    for (const volume of volumes) await harness().one.unmount(volume);
    expect(processes).toContain('ceph-fuse');
    for (const { secrets } of Object.values(harness().users)) {
      expect([processes, files, ...harness().logged].filter((text) => text.includes(secrets.userKey))).toEqual([]);
    }
  });
}

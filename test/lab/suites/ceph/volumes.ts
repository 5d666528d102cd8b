import { readFileSync, readdirSync, writeFileSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import { Helpers } from '@hawser/sdk';
import { expect, it } from '@jest/globals';
import { execa } from 'execa';
import { placementGroupOf } from '../../../../packages/backend-ceph/src/fencing/placement.js';
import { eventually, scratch } from '../../labs.js';
import { FENCE_TRIAL, type Harness, MIB, RAW, RWO, expectSafeFences } from './harness.js';
import { whileStopped } from './manager.js';

const secretNames = (prefix: string) =>
  Object.fromEntries(
    ['provisioner', 'controller-expand', 'node-stage'].flatMap((use) => [
      [`csi.storage.k8s.io/${use}-secret-name`, `rook-csi-${prefix}`],
      [`csi.storage.k8s.io/${use}-secret-namespace`, 'rook-ceph'],
    ]),
  );

export function volumeTests(harness: () => Harness) {
  async function using<T>(handle: string, work: (path: string) => T, request = {}, node = harness().one) {
    const path = harness().path();
    await node.mount({ handle, path, usage: RWO, ...request });
    try {
      return await work(path);
    } finally {
      await node.unmount({ path });
    }
  }
  const write = (text: string) => (path: string) => writeFileSync(join(path, 'file'), text);
  const read = (path: string) => readFileSync(join(path, 'file'), 'utf8');
  const imagesLeft = (pattern: RegExp, pool = 'rbd') =>
    eventually(async () => expect(await harness().sh(`rbd ls ${pool}`)).not.toMatch(pattern), 60_000);

  it.each([
    [
      'RBD',
      {
        pool: 'rbd',
        imageFormat: '2',
        imageFeatures: 'layering',
        'csi.storage.k8s.io/fstype': 'ext4',
        ...secretNames('rbd'),
      },
    ],
    ['CephFS', { fsName: 'cephfs', pool: 'cephfs.cephfs.data', ...secretNames('cephfs') }],
  ])("takes Rook's stock %s class, with each role's least rights", async (_kind, parameters) => {
    const { handle } = await harness().create({ clusterID: 'rook-ceph', ...parameters });
    await using(handle, write('kept'));
    expect(await using(handle, read, {}, harness().two)).toBe('kept');
    await harness().controller.deleteVolume({ handle });
  });

  it('has a file that was closed, and never synced, in the snapshot of a mounted image', async () => {
    const { create, controller } = harness();
    const { handle, name } = await create();
    const snapshot = await using(handle, (path) => {
      write('kept')(path);
      return controller.createSnapshot({ name: `of-${name}`, volume: handle });
    });
    const copy = await create({ pool: 'rbd' }, { origin: { kind: 'snapshot', handle: snapshot.handle } });
    expect(await using(copy.handle, read, {}, harness().two)).toBe('kept');
    await controller.deleteVolume(copy);
    await controller.deleteSnapshot(snapshot);
    await controller.deleteVolume({ handle });
  });

  it('mounts nothing plain that is said to be encrypted', async () => {
    const { create, controller, one, path, sh } = harness();
    const encrypted = { encrypted: 'true' };
    await expect(create({ fsName: 'cephfs', ...encrypted })).rejects.toThrow(/"encrypted"/);
    const plain = await create();
    await sh('rbd create --size 32M rbd/never-encrypted');
    const caller = { secrets: { encryptionPassphrase: 'and no Ceph key' } };
    const mount = (attributes: object, handle?: string) =>
      one.mount({ handle, path: path(), usage: RWO, attributes: { ...attributes, ...encrypted } }, caller);
    await expect(mount({}, plain.handle)).rejects.toThrow(/is not encrypted/);
    await expect(mount({ fsName: 'cephfs', rootPath: '/' }, 'static')).rejects.toThrow(/is not encrypted/);
    await expect(mount({ pool: 'rbd', image: 'never-encrypted' })).rejects.toThrow(/should be encrypted/);
    expect(await sh('rbd diff rbd/never-encrypted')).toBe('');
    await Promise.all([controller.deleteVolume(plain), sh('rbd rm rbd/never-encrypted')]);
  });

  it("follows a pool's defaults for new images", async () => {
    const { create, json, sh, controller } = harness();
    await sh('rbd config pool set rbd rbd_default_order 20');
    const tuned = await create().finally(() => sh('rbd config pool remove rbd rbd_default_order'));
    expect(await json(`rbd info ${tuned.name}`)).toMatchObject({ order: 20 });
    await controller.deleteVolume(tuned);
  });

  it('makes one image of a name that two controllers are asked for at once', async () => {
    const { create, start, users, controller } = harness();
    const rival = (await start('rival', users.controller.config, { role: 'controller' })).controller;
    for (let round = 0; round < 20; round++) {
      const name = `twice-${round}`;
      const [first, second] = await Promise.all([controller, rival].map((by) => create(undefined, { name }, by)));
      expect(second).toEqual(first);
      await controller.deleteVolume(first);
    }
    await imagesLeft(/twice-|hawser-draft/);
  });

  it('lets ceph-fuse write back for as long as the cluster takes', async () => {
    const { create, one, two, controller } = harness();
    const [{ handle }, path] = [await create({ fsName: 'cephfs' }), harness().path()];
    await one.mount({ handle, path, usage: RWO });
    const file = await open(join(path, 'file'), 'w');
    await file.write('synced');
    await file.sync();
    await whileStopped(harness(), 'osd', async () => {
      await file.write(', and cached');
      await file.close();
      await eventually(async () => expect((await one.stats({ handle, path })).problem).toContain('An OSD has left'));
      await expect(one.unmount({ path })).rejects.toThrow(/is still writing back/);
    });
    expect(await eventually(() => using(handle, read, {}, two))).toBe('synced, and cached');
    await controller.deleteVolume({ handle });
  });

  it('fences a writer, and no other', async () => {
    const classes = [{ pool: 'rbd', fstype: 'xfs', imageFeatures: 'exclusive-lock,object-map' }, { fsName: 'cephfs' }];
    const request = JSON.stringify({ config: harness().users.both.config, dir: scratch(), classes });
    expectSafeFences((await execa('node', [FENCE_TRIAL, request], { timeout: 180_000 })).stdout, 2);
  });

  it('hands a volume on beside its fenced holder, breaks the lock, and lifts the fence after the detach', async () => {
    const { handle, name } = await harness().create({ pool: 'rbd', imageFeatures: 'exclusive-lock' });
    const blocklist = () => harness().sh('ceph osd blocklist ls');
    let client = '';
    await using(handle, async (path) => {
      await execa('dd', ['conv=fsync', `of=${path}/file`], { input: 'acknowledged' });
      const [{ key, holders }] = await harness().leader.holds.list({ handle });
      client = holders[0].client!;
      expect(await harness().sh(`rbd lock ls ${name}`)).toContain(client);
      await harness().leader.holds.revoke({ key, token: holders[0].token, reason: 'a test' });
      expect(await harness().sh(`rbd lock ls ${name}`)).toBe('');
      expect(await using(handle, read, {}, harness().two)).toBe('acknowledged');
      const year = Number((await blocklist()).split(`${client} `)[1].slice(0, 4));
      expect(year).toBeGreaterThan(new Date().getFullYear() + 30);
    });
    expect(await blocklist()).not.toContain(client);
    await harness().controller.deleteVolume({ handle });
  });

  it('knows the placement group of an object as Ceph does', async () => {
    for (const [namespace, object] of [
      ['', 'hawser.fence.7'],
      ['a-namespace', 'twelve.bytes'],
    ]) {
      const { raw_pgid: raw } = await harness().json(`ceph osd map rbd ${object} ${namespace}`.trim());
      expect(placementGroupOf(namespace, object, 2 ** 30)).toBe(parseInt(raw.split('.')[1], 16) % 2 ** 30);
    }
  });

  it('shares a raw volume between nodes that attach at once', async () => {
    const usage = { mode: 'ReadWriteMany', block: true } as const;
    const { handle } = await harness().create({ pool: 'rbd' }, { usages: [usage] });
    const places = [harness().one, harness().two].map((node) => ({ node, path: harness().path() }));
    await Promise.all(places.map(({ node, path }) => node.mount({ handle, path, usage })));
    const [{ holders }] = await harness().leader.holds.list({ handle });
    expect(new Set(holders.map(({ client }) => client)).size).toBe(2);
    for (const text of ['first', 'again']) {
      await execa('dd', [`of=${places[0].path}`, 'bs=4096', 'conv=sync,fsync', 'oflag=direct'], { input: text });
      expect(
        (await execa('dd', [`if=${places[1].path}`, 'bs=4096', 'count=1', 'iflag=direct'])).stdout.slice(0, 5),
      ).toBe(text);
    }
    for (const { node, path } of places) await node.unmount({ path });
    await harness().controller.deleteVolume({ handle });
  });

  it('flattens a long chain of clones, and frees it when it is deleted', async () => {
    const parameters = { pool: 'rbd', volumeNamePrefix: 'chain-' };
    const chain = [await harness().create(parameters)];
    await using(chain[0].handle, write('root'));
    while (chain.length < 10)
      chain.push(await harness().create(parameters, { origin: { kind: 'volume', handle: chain.at(-1)!.handle } }));
    expect(await harness().json(`rbd info chain-${chain[8].name}`)).toHaveProperty('parent');
    expect(await harness().json(`rbd info chain-${chain[9].name}`)).not.toHaveProperty('parent');
    for (const { handle } of chain.slice(0, 9)) await harness().controller.deleteVolume({ handle });
    await imagesLeft(/hawser-/);
    expect(await using(chain[9].handle, read)).toBe('root');
    await harness().controller.deleteVolume({ handle: chain[9].handle });
  });

  it('finishes or removes what a killed create left, and takes no foreign image for its own', async () => {
    await harness().sh('rbd create --size 8 hawser-draft.redone');
    const redone = await harness().create({ pool: 'rbd' }, { name: 'redone' });
    expect(redone.size).toBe(32 * MIB);
    await harness().sh('rbd cp --no-progress redone copied');
    await expect(harness().create({ pool: 'rbd' }, { name: 'copied' })).rejects.toThrow('not made by Hawser');
    await harness().controller.deleteVolume({ handle: redone.handle.replace('redone', 'copied') });
    await harness().controller.deleteVolume({ handle: redone.handle });
    await imagesLeft(/hawser-|redone/);
    expect(await harness().sh('rbd ls')).toContain('copied');
  });

  it('mounts static images and paths, never formats one, and holds an alias as the volume itself', async () => {
    await harness().sh('rbd create --size 32 --image-feature layering foreign');
    await expect(
      using('foreign', read, { attributes: { staticVolume: 'true', pool: 'rbd', clusterID: 'rook-ceph' } }),
    ).rejects.toThrow(/filesystem/);
    const [image, folder] = [await harness().create(), await harness().create({ fsName: 'cephfs' })];
    const subvolume = (await harness().json('ceph fs subvolume ls cephfs csi')).find(({ name }) =>
      name.startsWith(`${folder.name}-`),
    ).name;
    const rootPath = await harness().sh(`ceph fs subvolume getpath cephfs ${subvolume} csi`);
    for (const [{ handle }, attributes] of [
      [image, { pool: 'rbd', image: image.name, clusterNamespace: 'rook-ceph', storageClass: 'rook-block' }],
      [folder, { staticVolume: 'true', fsName: 'cephfs', rootPath }],
    ] as const) {
      await using(handle, async (path) => {
        write('same')(path);
        await expect(using('', read, { attributes }, harness().two)).rejects.toThrow('held by node one');
      });
      expect(await using('', read, { attributes }, harness().two)).toBe('same');
      await harness().controller.deleteVolume({ handle });
    }
  });

  it('mounts CephFS for automatic failover by FUSE alone, whatever the class said', async () => {
    const { handle } = await harness().create({ fsName: 'cephfs' });
    const asking = (attributes: object) =>
      using(handle, write('kept'), { attributes: { failover: 'auto', ...attributes } });
    await expect(asking({})).rejects.toThrow('Set "mounter: fuse"');
    await expect(asking({ mounter: 'fuse', tryOtherMounters: 'true' })).rejects.toThrow('Set "mounter: fuse"');
    await asking({ mounter: 'fuse' });
    expect(await using(handle, read, {}, harness().two)).toBe('kept');
    await harness().controller.deleteVolume({ handle });
  });

  it('refuses an image that a client unknown to the ledger has open', async () => {
    const { handle, name } = await harness().create();
    const stranger = harness().lab.run(['rbd', 'watch', name]);
    const address = await eventually(
      async () => (await harness().json(`rbd status ${name}`)).watchers[0].address,
      30_000,
    );
    await expect(using(handle, read)).rejects.toThrow(address);
    await expect(harness().controller.deleteVolume({ handle })).rejects.toThrow(address);
    stranger.stdin!.end('\n');
    await stranger;
    await harness().controller.deleteVolume({ handle });
  });

  it('keeps I/O going over a restart, and detaches beside a stuck daemon and from a dead one', async () => {
    const { config } = harness().users.node;
    const [stuck, dead] = [await harness().create(), await harness().create()];
    const [stuckPath, deadPath] = [harness().path(), harness().path()];
    const before = await harness().start('three', config, { role: 'node' });
    const daemons = async () =>
      Promise.all(
        readdirSync(before.machine.dataDir).map((attachmentDir) => before.resolve(Helpers).find(attachmentDir)),
      );
    await before.mounts!.mount({ handle: stuck.handle, path: stuckPath, usage: RAW });
    const [stuckPid] = await daemons();
    await before.stop();
    await execa('dd', [`of=${stuckPath}`, 'conv=fsync'], { input: 'while Hawser is down' });

    const { mounts } = await harness().start('three', config, { role: 'node' });
    process.kill(stuckPid!, 'SIGSTOP');
    try {
      await new Promise((resolve) => setTimeout(resolve, 1200)); // FUSE remembers a file's size for a second.
      await mounts!.mount({ handle: dead.handle, path: deadPath, usage: RWO }, { timeoutMs: 60_000 });
      process.kill(
        (await daemons()).find((pid) => pid !== stuckPid)!,
        'SIGKILL',
      );
      await mounts!.unmount({ path: deadPath }, { timeoutMs: 60_000 });
      const held = await open(stuckPath);
      await expect(mounts!.unmount({ path: stuckPath })).rejects.toMatchObject({ code: 'InUse' });
      await held.close();
      await mounts!.unmount({ path: stuckPath }, { timeoutMs: 60_000 });
      expect(readdirSync(before.machine.dataDir)).toEqual([]);
    } finally {
      for (const pid of await daemons()) if (pid) process.kill(pid, 'SIGCONT');
    }
  });

  it('makes a pool, and uses namespaces, data pools, journals, listed clusters and a peer’s handles', async () => {
    const [clustersFile, clusterMappingFile] = ['clusters.json', 'mapping.json'].map((name) =>
      join(harness().dir, name),
    );
    const admin = await harness().start('admin', {
      clustersFile,
      clusterMappingFile,
      keyFile: join(harness().lab.dir, 'keyring'),
    });
    const controller = admin.controller!;
    await expect(harness().create({ pool: 'rbd', clusterID: 'east' }, {}, controller)).rejects.toThrow(
      /No Ceph cluster|not configured/,
    );
    const monitors = ['127.0.0.1:3300'];
    writeFileSync(clustersFile, JSON.stringify([{ clusterID: 'east', monitors, rbd: { radosNamespace: 'tenant' } }]));
    await controller.createPool({ name: 'made', parameters: { placementGroups: '4' } });
    await controller.createPool({ name: 'made' });
    const parameters = {
      clusterID: 'east',
      pool: 'made',
      dataPool: 'rbd',
      objectSize: '1Mi',
      imageFeatures: 'exclusive-lock,journaling',
    };
    await expect(harness().create(parameters, {}, controller)).rejects.toThrow('rbd namespace create made/tenant');
    await harness().sh('rbd namespace create made/tenant');
    const { handle, name } = await harness().create(parameters, {}, controller);
    expect(await harness().json(`rbd info made/tenant/${name}`)).toMatchObject({
      data_pool: 'rbd',
      order: 20,
      features: expect.arrayContaining(['journaling']),
    });
    expect((await controller.listVolumes()).map((volume) => volume.handle)).toContain(handle);
    await using(handle, write('mirrored'), {}, admin.mounts!);

    const [, pool] = handle.split('/');
    const peers = handle.replace(`east/${pool}/`, 'west/77/');
    await expect(controller.getVolume({ handle: peers })).rejects.toMatchObject({ code: 'Unavailable' });
    writeFileSync(
      clusterMappingFile,
      JSON.stringify([{ clusterIDMapping: { west: 'east' }, RBDPoolIDMapping: [{ 77: pool }] }]),
    );
    expect(await using(peers, read, {}, admin.mounts!)).toBe('mirrored');
    await controller.deleteVolume({ handle: peers });
    await imagesLeft(/./, 'made/tenant');
  });
}

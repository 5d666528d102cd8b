// What a takeover must refuse, and what it must finish after a crash.
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import backend from '@hawser/backend-ceph';
import { expect, it } from '@jest/globals';
import { eventually } from '../labs.js';
import { diesAt, healthy } from '../suites/ceph/calls.js';
import { MIB } from '../suites/ceph/harness.js';
import { fillVolume, withSubvolume, writeImage } from './contents.js';
import { type Made, entryOf, imageOf, storageName, uuidOf } from './layouts.js';
import { type Drivers, copyOf, snapshotOf } from './scenario.js';
import { clustersOf } from './users.js';

const [RBD, CEPHFS] = [{ pool: 'rbd' }, { fsName: 'cephfs' }];

export function guardTests(drivers: () => Drivers) {
  const sh = (line: string) => drivers().harness.sh(line);
  const setKey = (made: Made, key: string, value: string, object = entryOf(made).object) =>
    sh(`rados ${entryOf(made).place} setomapval ${object} ${key} ${value}`);
  const removeKey = (made: Made, key: string, object = entryOf(made).object) =>
    sh(`rados ${entryOf(made).place} rmomapkey ${object} ${key}`);

  async function expectRefused(made: Made, reason: string) {
    const { hawser } = drivers();
    const refusal = { code: 'Refused', message: expect.stringContaining(reason) };
    await expect(hawser.controller.inspectForeign(made, hawser.as(made))).rejects.toMatchObject(refusal);
    await expect(hawser.delete(made)).rejects.toMatchObject(refusal);
  }

  async function cleanUp(...all: Made[]) {
    const { hawser } = drivers();
    for (const made of all) await hawser.delete(made);
    await hawser.expectEmptyPool('rbd');
    await hawser.expectEmptyFilesystem();
  }

  it('refuses by name what it does not know of an image', async () => {
    const volume = await drivers().old.createVolume(RBD);
    const image = imageOf(volume);
    for (const [key, value, reason] of [
      ['csi.future', 'x', '"csi.future"'],
      ['csi.groupid', 'x', 'group'],
      ['csi.volume.encryptionType', 'file', '"file"'],
    ]) {
      await setKey(volume, key, value);
      await expectRefused(volume, reason);
      await removeKey(volume, key);
    }
    for (const [key, reason] of [
      ['dek', '"metadata"'],
      ['encrypted', 'names no key store'],
    ]) {
      await sh(`rbd image-meta set ${image} rbd.csi.ceph.com/${key} x`);
      await expectRefused(volume, reason);
      await sh(`rbd image-meta remove ${image} rbd.csi.ceph.com/${key}`);
    }
    await setKey(volume, 'csi.imagename', 'somebody-elses');
    await expectRefused(volume, 'would not have written');
    await setKey(volume, 'csi.imagename', storageName(volume));
    await setKey(volume, 'csi.imageid', 'abc');
    await expectRefused(volume, 'has the id');
    await removeKey(volume, 'csi.imageid');

    await sh('rbd mirror pool enable rbd image');
    for (const verb of ['enable', 'demote'])
      await sh(`rbd mirror image ${verb} ${image}${verb === 'enable' ? ' snapshot' : ''}`);
    await expectRefused(volume, 'not primary');
    for (const verb of ['promote', 'disable']) await sh(`rbd mirror image ${verb} ${image}`);
    await sh('rbd mirror pool disable rbd');

    await expectRefused({ ...volume, handle: `mig_mons-abc_image-${randomUUID()}_726264` }, 'migration handle');
    expect(await sh(`rbd image-meta list ${image}`)).not.toContain('hawser');
    await cleanUp(volume);
  });

  it('refuses an image whose journal entry is lost, and a snapshot of the oldest kind', async () => {
    const volume = await drivers().old.createVolume(RBD);
    const snapshot = {
      ...volume,
      kind: 'snapshot',
      handle: volume.handle.replace(uuidOf(volume), randomUUID()),
    } as const;
    await sh(`rbd snap create ${imageOf(volume)}@${storageName(snapshot)}`);
    await setKey(snapshot, 'csi.source', storageName(volume));
    await expectRefused(snapshot, 'before release 3');
    await sh(`rbd snap purge ${imageOf(volume)}`);
    await sh(`rados ${entryOf(volume).place} rm ${entryOf(volume).object}`);
    await expectRefused(volume, 'lacks it');
    await setKey(volume, 'csi.volname', volume.name);
    await cleanUp(volume, snapshot);
  });

  it("refuses a mirrored peer's handle, and does not call a volume gone whose cluster it does not know", async () => {
    const { old, hawser, site } = drivers();
    const volume = await old.createVolume(RBD);
    const pool = parseInt(volume.handle.slice(-53, -37), 16);
    const peers = { ...volume, handle: `0001-0004-west-0000000000000063-${uuidOf(volume)}` };
    await expect(hawser.delete(peers)).rejects.toMatchObject({ code: 'Unavailable' });
    const mappings = ['west', site.clusterID].map((from) => ({
      clusterIDMapping: { [from]: site.clusterID },
      RBDPoolIDMapping: [{ 99: pool }],
    }));
    writeFileSync(hawser.files.clusterMappingFile, JSON.stringify(mappings));
    await expectRefused(peers, 'cluster mapping');
    await expectRefused(
      { ...volume, handle: volume.handle.slice(0, -53) + peers.handle.slice(-53) },
      'cluster mapping',
    );
    writeFileSync(hawser.files.clusterMappingFile, '[]');
    await cleanUp(volume);
  });

  it('refuses by name what it does not know of a subvolume', async () => {
    const { old, hawser, harness, site } = drivers();
    const volume = await old.createVolume(CEPHFS);
    const snapshot = await old.createSnapshot(volume);
    const [references, group] = [`rt-backingsnapshot-${snapshot.handle}`, randomUUID()];
    await setKey(snapshot, snapshot.handle, 'x', references);
    await setKey(snapshot, 'csi.volume.group.g', group, 'csi.groups.default');
    for (const [made, key, value, reason, object] of [
      [volume, 'csi.volume.backingsnapshotid', snapshot.handle, 'shallow volume'],
      [volume, 'csi.volume.encryptKMS', 'vault', 'files are encrypted'],
      [snapshot, 'shallow', 'x', 'shallow volume', references],
      [snapshot, volume.handle, snapshot.handle, 'group snapshot', `csi.volume.group.${group}`],
    ] as const) {
      await setKey(made, key, value, object);
      await expectRefused(made, reason);
      await removeKey(made, key, object);
    }
    await removeKey(snapshot, 'csi.volume.group.g', 'csi.groups.default');
    await sh(`rados ${entryOf(snapshot).place} rm csi.volume.group.${group}`);

    writeFileSync(
      hawser.files.clustersFile,
      clustersOf(harness.lab, [{ ...site, cephFS: { subvolumeGroup: 'wrong' } }]),
    );
    for (const made of [volume, snapshot]) await expectRefused(made, 'in the group "csi"');
    writeFileSync(hawser.files.clustersFile, clustersOf(harness.lab, [site]));

    const kernel = { ...volume, attributes: { ...volume.attributes, mounter: 'kernel' }, failover: 'auto' } as const;
    await expect(hawser.controller.adoptForeign(kernel, hawser.as(volume))).rejects.toThrow('mounter: fuse');
    await cleanUp(volume, snapshot);
  });

  it('formats only an image that was made empty and never written to', async () => {
    const { old, hawser, harness } = drivers();
    // For the small ones the OSDs are asked about each object, and for the large ones the pool is listed.
    const fresh = [await old.createVolume(RBD), await old.createVolume(RBD, { size: 4096 * MIB })];
    fresh.push(await old.createVolume({ pool: 'zone' }, { inPool: 'rbd' }));
    const written = [await old.createVolume(RBD), await old.createVolume(RBD, { size: 4096 * MIB })];
    for (const volume of written) await writeImage(harness.lab, imageOf(volume), Buffer.from('data'), 30 * MIB);
    await sh(`rbd create --size 1M --object-size 4K --thick-provision --no-progress rbd/filler`);
    await eventually(async () =>
      expect(
        (await harness.json('ceph df')).pools.find(({ name }: { name: string }) => name === 'rbd').stats.objects,
      ).toBeGreaterThan(256),
    );
    const clone = await old.createVolume(RBD, { from: fresh[0] });
    const flattened = await old.createVolume(RBD, { from: fresh[0] });
    await sh(`rbd flatten --no-progress ${imageOf(flattened)}`);
    const untied = await old.createVolume(RBD);
    await removeKey(untied, 'csi.imageid');
    const others = [...written, clone, flattened, untied];
    for (const volume of others) await expect(hawser.mount(volume)).rejects.toThrow('nothing proves');
    for (const volume of fresh) await (await hawser.mount(volume)).unmount();
    await sh('rbd rm --no-progress rbd/filler');
    await cleanUp(...fresh, ...others);
  });

  it('neither mounts, grows nor deletes an image that another client has open', async () => {
    const { old, hawser, harness } = drivers();
    const volume = await old.createVolume(RBD);
    const grow = () =>
      hawser.controller.expandVolume({ handle: volume.handle, size: { required: 64 * MIB } }, hawser.as(volume));
    const watch = harness.lab.run(['rbd', 'watch', imageOf(volume)]);
    try {
      await once(watch.stdout!, 'data');
      for (const attempt of [() => hawser.mount(volume), grow, () => hawser.delete(volume)])
        await expect(attempt()).rejects.toMatchObject({ code: 'InUse' });
    } finally {
      watch.stdin!.end('\n');
      await watch;
    }
    await grow();
    await cleanUp(volume);
  });

  it('neither deletes a subvolume that another client has mounted, nor mounts it unless it is shared', async () => {
    const { old, hawser, harness } = drivers();
    const volume = await old.createVolume(CEPHFS);
    // Only a user with the controller's rights may list the sessions.
    const config = { clustersFile: hawser.files.clustersFile, secretDir: harness.users.controller.config.secretDir };
    const node = await harness.start('able', config, {
      role: 'node',
      store: hawser.leader.store,
      takeOver: [volume.driver],
    });
    await withSubvolume(harness.lab, volume, async () => {
      await expect(hawser.mount(volume, node)).rejects.toMatchObject({ code: 'InUse' });
      await expect(hawser.delete(volume)).rejects.toMatchObject({ code: 'InUse' });
      await (await hawser.mount(volume, node, { mode: 'ReadWriteMany' })).unmount();
    });
    await (await hawser.mount(volume, node)).unmount();
    await cleanUp(volume);
  });

  it("mounts ceph-csi's static volumes", async () => {
    const { old, hawser, harness, site } = drivers();
    const [image, subvolume] = [await old.createVolume(RBD), await old.createVolume(CEPHFS)];
    const shared = { clusterID: site.clusterID, staticVolume: 'true' };
    for (const [volume, handle, attributes] of [
      [image, storageName(image), { ...RBD, imageFeatures: 'layering' }],
      [subvolume, 'by-hand', { ...CEPHFS, rootPath: subvolume.attributes.subvolumePath }],
    ] as const) {
      await fillVolume(harness.lab, volume, { file: 'static' });
      const item = { ...volume, handle, attributes: { ...shared, ...attributes } };
      await hawser.delete(item);
      expect(await hawser.read(item, 'file')).toBe('static');
    }
    await cleanUp(image, subvolume);
  });

  it('leaves a directory entry that names another UUID, and finishes a deletion that ceph-csi began', async () => {
    const { old, hawser } = drivers();
    const first = await old.createVolume(RBD);
    const second = await old.createVolume(RBD, { name: first.name });
    await sh(`rbd trash mv ${imageOf(first)}`);
    await hawser.delete(first);
    expect(await sh('rados -p rbd listomapkeys csi.volumes.default')).toBe(`csi.volume.${second.name}`);
    await cleanUp(second);
  });

  it("says how to restore Hawser's snapshot of an image that ceph-csi has deleted", async () => {
    const { old, hawser } = drivers();
    const volume = await old.createVolume(RBD);
    const snapshot = await snapshotOf(drivers(), volume);
    await old.delete(volume);
    await expect(copyOf(drivers(), snapshot, RBD)).rejects.toThrow('rbd trash restore');
    await hawser.delete(snapshot);
    await cleanUp();
  });

  it.each([
    ['clone', RBD],
    ['snapshot', RBD],
    ['volume', CEPHFS],
    ['snapshot', CEPHFS],
  ])('finishes deleting a %s with %j, wherever that was killed', async (what, parameters) => {
    const { old, hawser } = drivers();
    const { leader } = hawser;
    const [volumes, snapshots, takeover] = [
      leader.resolve(backend.volumes),
      leader.resolve(backend.snapshots!),
      leader.resolve(backend.takeover!),
    ];
    const origin = await old.createVolume(parameters);
    const make = () =>
      what === 'snapshot'
        ? old.createSnapshot(origin)
        : old.createVolume(parameters, { from: what === 'clone' ? origin : undefined });
    for (let [point, died] = [1, true]; died; point += 1) {
      const made = await make();
      await hawser.controller.adoptForeign(made, hawser.as(made));
      const { ref } = (await takeover.findForeign(made, healthy()))!;
      // Only a kill before a change leaves something new to finish.
      let changes = 0;
      died = await diesAt(point, async (mortal) => {
        const step: typeof mortal.step = (description, work) =>
          /^(writing|removing|running `ceph fs subvolume (snapshot )?rm)/.test(description) || changes >= point
            ? ((changes += 1), mortal.step(description, work))
            : work();
        const call = { ...mortal, step };
        await (made.kind === 'volume' ? volumes.delete(ref, call) : snapshots.deleteSnapshot(ref, call));
        await takeover.forgetForeign(made, call);
      });
      await hawser.delete(made);
    }
    await cleanUp(origin);
  });
}

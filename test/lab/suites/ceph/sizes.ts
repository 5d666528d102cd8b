import backend from '@hawser/backend-ceph';
import { createLogger } from '@hawser/sdk';
import { diagnoseBackend } from '@hawser/sdk/engine';
import { expect, it } from '@jest/globals';
import { eventually, scratch } from '../../labs.js';
import { healthy, specOf, stallingAt } from './calls.js';
import { type Harness, MIB } from './harness.js';
import { subvolumeOf } from './manager.js';

export function sizeTests(harness: () => Harness) {
  const reportOf = async (name: string) =>
    (await harness().leader.resolve(backend.inventory).describe(healthy())).pools.find((pool) => pool.name === name)!;

  it('lets no stalled controller shrink an image', async () => {
    const { leader, start, users, json } = harness();
    const slow = await start('slow', users.controller.config, { role: 'controller' });
    const volumes = leader.resolve(backend.volumes);
    const { ref } = await volumes.create(specOf('outgrown', { pool: 'rbd' }), healthy());
    // It has read the old size, and holds the lock.
    const late = stallingAt(/^growing/, async () => {
      expect(await leader.resolve(backend.expansion!).expand(ref, 64 * MIB, healthy())).toBe(64 * MIB);
    });
    const expansion = slow.resolve(backend.expansion!);
    await expect(expansion.expand(ref, 32 * MIB, late)).rejects.toThrow('EBLOCKLISTED');
    expect(await expansion.expand(ref, 32 * MIB, healthy())).toBe(64 * MIB);
    expect(await json('rbd info outgrown')).toMatchObject({ size: 64 * MIB });
    await volumes.delete(ref, healthy());
  });

  it.each([
    ['RBD', { pool: 'rbd' }],
    ['CephFS', { fsName: 'cephfs' }],
  ])('ends at the largest of many %s expansions at once', async (kind, parameters) => {
    const { leader, json } = harness();
    const [volumes, expansion] = [leader.resolve(backend.volumes), leader.resolve(backend.expansion!)];
    const { ref } = await volumes.create(specOf('contested', parameters), healthy());
    await Promise.all([64, 16, 48, 32, 24].map((size) => expansion.expand(ref, size * MIB, healthy())));
    const size =
      kind === 'RBD'
        ? (await json('rbd info contested')).size
        : (await subvolumeOf(harness(), 'contested')).bytes_quota;
    expect([size, (await volumes.get(ref, healthy()))!.size]).toEqual([64 * MIB, 64 * MIB]);
    await volumes.delete(ref, healthy());
  });

  it('keeps the quota of a subvolume that a stalled controller creates again', async () => {
    const { leader } = harness();
    const [volumes, spec] = [leader.resolve(backend.volumes), specOf('recreated', { fsName: 'cephfs' }, MIB)];
    const late = stallingAt(/subvolume create/, async () => {
      const { ref } = await volumes.create(spec, healthy());
      expect(await subvolumeOf(harness(), 'recreated')).toMatchObject({ bytes_quota: 4 * MIB });
      await leader.resolve(backend.expansion!).expand(ref, 64 * MIB, healthy());
    });
    await expect(volumes.create(spec, late)).rejects.toThrow('Another Hawser');
    expect(await subvolumeOf(harness(), 'recreated')).toMatchObject({ bytes_quota: 64 * MIB });
    await volumes.delete((await volumes.create(spec, healthy())).ref, healthy());
  });

  it('frees a huge thin image by what was written, and shows it until then', async () => {
    const { create, controller, sh, json, users } = harness();
    const size = 500 * 2 ** 40;
    const [huge, neighbour] = [await create({ pool: 'rbd' }, { size: { required: size } }), await create()];
    const stems: string[] = [];
    for (const { name } of [huge, neighbour]) {
      await sh(`rbd bench --io-type write --io-pattern rand --io-size 4K --io-total 40K ${name}`);
      stems.push((await json(`rbd info ${name}`)).block_name_prefix);
    }
    const objects = async (stem: string) =>
      (await sh('rados -p rbd ls')).split('\n').filter((name) => name.startsWith(`${stem}.`));
    const kept = await objects(stems[1]);
    expect(await objects(stems[0])).not.toEqual([]);
    const snapshot = await controller.createSnapshot({ name: 'of-huge', volume: huge.handle });
    await controller.deleteVolume(huge);
    await eventually(async () => expect((await reportOf('rbd')).freeing?.bytes).toBeGreaterThanOrEqual(size));
    const options = { backend, config: users.controller.config, dataDir: scratch(), log: createLogger('silent') };
    expect(await diagnoseBackend(options, AbortSignal.timeout(60_000))).toContainEqual(
      expect.objectContaining({ status: 'warning', detail: expect.stringMatching(/500.*in pool rbd/) }),
    );

    await controller.deleteSnapshot(snapshot);
    await eventually(async () => expect((await reportOf('rbd')).freeing?.bytes ?? 0).toBeLessThan(size));
    await eventually(async () => expect(await sh('rados -p rbd ls')).not.toContain(stems[0].split('.')[1]));
    expect((await objects(stems[1])).sort()).toEqual(kept.sort());
    await controller.deleteVolume(neighbour);
  });

  it('removes no data of an image that was restored, and then put in the trash', async () => {
    const { leader, sh, json } = harness();
    const [volumes, snapshots] = [leader.resolve(backend.volumes), leader.resolve(backend.snapshots!)];
    const { ref } = await volumes.create(specOf('regretted', { pool: 'rbd' }, 2 ** 34), healthy());
    const { id } = await json('rbd info regretted');
    const snapshot = await snapshots.createSnapshot(ref, specOf('of-regretted', {}), healthy());
    await volumes.delete(ref, healthy());
    await sh(`rbd rename hawser-deleted.${id} rescued`);
    await sh('rbd trash mv rescued');
    await snapshots.deleteSnapshot(snapshot.ref, healthy());
    // The reaper takes its queue in the order of the ids, so it has passed the first image once a later one is gone.
    const later = await volumes.create(specOf('later', { pool: 'rbd' }), healthy());
    await volumes.delete(later.ref, healthy());
    await eventually(async () => expect(await sh('rados -p rbd ls')).not.toContain(later.id.split('/')[2]));
    await sh(`rbd trash restore ${id}`);
    expect(await json('rbd info rescued')).toMatchObject({ size: 2 ** 34 });
    await sh('rbd rm rescued');
  });

  it('deletes no mirror that is not primary', async () => {
    const { create, controller, sh } = harness();
    const volume = await create({ pool: 'rbd' });
    await sh('rbd mirror pool enable rbd image');
    await sh(`rbd mirror image enable ${volume.name} snapshot`);
    await sh(`rbd mirror image demote ${volume.name}`);
    await expect(controller.deleteVolume(volume)).rejects.toThrow('not primary');
    await expect(controller.createSnapshot({ name: 'of-mirror', volume: volume.handle })).rejects.toThrow('ead-only');
    expect(await sh('rados -p rbd listomapkeys hawser.snapshots')).not.toContain('snap-');
    await sh(`rbd mirror image promote ${volume.name}`);
    await sh(`rbd mirror image disable ${volume.name}`);
    await sh('rbd mirror pool disable rbd');
    await controller.deleteVolume(volume);
    expect(await sh('rbd ls')).not.toContain(volume.name);
  });

  it('keeps no snapshot that was taken of an image after it was deleted', async () => {
    const { leader, sh } = harness();
    const [volumes, snapshots] = [leader.resolve(backend.volumes), leader.resolve(backend.snapshots!)];
    const { ref, id } = await volumes.create(specOf('going', { pool: 'rbd' }), healthy());
    // This one keeps the deleted image from being removed.
    const early = await snapshots.createSnapshot(ref, specOf('early', {}), healthy());
    const late = stallingAt(/^opening/, () => volumes.delete(ref, healthy()));
    await expect(snapshots.createSnapshot(ref, specOf('late', {}), late)).rejects.toMatchObject({ code: 'NotFound' });
    await snapshots.deleteSnapshot(early.ref, healthy());
    await eventually(async () => expect(await sh('rados -p rbd ls')).not.toContain(id.split('/')[2]));
  });

  it('says which pools share their space', async () => {
    const [images, files] = [await reportOf('rbd'), await reportOf('cephfs')];
    expect(images.sharesSpace).toMatch(/\/default$/);
    expect(files.sharesSpace).toBe(images.sharesSpace);
  });
}

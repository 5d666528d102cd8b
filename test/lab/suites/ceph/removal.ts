import { setTimeout as sleep } from 'node:timers/promises';
import backend from '@hawser/backend-ceph';
import { type Call, JobRunner } from '@hawser/sdk';
import { waitUntil } from '@hawser/sdk/util';
import { expect, it, jest } from '@jest/globals';
import { ConnectionCache } from '../../../../packages/backend-ceph/src/cluster/connection-cache.js';
import { ClusterRegistry } from '../../../../packages/backend-ceph/src/cluster/registry.js';
import { encode } from '../../../../packages/backend-ceph/src/native/encoding.js';
import { removeImage, withImage } from '../../../../packages/backend-ceph/src/native/librbd.js';
import { type Pool, change } from '../../../../packages/backend-ceph/src/native/pool.js';
import { link, unlink, unlist } from '../../../../packages/backend-ceph/src/rbd/directory.js';
import { watchersOf } from '../../../../packages/backend-ceph/src/rbd/images.js';
import { Reaper } from '../../../../packages/backend-ceph/src/rbd/reaper.js';
import { deletedName, isRemovable, withRemovalLock } from '../../../../packages/backend-ceph/src/rbd/removal.js';
import { eventually } from '../../labs.js';
import { healthy, specOf, stallingAt } from './calls.js';
import { type Harness, MIB } from './harness.js';

export function removalTests(harness: () => Harness) {
  const rbdPool = () => {
    const { leader } = harness();
    return leader
      .resolve(ConnectionCache)
      .poolNamed(leader.resolve(ClusterRegistry).forClass(undefined), 'rbd', healthy());
  };
  const make = async (name: string) => {
    const volumes = harness().leader.resolve(backend.volumes);
    const { ref, id: fullId } = await volumes.create(specOf(name, { pool: 'rbd' }), healthy());
    const id = fullId.split('/')[2];
    const deleted = { pool: await rbdPool(), id, name: deletedName(id) };
    return { ref, deleted, remove: () => volumes.delete(ref, healthy()) };
  };
  const snapshots = () => harness().leader.resolve(backend.snapshots!);
  const traces = async () =>
    (
      await Promise.all(
        [
          'rados -p rbd ls',
          'rbd ls',
          'rados -p rbd listomapkeys rbd_trash',
          'rados -p rbd listomapkeys hawser.deleted',
        ].map(harness().sh),
      )
    ).join('\n');
  const vanishes = (id: string) => eventually(async () => expect(await traces()).not.toContain(id), 30_000);
  /** The reaper itself may have the lock for a moment. */
  const holdLock = (pool: Pool, work: () => Promise<unknown>, seconds?: number) =>
    waitUntil(
      async () => (await withRemovalLock(pool, healthy(), () => work().then(() => true), seconds)) === true,
      Infinity,
      healthy().signal,
    );

  it('leaves an image alone while another controller has the removal lock, however long that takes', async () => {
    const { deleted, remove } = await make('queued');
    const outlast = async () => {
      await remove();
      await sleep(7000);
      expect(await withRemovalLock(deleted.pool, healthy(), async () => 'mine')).toBeUndefined();
      expect(await harness().sh('rbd ls')).toContain(deleted.name);
    };
    await holdLock(deleted.pool, outlast, 6);
    await vanishes(deleted.id);
  });

  it.each([
    ['moving it to the trash', 1],
    ['removing it', 2],
    ['restoring it', 3],
  ])('removes an image that a dead client left while %s', async (_doing, state) => {
    const { deleted, remove } = await make('abandoned');
    const { pool, id, name } = deleted;
    // The entry that rbd_remove writes: its source is "removing", and its two times are zero.
    const fields = [3, name, 0n, 0n, state];
    const entry = [2, 1, encode(...fields).length, 0, 0, 0, ...fields];
    await holdLock(pool, async () => {
      await remove();
      await pool.write('rbd_trash', [change.create, change.method(['trash_add', id, ...entry])], healthy());
      await unlink(pool, id, name, healthy());
      await unlist(pool, id, name, healthy());
      expect(await harness().sh('rados -p rbd listomapkeys rbd_trash')).toContain(id);
    });
    await vanishes(id);
  });

  it('removes an image whose snapshot a time-out has left in the trash', async () => {
    const { deleted, remove } = await make('half-trashed');
    await harness().sh('rbd snap create half-trashed@doomed');
    const [{ id }] = await harness().json('rbd snap ls half-trashed');
    await deleted.pool.write(
      `rbd_header.${deleted.id}`,
      [change.method(['snapshot_trash_add', BigInt(id)])],
      healthy(),
    );
    expect(await harness().json('rbd snap ls --all half-trashed')).toMatchObject([{ namespace: { type: 'trash' } }]);
    await remove();
    await vanishes(deleted.id);
  });

  it('removes such a snapshot from a live image when its deletion is repeated', async () => {
    const { ref, deleted, remove } = await make('live-trashed');
    const snapshot = await snapshots().createSnapshot(ref, specOf('of-live-trashed', {}), healthy());
    const [{ id }] = await harness().json('rbd snap ls live-trashed');
    const openImages = await withImage(deleted, 'read', healthy(), async (open) => Object.getPrototypeOf(open));
    const timingOut = jest.spyOn(openImages, 'removeSnapshot').mockImplementationOnce(async () => {
      const trashing = change.method(['snapshot_trash_add', BigInt(id)]);
      await deleted.pool.write(`rbd_header.${deleted.id}`, [trashing], healthy());
      throw new Error('The monitors do not answer.');
    });
    await expect(snapshots().deleteSnapshot(snapshot.ref, healthy())).rejects.toThrow('do not answer');
    timingOut.mockRestore();
    await snapshots().deleteSnapshot(snapshot.ref, healthy());
    expect(await harness().json('rbd snap ls --all live-trashed')).toEqual([]);
    await remove();
  });

  it('tries again soon at an image that a client had open', async () => {
    const { ref, deleted, remove } = await make('looked-at');
    const snapshot = await snapshots().createSnapshot(ref, specOf('of-looked-at', {}), healthy());
    await remove();
    await withImage(deleted, 'change', healthy(), async () => {
      await snapshots().deleteSnapshot(snapshot.ref, healthy());
      await sleep(1000);
      expect(await harness().sh('rbd ls')).toContain(deleted.name);
    });
    await vanishes(deleted.id);
  });

  it('frees an image as a job, and leaves a cancelled one until the next round', async () => {
    const { leader, logged, sh } = harness();
    const { deleted, remove } = await make('cancelled');
    const runner = leader.resolve(JobRunner);
    const run = runner.run.bind(runner);
    const spy = jest.spyOn(runner, 'run').mockImplementation((spec, call, work) =>
      run(spec, call, async (jobCall) => {
        const job = (await leader.jobs.list()).find(({ subject }) => subject === 'rbd/cancelled');
        if (job?.kind === 'free') await leader.jobs.cancel(job.id);
        return work(jobCall);
      }),
    );
    try {
      await remove();
      await eventually(() => expect(logged.join()).toContain('Freeing a deleted image was cancelled'));
    } finally {
      spy.mockRestore();
    }
    const other = await make('not-cancelled');
    await other.remove();
    await vanishes(other.deleted.id);
    expect(await sh('rbd ls')).toContain(deleted.name);
    leader.resolve(Reaper).resume();
    await vanishes(deleted.id);
  });

  it('reports the progress of a removal in bytes', async () => {
    await harness().sh('rbd create --size 64 measured');
    const progress = jest.fn();
    await removeImage(await rbdPool(), 'measured', 64 * MIB, { ...healthy(), progress });
    expect(progress).toHaveBeenCalledWith(32 * MIB, 64 * MIB);
  });

  it('only reads an image that a snapshot still needs', async () => {
    const { ref, deleted, remove } = await make('needed');
    const snapshot = await snapshots().createSnapshot(ref, specOf('of-needed', {}), healthy());
    await remove();
    const [steps, watchers] = [[], []];
    const step: Call['step'] = async (doing, inner) => {
      steps.push(doing);
      if (doing.startsWith('listing')) watchers.push(await watchersOf(deleted, healthy()));
      return inner();
    };
    expect(await isRemovable(deleted, true, { ...healthy(), step })).toBe(false);
    expect(steps.filter((doing) => !/^(reading|opening|listing)/.test(doing))).toEqual([]);
    expect(watchers).toEqual([[]]);
    await snapshots().deleteSnapshot(snapshot.ref, healthy());
    await vanishes(deleted.id);
  });

  it('removes an image although its draft is discarded in the middle of the delete', async () => {
    const { leader } = harness();
    const { ref, deleted } = await make('redrafted');
    const late = stallingAt(/^writing rbd\/rbd_id/, async () => {
      await leader.resolve(Reaper).discardDraft({ ...deleted, name: 'hawser-draft.redrafted+00000000' }, healthy());
      await sleep(1000);
    });
    await leader.resolve(backend.volumes).delete(ref, late);
    await vanishes(deleted.id);
  });

  it('clears a name that librbd put back after its image had gone, and no image', async () => {
    const { leader, sh, json } = harness();
    const [pool, id] = [await rbdPool(), 'dead1d'];
    await sh('rbd create --size 8 bystander');
    const bystander = deletedName((await json('rbd info bystander')).id);
    await sh(`rbd rename bystander ${bystander}`);
    await link(pool, id, deletedName(id), healthy());
    await pool.write('rbd_directory', [change.method(['dir_add_image', deletedName(id), id])], healthy());
    leader.resolve(Reaper).sweep(pool, true);
    await vanishes(id);
    expect(await sh('rbd ls')).toContain(bystander);
    await sh(`rbd rm ${bystander}`);
  });
}

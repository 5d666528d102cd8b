import { writeFileSync } from 'node:fs';
import backend from '@hawser/backend-ceph';
import { expect, it } from '@jest/globals';
import { ConnectionCache } from '../../../../packages/backend-ceph/src/cluster/connection-cache.js';
import { ClusterRegistry } from '../../../../packages/backend-ceph/src/cluster/registry.js';
import { GarbageCollector } from '../../../../packages/backend-ceph/src/garbage-collector.js';
import { type Method, change } from '../../../../packages/backend-ceph/src/native/pool.js';
import { eventually } from '../../labs.js';
import { dyingAfter, healthy, specOf, stallingAt } from './calls.js';
import { type Harness, MIB, RAW } from './harness.js';

const KINDS = [
  ['RBD', { pool: 'rbd' }],
  ['CephFS', { fsName: 'cephfs' }],
] as const;

export function garbageCollectionTests(harness: () => Harness) {
  const parts = () => ({
    volumes: harness().leader.resolve(backend.volumes),
    cloning: harness().leader.resolve(backend.cloning!),
    snapshots: harness().leader.resolve(backend.snapshots!),
    cluster: harness().leader.resolve(ClusterRegistry).forClass(undefined),
  });

  it.each(KINDS)('removes a %s copy that is never retried, and its deleted source', async (kind, parameters) => {
    const { volumes, cloning, cluster } = parts();
    const source = await volumes.create(specOf('forsaken-source', parameters), healthy());
    const id = source.id.split('/')[2];
    const left = async () =>
      (await harness().sh(kind === 'RBD' ? 'rbd ls' : 'ceph fs subvolume ls cephfs csi'))
        .split('\n')
        .filter((line) => line.includes('forsaken') || line.includes(`.${id}`));
    const copying = cloning.clone(
      source.ref,
      specOf('forsaken-copy', parameters),
      dyingAfter(/^cloning|snapshot clone/),
    );
    await expect(copying).rejects.toThrow('killed');
    await volumes.delete(source.ref, healthy());
    const collector = harness().leader.resolve(GarbageCollector);
    await collector.collect(cluster, healthy());
    expect(await left()).toHaveLength(2);
    await eventually(async () => {
      await collector.collect(cluster, healthy(), 0);
      expect(await left()).toEqual([]);
    });
  });

  it('removes the snapshot of an RBD clone that is never retried, and leaves its source', async () => {
    const { volumes, cloning, cluster } = parts();
    const source = await volumes.create(specOf('kept-source', { pool: 'rbd' }), healthy());
    const copying = cloning.clone(source.ref, specOf('dropped-copy', { pool: 'rbd' }), dyingAfter(/^cloning/));
    await expect(copying).rejects.toThrow('killed');
    expect(await harness().sh('rbd snap ls --all kept-source')).toContain('hawser-clone.dropped-copy');
    await eventually(async () => {
      await harness().leader.resolve(GarbageCollector).collect(cluster, healthy(), 0);
      expect(await harness().sh('rbd snap ls --all kept-source')).toBe('');
      expect(await harness().sh('rbd ls')).not.toContain('dropped-copy');
    });
    await volumes.delete(source.ref, healthy());
  });

  it('keeps a mirrored draft, which may be a replica that missed its rename', async () => {
    const { sh, leader } = harness();
    const draft = 'hawser-draft.replica+0a1b2c3d';
    await sh(`rbd create ${draft} --size 8M`);
    await sh('rbd mirror pool enable rbd image');
    await sh(`rbd mirror image enable ${draft} snapshot`);
    const collect = () => leader.resolve(GarbageCollector).collect(parts().cluster, healthy(), 0);
    await collect().then(collect);
    expect(await sh('rbd ls')).toContain(draft);
    await sh(`rbd rm ${draft}`);
    await sh('rbd mirror pool disable rbd');
  });

  it.each(KINDS)('says NotFound of a %s copy whose source goes meanwhile', async (_kind, parameters) => {
    const { volumes, cloning, snapshots } = parts();
    const source = await volumes.create(specOf('fleeting', parameters), healthy());
    const snapshot = await snapshots.createSnapshot(source.ref, specOf('fleeting-snapshot', {}), healthy());
    const restoring = stallingAt(/^cloning|snapshot clone/, () => snapshots.deleteSnapshot(snapshot.ref, healthy()));
    await expect(snapshots.restore(snapshot.ref, specOf('too-late', parameters), restoring)).rejects.toMatchObject({
      code: 'NotFound',
    });
    const copying = stallingAt(/^opening rbd\/fleeting|snapshot create/, async () => {
      await volumes.delete(source.ref, healthy());
      await eventually(async () =>
        expect(await harness().sh('rados -p rbd ls')).not.toContain(`rbd_header.${source.id.split('/')[2]}`),
      );
    });
    await expect(cloning.clone(source.ref, specOf('too-late', parameters), copying)).rejects.toMatchObject({
      code: 'NotFound',
    });
    expect((await harness().sh('rbd ls')) + (await harness().sh('ceph fs subvolume ls cephfs csi'))).not.toContain(
      'too-late',
    );
  });

  it('lets no stalled create put its labels on the volume that another has made', async () => {
    const { volumes } = parts();
    const spec = specOf('overtaken', { pool: 'rbd' });
    const late = stallingAt(/^writing rbd\/rbd_header/, async () => {
      await volumes.label((await volumes.create(spec, healthy())).ref, { own: 'used' }, healthy());
    });
    const { ref } = await volumes.create(spec, late);
    expect((await volumes.get(ref, healthy()))!.labels).toEqual({ own: 'used' });
    await volumes.delete(ref, healthy());
    await eventually(async () => expect(await harness().sh('rados -p rbd ls')).not.toContain('overtaken'));
  });

  it('opens, finishes and deletes the images that Hawser 0.1.0 wrote by hand', async () => {
    const { volumes, cluster } = parts();
    const { leader, create, controller, one, path, sh } = harness();
    const pool = await leader.resolve(ConnectionCache).poolNamed(cluster, 'rbd', healthy());
    const refOf = (name: string) => `default/${pool.id}/${name}`;
    /** The first `count` of that release's three writes. */
    const writeByHand = async (name: string, id: string, count: number) => {
      const labels = { hawser: '1', name: Buffer.from(name).toString('base64url'), request: 'old', contents: 'used' };
      const metadata = JSON.stringify({ version: 1, ref: refOf(name), labels, attributes: {}, depth: 0 });
      const writes: [string, ...Method[]][] = [
        [`rbd_id.${name}`, ['set_id', id]],
        ['rbd_directory', ['dir_add_image', name, id]],
        [
          `rbd_header.${id}`,
          ['create', BigInt(8 * MIB), 22, 1n, `rbd_data.${id}`, -1n],
          ['metadata_set', new Map([['hawser.volume', metadata]])],
        ],
      ];
      for (const [object, ...methods] of writes.slice(0, count))
        await pool.write(object, [change.create, ...methods.map(change.method)], healthy());
    };
    for (const count of [1, 2]) {
      await writeByHand('by-hand-retried', `h0ddba11a${count}`, count);
      await controller.deleteVolume(await create({ pool: 'rbd' }, { name: 'by-hand-retried' }));
      await writeByHand('by-hand-dropped', `h0ddba11b${count}`, count);
      await volumes.delete(refOf('by-hand-dropped'), healthy());
    }
    await writeByHand('by-hand', 'h0ddba11c', 3);
    const [handle, at] = [`hv1:ceph::${refOf('by-hand')}`, path()];
    await controller.expandVolume({ handle, size: { required: 16 * MIB } });
    await one.mount({ handle, path: at, usage: RAW });
    writeFileSync(at, 'data', { flush: true });
    await one.unmount({ path: at });
    await controller.deleteVolume({ handle });
    await eventually(async () =>
      expect((await sh('rados -p rbd ls')) + (await sh('rbd ls'))).not.toMatch(/by-hand|h0ddba11/),
    );
  });
}

import backend from '@hawser/backend-ceph';
import { expect, it } from '@jest/globals';
import { ConnectionCache } from '../../../../packages/backend-ceph/src/cluster/connection-cache.js';
import { ClusterRegistry } from '../../../../packages/backend-ceph/src/cluster/registry.js';
import { type Method, change } from '../../../../packages/backend-ceph/src/native/pool.js';
import { eventually } from '../../labs.js';
import { dyingAfter, healthy, specOf, stallingAt } from './calls.js';
import { type Harness, MIB } from './harness.js';

const RBD = { pool: 'rbd' };
const WRITES = 4;

export function draftTests(harness: () => Harness) {
  const volumes = () => harness().leader.resolve(backend.volumes);
  /** Makes librbd's writes for a new image, in its order, from the `from`th to just before the `to`th. */
  const writeDraft = async (name: string, id: string, from: number, to: number) => {
    const { leader } = harness();
    const cluster = leader.resolve(ClusterRegistry).forClass(undefined);
    const pool = await leader.resolve(ConnectionCache).poolNamed(cluster, 'rbd', healthy());
    const draft = `hawser-draft.${name}+0a1b2c3d`;
    const writes: [string, Method][] = [
      ['rbd_directory', ['dir_add_image', draft, id]],
      [`rbd_id.${draft}`, ['set_id', id]],
      [`rbd_header.${id}`, ['create', BigInt(8 * MIB), 22, 13n, `rbd_data.${id}`, -1n]],
      [`rbd_object_map.${id}`, ['object_map_resize', 2n, 0]],
    ];
    for (const [object, method] of writes.slice(from, to))
      await pool.write(object, [change.create, change.method(method)], healthy());
  };
  const vanish = (pattern: RegExp) =>
    eventually(async () => {
      const keys = ['rbd_directory', 'rbd_trash', 'hawser.deleted'].map((object) => `listomapkeys ${object}`);
      const listings = await Promise.all(['ls', ...keys].map((command) => harness().sh(`rados -p rbd ${command}`)));
      expect(listings.flatMap((text) => text.split('\n')).filter((line) => pattern.test(line))).toEqual([]);
    }, 45_000);

  it('removes what a create left at each write inside librbd, and what it writes later if it was only slow', async () => {
    const stops = Array.from({ length: WRITES + 1 }, (_, done) => ({ done, name: `cut-${done}`, id: `c07c07${done}` }));
    const traces = /c07c07|hawser-draft\.cut-/;
    const made = [];
    for (const { done, name, id } of stops) {
      await writeDraft(name, id, 0, done);
      made.push(await volumes().create(specOf(name, RBD), healthy()));
    }
    await vanish(traces);

    for (const { done, name, id } of stops) await writeDraft(name, id, done, WRITES);
    expect(await volumes().create(specOf('cut-0', RBD), healthy())).toEqual(made[0]);
    await vanish(traces);
    for (const volume of made) {
      expect(await volumes().get(volume.ref, healthy())).toEqual(volume);
      await volumes().delete(volume.ref, healthy());
    }
  });

  it("refuses a volume whose name would pass for a draft's", async () => {
    const spec = specOf('mistaken', { ...RBD, volumeNamePrefix: 'hawser-draft.' });
    await expect(volumes().create(spec, healthy())).rejects.toThrow('another volumeNamePrefix');
  });

  it('removes the snapshot of a clone that died after another controller had made the volume', async () => {
    const cloning = harness().leader.resolve(backend.cloning!);
    const origin = await volumes().create(specOf('outrun-origin', RBD), healthy());
    const spec = specOf('outrun-copy', RBD);
    const stalling = stallingAt(/^reading rbd\/hawser\.snapshots/, () => cloning.clone(origin.ref, spec, healthy()));
    const dying = dyingAfter(/^taking a snapshot/);
    const step: typeof dying.step = (description, work) =>
      stalling.step(description, () => dying.step(description, work));
    await expect(cloning.clone(origin.ref, spec, { ...dying, step })).rejects.toThrow('killed');
    expect(await harness().sh('rbd snap ls outrun-origin')).toContain('hawser-clone.');
    const copy = await cloning.clone(origin.ref, spec, healthy());
    expect(await harness().sh('rbd snap ls outrun-origin')).toBe('');
    for (const { ref } of [copy, origin]) await volumes().delete(ref, healthy());
  });
}

import { expect, it } from '@jest/globals';
import { Dataset } from '../src/dataset.js';
import { SnapshotIndex } from '../src/snapshot-index.js';

/** A pool of these snapshots, in which a test can act between a look-up and a destroy. */
function poolOf(...names: string[]) {
  const snapshots = new Set(names);
  const zfs = {
    beforeDestroy: async () => {},
    names: async () => [...snapshots],
    summary: async (name) =>
      snapshots.has(name) ? Dataset.parse([[name, 'dev.hawser:labels', '1:', 'local']])[0] : undefined,
    destroySnapshot: (name) => zfs.beforeDestroy().then(() => void snapshots.delete(name)),
    run: async ([, , from, to]) => {
      for (const name of names) if (snapshots.delete(name)) snapshots.add(name.replace(from, to));
    },
  };
  return { snapshots, zfs, index: new SnapshotIndex(zfs) };
}

it('answers a burst of look-ups that each list the pool', async () => {
  const { index } = poolOf('tank/v@snap-a');
  const found = await Promise.all(Array.from({ length: 64 }, () => index.byName('snap-a', 'tank', {})));
  expect(new Set(found.map(({ name }) => name))).toEqual(new Set(['tank/v@snap-a']));
});

it('destroys a snapshot whose volume becomes a tombstone just before the destroy', async () => {
  const { snapshots, zfs, index } = poolOf('tank/v@snap-a');
  zfs.beforeDestroy = () => {
    zfs.beforeDestroy = async () => {};
    return index.rename('tank/v', 'tank/v.deleted-1', {});
  };
  expect([await index.destroy('tank@snap-a', {}), snapshots.size]).toEqual(['tank/v.deleted-1@snap-a', 0]);
});

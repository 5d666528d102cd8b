import type { DatasetHistory, WholeDataset } from '../dataset.js';
import { splitSnapshot } from '../names.js';
import { ADOPTED, FENCE, INHERITED, LABELS, POOL, SIZE, TAKEN, WANTED } from '../properties.js';
import { isLive } from '../snapshot-index.js';
import type { Manifest } from './round-format.js';

// What a move takes along. None of it travels by `zfs send -p`: it would arrive as `received`, which makes a replica.

/** ZFS calls these local too, but they come with the stream, cannot be set, or are true on this node only. */
const NOT_CARRIED = new Set([
  ...['volsize', 'volblocksize', 'filesystem_count', 'snapshot_count'],
  ...['encryption', 'keyformat', 'keylocation', 'pbkdf2iters'],
  ...[LABELS, POOL, ADOPTED, FENCE, WANTED],
]);

/** ZFS prints no limit as 0, and refuses to set that. */
const LIMITS = new Set(['quota', 'refquota']);

/** The volume's own snapshots. Those older than itself came from its origin, when somebody promoted it. */
export function carriedSnapshots(volume: WholeDataset, snapshots: readonly DatasetHistory[]): DatasetHistory[] {
  return snapshots.filter((one) => isLive(one) && one.number('createtxg') >= volume.number('createtxg'));
}

export function manifestOf(volume: WholeDataset, snapshots: readonly DatasetHistory[], keylocation?: string): Manifest {
  return {
    version: 1,
    labels: volume.own(LABELS) ?? '',
    properties: propertiesOf(volume),
    snapshots: snapshots.map((snapshot) => ({
      name: splitSnapshot(snapshot.name).snapshot,
      properties: Object.fromEntries(([LABELS, SIZE, TAKEN] as const).map((key) => [key, snapshot.own(key) ?? ''])),
    })),
    keylocation,
  };
}

function propertiesOf(volume: WholeDataset): Manifest['properties'] {
  const properties = new Map(volume.settings().filter(([name]) => !NOT_CARRIED.has(name)));
  for (const limit of LIMITS) if (properties.get(limit) === '0') properties.set(limit, 'none');
  const beforeFence = volume.own(FENCE);
  if (beforeFence === INHERITED) properties.delete('readonly');
  else if (beforeFence !== undefined) properties.set('readonly', beforeFence);
  if (!volume.isZvol) properties.set('mountpoint', 'legacy');
  // What a thick zvol needs depends on the layout of its pool.
  else if (volume.number('refreservation') >= volume.size) properties.set('refreservation', 'auto');
  return Object.fromEntries(properties);
}

import { type Call, z } from '@hawser/sdk';
import { Leases } from '../cluster/leases.js';
import { Records, type Stored, strings } from '../cluster/records.js';
import { type Site, recordsPool } from './filesystems.js';
import { Subvolume, placeSchema } from './subvolume.js';

const originSchema = z.object({
  place: placeSchema,
  snapshot: z.string(),
  /** The snapshot is taken for this copy, and removed after it. */
  temporary: z.boolean(),
});

/**
 * Ceph cannot make a subvolume and its metadata in one step. So a record is written first, and names a subvolume with a
 * random ending, which nobody else can have made. Only a `ready` record is a volume.
 */
const recordSchema = z.object({
  ref: z.string(),
  state: z.enum(['making', 'ready', 'deleting']),
  place: placeSchema,
  /** Of a copy that is being made. */
  origin: originSchema.optional(),
  /** Tells a retry from another request, while the volume is being made. */
  wanted: z.string().optional(),
  path: z.string(),
  size: z.number(),
  labels: strings,
  attributes: strings,
});

export type VolumeRecord = z.infer<typeof recordSchema>;
export type Origin = z.infer<typeof originSchema>;

export interface Found {
  readonly site: Site;
  readonly records: Records<VolumeRecord>;
  readonly record: Stored<VolumeRecord>;
}

export async function volumeRecords(site: Site, call: Call): Promise<Records<VolumeRecord>> {
  return new Records(await recordsPool(site, call), 'hawser.volumes', recordSchema);
}

/** Hawser 0.1.0 recorded an empty path when the manager did not answer, and that would mount the whole filesystem. */
export function lacksPath({ state, path }: VolumeRecord): boolean {
  return state === 'ready' && path === '';
}

export async function repairPath({ site, records, record }: Found, call: Call): Promise<Found> {
  const { place, size, ref } = record.value;
  const { path } = await new Subvolume(site, place).raiseQuota(size, call);
  const repaired = await records.replace(record, { ...record.value, path }, call);
  call.log.warn(
    "A CephFS volume had no path, and has one now. Restart its pods. What they wrote so far is in the filesystem's root.",
    { volume: ref, path },
  );
  return { site, records, record: repaired };
}

/** Claims the record first, so that a volume which another controller has finished meanwhile is left alone. */
export async function discardVolume({ site, records, record: seen }: Found, call: Call): Promise<void> {
  const record = await records.replace(seen, { ...seen.value, state: 'deleting' }, call);
  await removeSubvolume(site, record.value, call);
  const { origin } = record.value;
  if (origin?.temporary) await new Subvolume(site, origin.place).removeSnapshot(origin.snapshot, call);
  await new Leases(records.pool).forget(record.name, call);
  await records.remove(record, call);
}

export async function removeSubvolume(site: Site, { place, origin }: VolumeRecord, call: Call): Promise<void> {
  const subvolume = new Subvolume(site, place);
  if (origin && !(await subvolume.cancelCopy(origin.place, origin.snapshot, call))) {
    call.log.warn("Ceph's manager has lost a copy, and cannot remove its empty subvolume.", place);
    return;
  }
  await subvolume.remove(call);
}

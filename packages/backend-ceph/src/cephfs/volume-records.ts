import { type Call, z } from '@hawser/sdk';
import { recordsInEntry, recordsInJournal } from '../ceph-csi/journal.js';
import { Leases } from '../cluster/leases.js';
import { OmapRecords, type Stored, strings } from '../cluster/records.js';
import type { Pool } from '../native/pool.js';
import { type FilesystemContext, journalPool, recordsPool } from './filesystems.js';
import { SubvolumeCommands, locationSchema } from './subvolume-commands.js';

const originSchema = z.object({
  place: locationSchema,
  snapshot: z.string(),
  /** The snapshot is taken for this copy, and removed after it. */
  temporary: z.boolean(),
});

/**
 * Ceph cannot create a subvolume and its metadata in one step. So a record is written first. It names a subvolume with
 * a random suffix, which nobody else can have created. Only a `ready` record is a volume.
 */
const recordSchema = z.object({
  ref: z.string(),
  state: z.enum(['making', 'ready', 'deleting']),
  place: locationSchema,
  /** Set while a copy is being made. */
  origin: originSchema.optional(),
  /** The request, while the volume is being created. It tells a retry from a different request. */
  wanted: z.string().optional(),
  path: z.string(),
  size: z.number(),
  labels: strings,
  attributes: strings,
});

export type VolumeRecord = z.infer<typeof recordSchema>;
export type Origin = z.infer<typeof originSchema>;

export interface StoredVolume {
  readonly context: FilesystemContext;
  readonly records: OmapRecords<VolumeRecord>;
  readonly record: Stored<VolumeRecord>;
}

export async function volumeRecords(context: FilesystemContext, call: Call): Promise<OmapRecords<VolumeRecord>> {
  return new OmapRecords(await recordsPool(context, call), 'hawser.volumes', recordSchema);
}

export function foreignVolumeRecords(journal: Pool, name: string): OmapRecords<VolumeRecord> {
  return recordsInEntry(journal, 'volume', name, recordSchema);
}

/** The records of Hawser's own volumes, and of those that it has taken over. */
export async function* allVolumeRecords(context: FilesystemContext, call: Call): AsyncIterable<Stored<VolumeRecord>> {
  yield* (await volumeRecords(context, call)).allIfPermitted(call);
  yield* recordsInJournal(await journalPool(context, call), context.cluster, 'volume', recordSchema, call);
}

/** Hawser 0.1.0 recorded an empty path when the manager did not answer, and that would mount the whole filesystem. */
export function lacksPath({ state, path }: VolumeRecord): boolean {
  return state === 'ready' && path === '';
}

export async function repairPath({ context, records, record }: StoredVolume, call: Call): Promise<StoredVolume> {
  const { place, size, ref } = record.value;
  const { path } = await new SubvolumeCommands(context, place).raiseQuota(size, call);
  const repaired = await records.replace(record, { ...record.value, path }, call);
  call.log.warn(
    "A CephFS volume had no path, and has one now. Restart its pods. What they wrote so far is in the filesystem's root.",
    { volume: ref, path },
  );
  return { context, records, record: repaired };
}

/** Marks the record as `deleting` first. That fails if another controller has finished the volume meanwhile. */
export async function discardVolume({ context, records, record: seen }: StoredVolume, call: Call): Promise<void> {
  const record = await records.replace(seen, { ...seen.value, state: 'deleting' }, call);
  await removeSubvolume(context, record.value, call);
  const { origin } = record.value;
  if (origin?.temporary) await new SubvolumeCommands(context, origin.place).removeSnapshot(origin.snapshot, call);
  await new Leases(await recordsPool(context, call)).forget(record.name, call);
  await records.remove(record, call);
}

export async function removeSubvolume(
  context: FilesystemContext,
  { place, origin }: VolumeRecord,
  call: Call,
): Promise<void> {
  const subvolume = new SubvolumeCommands(context, place);
  if (origin && !(await subvolume.cancelCopy(origin.place, origin.snapshot, call))) {
    call.log.warn("Ceph's manager has lost a copy, and cannot remove its empty subvolume.", place);
    return;
  }
  await subvolume.remove(call);
}

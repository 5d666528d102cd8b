import {
  type Call,
  InUse,
  NotFound,
  type Snapshot,
  type SnapshotSpec,
  Unavailable,
  type Volume,
  type VolumeSpec,
  inject,
  z,
} from '@hawser/sdk';
import { cleanUp } from '@hawser/sdk/util';
import { type SubvolumeAddress, formatRef, newRef } from '../address.js';
import { recordsInEntry, recordsInJournal } from '../ceph-csi/journal.js';
import { OmapRecords, type Stored, type UnfinishedItem, strings } from '../cluster/records.js';
import type { CephCluster } from '../cluster/registry.js';
import { ignore, isWriteConflict } from '../native/ceph-error.js';
import type { Pool } from '../native/pool.js';
import { CLONE_SNAPSHOT, type Parameters, type SnapshotParameters } from '../parameters.js';
import { type FilesystemContext, FilesystemFinder, journalPool, recordsPool } from './filesystems.js';
import { SubvolumeCommands, locationSchema } from './subvolume-commands.js';
import { Subvolumes } from './subvolumes.js';
import { addView, snapshotPath } from './views.js';
import { volumeRecords } from './volume-records.js';

const recordSchema = z.object({
  ref: z.string(),
  place: locationSchema,
  state: z.enum(['taking', 'ready', 'deleting']),
  size: z.number(),
  createdAt: z.number(),
  labels: strings,
  /** Its volume's attach settings, which outlast that volume here. Older records and ceph-csi's have none. */
  attributes: strings.optional(),
  /** Its volume's path, likewise. */
  path: z.string().optional(),
  /** The names of the views that may show it. */
  views: z.array(z.string()).optional(),
});

type SnapshotRecord = z.infer<typeof recordSchema>;

interface StoredSnapshot {
  readonly context: FilesystemContext;
  readonly records: OmapRecords<SnapshotRecord>;
  readonly record: Stored<SnapshotRecord>;
}

async function recordsOf(context: FilesystemContext, call: Call): Promise<OmapRecords<SnapshotRecord>> {
  return new OmapRecords(await recordsPool(context, call), 'hawser.snapshots', recordSchema);
}

export function foreignSnapshotRecords(journal: Pool, name: string): OmapRecords<SnapshotRecord> {
  return recordsInEntry(journal, 'snapshot', name, recordSchema);
}

function snapshotOf({ ref, size, createdAt, labels }: SnapshotRecord): Snapshot {
  return { ref, kind: 'filesystem', size, createdAt: new Date(createdAt), labels };
}

/** Snapshots and copies of subvolumes. */
export class SubvolumeSnapshots {
  constructor(
    @inject(FilesystemFinder) private readonly filesystems: FilesystemFinder,
    @inject(Subvolumes) private readonly subvolumes: Subvolumes,
  ) {}

  async create(volume: SubvolumeAddress, spec: SnapshotSpec<SnapshotParameters>, call: Call): Promise<Snapshot> {
    const { context, record: volumeRecord } = await this.subvolumes.ready(volume, call);
    const name = `${spec.parameters.snapshotNamePrefix ?? ''}${spec.name}`;
    const ref = newRef({ type: 'subvolume', cluster: context.cluster.id, filesystem: context.filesystem.id, name });
    const records = await recordsOf(context, call);
    const earlier = await records.get(name, call);
    if (earlier?.value.state === 'ready') return snapshotOf(earlier.value);
    if (earlier) await discard({ context, records, record: earlier }, call);

    const { place, size, attributes, path } = volumeRecord.value;
    const value = { ref, place, size, attributes, path, createdAt: Date.now(), labels: spec.labels(ref) };
    const record = await records.add(name, { ...value, state: 'taking' }, call);
    await new SubvolumeCommands(context, place).takeSnapshot(name, call).catch(async (error: unknown) => {
      // If the manager did not answer, cleaning up would hang too. The retry cleans up first.
      if (!(error instanceof Unavailable))
        await cleanUp(call, (cleanupCall) => discard({ context, records, record }, cleanupCall));
      throw error;
    });
    spec.captured?.();
    return snapshotOf((await records.replace(record, { ...value, state: 'ready' }, call)).value);
  }

  async get(address: SubvolumeAddress, call: Call): Promise<Snapshot | undefined> {
    const { value } = (await this.find(address, call))?.record ?? {};
    return value?.state === 'ready' ? snapshotOf(value) : undefined;
  }

  async *list(cluster: CephCluster, call: Call): AsyncIterable<Snapshot> {
    for (const context of (await this.filesystems.of(cluster, call).catch(ignore('EACCES'))) ?? []) {
      const own = (await recordsOf(context, call)).allIfPermitted(call);
      const adopted = recordsInJournal(await journalPool(context, call), cluster, 'snapshot', recordSchema, call);
      for (const records of [own, adopted])
        for await (const { value } of records) if (value.state === 'ready') yield snapshotOf(value);
    }
  }

  async *listUnfinished(cluster: CephCluster, call: Call): AsyncIterable<UnfinishedItem> {
    for (const context of (await this.filesystems.of(cluster, call).catch(ignore('EACCES'))) ?? []) {
      const records = await recordsOf(context, call);
      for await (const record of records.allIfPermitted(call)) {
        const { state, ref } = record.value;
        if (state !== 'ready')
          yield { name: ref, fingerprint: record.text, discard: () => discard({ context, records, record }, call) };
      }
    }
  }

  async delete(address: SubvolumeAddress, call: Call): Promise<void> {
    const found = await this.find(address, call);
    if (!found) return;
    const [view] = await viewsOf(found, call);
    if (view !== undefined)
      throw new InUse(`Snapshot ${formatRef(address)} is being read by ${view}. Wait for that job, or cancel it.`);
    await discard(found, call);
  }

  async ready(address: SubvolumeAddress, call: Call): Promise<StoredSnapshot> {
    const found = await this.find(address, call);
    if (found?.record.value.state !== 'ready') throw new NotFound(`Snapshot ${formatRef(address)} does not exist.`);
    return found;
  }

  async restore(address: SubvolumeAddress, spec: VolumeSpec<Parameters>, call: Call): Promise<Volume> {
    const found = await this.ready(address, call);
    if (spec.temporary) {
      const path = await snapshotPath(found.context, found.record.value, address.name, call);
      if (path !== undefined) return this.show(address, found.context, spec, path, call);
      call.log.warn(
        "A snapshot's volume is deleted, and its path unknown. It is read from a copy, which has no hard links, extended " +
          'attributes or special files.',
        { snapshot: formatRef(address) },
      );
    }
    const origin = { place: found.record.value.place, snapshot: address.name, temporary: false };
    return this.subvolumes.create(spec, call, { context: found.context, origin });
  }

  async clone(address: SubvolumeAddress, spec: VolumeSpec<Parameters>, call: Call): Promise<Volume> {
    const { context, record } = await this.subvolumes.ready(address, call);
    const origin = { place: record.value.place, snapshot: `${CLONE_SNAPSHOT}${spec.name}`, temporary: true };
    return this.subvolumes.create(spec, call, { context, origin });
  }

  private async show(
    snapshot: SubvolumeAddress,
    context: FilesystemContext,
    spec: VolumeSpec<Parameters>,
    path: string,
    call: Call,
  ): Promise<Volume> {
    const address = {
      type: 'subvolume',
      cluster: context.cluster.id,
      filesystem: context.filesystem.id,
      name: spec.name,
    } as const;
    await addView(context, spec, path, call);
    await this.noteView(snapshot, spec.name, call).catch(async (error: unknown) => {
      await cleanUp(call, async (late) => {
        const view = await this.subvolumes.ready(address, late);
        if (view.record.value.path === path) await view.records.remove(view.record, late);
      });
      throw error;
    });
    const volume = await this.subvolumes.get(address, call);
    if (!volume) throw new Unavailable(`${formatRef(address)} was deleted while it was being made. Try again.`);
    return volume;
  }

  /** A deletion changes the same record, so either that or this fails. */
  private async noteView(snapshot: SubvolumeAddress, name: string, call: Call): Promise<void> {
    const found = await this.ready(snapshot, call);
    const views = [...new Set([...(await viewsOf(found, call)), name])];
    await found.records.replace(found.record, { ...found.record.value, views }, call).catch((error: unknown) => {
      if (isWriteConflict(error)) return this.noteView(snapshot, name, call);
      throw error;
    });
  }

  private async find(address: SubvolumeAddress, call: Call): Promise<StoredSnapshot | undefined> {
    const context = await this.filesystems.at(address, call);
    if (!context) return undefined;
    const records = address.inJournal
      ? foreignSnapshotRecords(await journalPool(context, call), address.name)
      : await recordsOf(context, call);
    const record = await records.get(address.name, call);
    return record && { context, records, record };
  }
}

/** Those of its views that still exist. */
async function viewsOf({ context, record }: StoredSnapshot, call: Call): Promise<string[]> {
  const existing = [];
  for (const name of record.value.views ?? [])
    if (await (await volumeRecords(context, call)).get(name, call)) existing.push(name);
  return existing;
}

/** Marks the record as `deleting` first. That fails if another controller has finished the snapshot meanwhile. */
async function discard({ context, records, record: seen }: StoredSnapshot, call: Call): Promise<void> {
  const record = await records.replace(seen, { ...seen.value, state: 'deleting' }, call);
  await new SubvolumeCommands(context, record.value.place).removeSnapshot(record.name, call);
  await records.remove(record, call);
}

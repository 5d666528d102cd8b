import { AlreadyExists, type Call, NoSpace, NotFound, type Snapshot, type SnapshotSpec, inject, z } from '@hawser/sdk';
import { cleanUp } from '@hawser/sdk/util';
import { type RbdAddress, formatRef, newRef } from '../address.js';
import { recordsInEntry, recordsInJournal } from '../ceph-csi/journal.js';
import { ConnectionCache } from '../cluster/connection-cache.js';
import { OmapRecords, type Stored, type UnfinishedItem, strings } from '../cluster/records.js';
import type { CephCluster } from '../cluster/registry.js';
import { failedWith, ignore } from '../native/ceph-error.js';
import { withImage } from '../native/librbd.js';
import type { Pool } from '../native/pool.js';
import type { SnapshotParameters } from '../parameters.js';
import { idOf } from './directory.js';
import type { Image, ImageId } from './header.js';
import { Images } from './images.js';
import { removeLeftovers } from './leftover-snapshots.js';
import { Reaper } from './reaper.js';

/** The kernel maps no image with more than 510 snapshots. */
const MAX_SNAPSHOTS = 500;

/** RBD's snapshots have no metadata, and are found only through their image, so each gets a record in its pool. */
const recordSchema = z.object({
  ref: z.string(),
  /** The id of its image. */
  image: z.string(),
  /** Only a `ready` snapshot is visible. The other states tell the next attempt what to clean up. */
  state: z.enum(['taking', 'ready', 'deleting']),
  size: z.number(),
  depth: z.number(),
  createdAt: z.number(),
  labels: strings,
});

type SnapshotRecord = z.infer<typeof recordSchema>;

function recordsOf(pool: Pool): OmapRecords<SnapshotRecord> {
  return new OmapRecords(pool, 'hawser.snapshots', recordSchema);
}

/** ceph-csi's snapshot is on an image of its own, and has that image's name. */
export function foreignSnapshotRecords(pool: Pool, name: string): OmapRecords<SnapshotRecord> {
  return recordsInEntry(pool, 'snapshot', name, recordSchema);
}

function snapshotOf({ ref, size, createdAt, labels }: SnapshotRecord): Snapshot {
  return { ref, kind: 'block', size, createdAt: new Date(createdAt), labels };
}

/** Snapshots of RBD images. */
export class ImageSnapshots {
  constructor(
    @inject(ConnectionCache) private readonly connections: ConnectionCache,
    @inject(Images) private readonly images: Images,
    @inject(Reaper) private readonly reaper: Reaper,
  ) {}

  async create(volume: RbdAddress, spec: SnapshotSpec<SnapshotParameters>, call: Call): Promise<Snapshot> {
    const image = await this.images.lastSeenOrFind(volume, call);
    const { pool, size } = image;
    const name = `${spec.parameters.snapshotNamePrefix ?? ''}${spec.name}`;
    const ref = newRef({ ...volume, cluster: pool.connection.login.cluster, pool: pool.id, name });
    const records = recordsOf(pool);
    const earlier = await records.get(name, call);
    if (earlier?.value.state === 'ready') return snapshotOf(earlier.value);
    // An interrupted attempt's snapshot may be older than the new labels say, so take it again.
    if (earlier) await this.discard(records, earlier, call);
    refuseAtLimit(image);

    const value = {
      ref,
      image: image.id,
      size,
      depth: image.metadata?.depth ?? 0,
      createdAt: Date.now(),
      labels: spec.labels(ref),
    };
    const taking = await records.add(name, { ...value, state: 'taking' }, call);
    try {
      await withImage(image, 'change', call, async (open) => {
        await open.takeSnapshot(name);
        spec.captured?.();
      });
      await requireUndeleted(image, call);
    } catch (error) {
      await cleanUp(call, (cleanupCall) => this.discard(records, taking, cleanupCall));
      throw failedWith(error, 'ENOENT') ? deletedError(`Image ${formatRef(volume)}`, error) : error;
    }
    return snapshotOf((await records.replace(taking, { ...value, state: 'ready' }, call)).value);
  }

  async get(address: RbdAddress, call: Call): Promise<Snapshot | undefined> {
    const found = await this.find(address, call);
    return found?.record.value.state === 'ready' ? snapshotOf(found.record.value) : undefined;
  }

  async *list(cluster: CephCluster, call: Call): AsyncIterable<Snapshot> {
    for (const pool of await this.images.poolsOf(cluster, call)) {
      for (const records of [
        recordsOf(pool).allIfPermitted(call),
        recordsInJournal(pool, cluster, 'snapshot', recordSchema, call),
      ])
        for await (const { value } of records) if (value.state === 'ready') yield snapshotOf(value);
    }
  }

  async *listUnfinished(cluster: CephCluster, call: Call): AsyncIterable<UnfinishedItem> {
    for (const records of (await this.images.poolsOf(cluster, call)).map(recordsOf)) {
      for await (const record of records.allIfPermitted(call)) {
        const discard = (): Promise<void> => this.discard(records, record, call);
        if (record.value.state !== 'ready') yield { name: record.value.ref, fingerprint: record.text, discard };
      }
    }
  }

  async delete(address: RbdAddress, call: Call): Promise<void> {
    const { records, record } = (await this.find(address, call)) ?? {};
    if (!records || !record) return;
    await this.discard(records, record, call);
  }

  /** The image that has the snapshot, with the size and the depth that it had then. */
  async imageOf(address: RbdAddress, call: Call): Promise<ImageId & Pick<SnapshotRecord, 'size' | 'depth'>> {
    const found = await this.find(address, call);
    if (found?.record.value.state !== 'ready') throw new NotFound(`Snapshot ${formatRef(address)} does not exist.`);
    const { image: id, size, depth } = found.record.value;
    return { pool: found.records.pool, id, name: `the image of ${address.name}`, size, depth };
  }

  /**
   * Takes a temporary snapshot. Its record never becomes `ready`, so the garbage collector removes it after a crash.
   */
  async withTemporary(image: Image, name: string, call: Call, use: () => Promise<void>): Promise<void> {
    refuseAtLimit(image);
    const records = recordsOf(image.pool);
    const earlier = await records.get(name, call);
    if (earlier?.value.state === 'ready')
      throw new AlreadyExists(`Snapshot ${earlier.value.ref} has a name that a clone needs.`);
    if (earlier) await this.discard(records, earlier, call);
    const value = {
      ref: image.pool.path(`${image.name}@${name}`),
      image: image.id,
      size: image.size,
      depth: 0,
      createdAt: Date.now(),
      labels: {},
    };
    const record = await records.add(name, { ...value, state: 'taking' }, call);
    try {
      await withImage(image, 'change', call, async (open) => {
        await open.removeSnapshot(name);
        await open.takeSnapshot(name);
        await requireUndeleted(image, call);
        await use();
      });
    } finally {
      await cleanUp(call, async (cleanupCall) => {
        await removeSnapshot(image, name, cleanupCall);
        await records.remove(record, cleanupCall);
      });
    }
  }

  /** Removes the temporary snapshot that an interrupted `withTemporary` has left, if there is one. */
  async discardTemporary(pool: Pool, name: string, call: Call): Promise<void> {
    const records = recordsOf(pool);
    const left = await records.get(name, call);
    if (left && left.value.state !== 'ready') await this.discard(records, left, call);
  }

  private async find(
    address: RbdAddress,
    call: Call,
  ): Promise<{ records: OmapRecords<SnapshotRecord>; record: Stored<SnapshotRecord> } | undefined> {
    const pool = await this.connections.poolAt(address, call);
    if (!pool) return undefined;
    const records = address.inJournal ? foreignSnapshotRecords(pool, address.name) : recordsOf(pool);
    const record = await records.get(address.name, call);
    return record && { records, record };
  }

  /** Marks the record as `deleting` first. That fails if another controller has finished the snapshot meanwhile. */
  private async discard(records: OmapRecords<SnapshotRecord>, seen: Stored<SnapshotRecord>, call: Call): Promise<void> {
    const record = await records.replace(seen, { ...seen.value, state: 'deleting' }, call);
    const image = { pool: records.pool, id: record.value.image, name: `the image of ${record.name}` };
    await removeSnapshot(image, record.name, call);
    if (seen.value.state !== 'ready') await removeLeftovers(image, call).catch(ignore('ENOENT'));
    await records.remove(record, call);
    this.reaper.sweep(records.pool);
  }
}

export async function hasSnapshot(image: ImageId, name: string, call: Call): Promise<boolean> {
  const names = await withImage(image, 'read', call, (open) => open.snapshots()).catch(ignore('ENOENT'));
  return names?.includes(name) === true;
}

/** A mirror's replica refuses every change, even the removal of a snapshot that it does not have. */
export async function removeSnapshot(image: ImageId, name: string, call: Call): Promise<void> {
  try {
    await withImage(image, 'change', call, (open) => open.removeSnapshot(name));
  } catch (error) {
    if (failedWith(error, 'ENOENT')) return;
    if (!failedWith(error, 'EROFS') || (await hasSnapshot(image, name, call))) throw error;
  }
}

/** A snapshot that was taken after the image's deletion may lack data that the reaper had already removed. */
async function requireUndeleted({ pool, id, name }: ImageId, call: Call): Promise<void> {
  if ((await idOf(pool, name, call)) !== id) throw deletedError(`Image ${pool.path(name)}`);
}

export function deletedError(what: string, cause?: unknown): NotFound {
  return new NotFound(`${what} has been deleted.`, { cause });
}

function refuseAtLimit({ pool, name, snapshots }: Image): void {
  if (snapshots < MAX_SNAPSHOTS) return;
  throw new NoSpace(
    `Image ${pool.path(name)} has ${MAX_SNAPSHOTS} snapshots, and the kernel could not map it with many more. Delete some.`,
  );
}

import {
  AlreadyExists,
  type Call,
  InvalidArgument,
  NoSpace,
  NotFound,
  type Snapshot,
  type SnapshotSpec,
  type Volume,
  type VolumeSpec,
  inject,
  z,
} from '@hawser/sdk';
import { cleanUp } from '@hawser/sdk/util';
import { type RbdAddress, formatRef, newRef } from '../address.js';
import type { Cluster } from '../cluster/clusters.js';
import { Connections } from '../cluster/connections.js';
import { type Leftover, Records, type Stored, strings } from '../cluster/records.js';
import { failedWith, ignore } from '../native/ceph-error.js';
import { type Layout, cloneImage, withImage } from '../native/librbd.js';
import type { Pool } from '../native/pool.js';
import { CLONE_SNAPSHOT, type Parameters, type SnapshotParameters } from '../parameters.js';
import { blueprintOf } from './blueprint.js';
import { idOf, listedName } from './directory.js';
import { growImage } from './growth.js';
import type { Image, ImageId } from './header.js';
import { Images } from './images.js';
import { makeImage } from './making.js';
import { Reaper } from './reaper.js';

/** Each parent slows a read down, and the kernel maps no image with more than 16. */
const MAX_DEPTH = 8;
/** The kernel maps no image with more than 510 snapshots. Each clone of a live volume leaves one, unless it is flattened. */
const MAX_SNAPSHOTS = 500;
const SNAPSHOTS_FOR_CLONES = 250;

/** RBD's snapshots have no metadata, and are found only through their image, so each gets a record in its pool. */
const recordSchema = z.object({
  ref: z.string(),
  /** The id of its image. */
  image: z.string(),
  /** Only a `ready` one shows. The others are there for the next attempt to finish. */
  state: z.enum(['taking', 'ready', 'deleting']),
  size: z.number(),
  depth: z.number(),
  createdAt: z.number(),
  labels: strings,
});

type SnapshotRecord = z.infer<typeof recordSchema>;

function recordsOf(pool: Pool): Records<SnapshotRecord> {
  return new Records(pool, 'hawser.snapshots', recordSchema);
}

function snapshotOf({ ref, size, createdAt, labels }: SnapshotRecord): Snapshot {
  return { ref, kind: 'block', size, createdAt: new Date(createdAt), labels };
}

/** Snapshots and copies of RBD images. */
export class ImageSnapshots {
  constructor(
    @inject(Connections) private readonly connections: Connections,
    @inject(Images) private readonly images: Images,
    @inject(Reaper) private readonly reaper: Reaper,
  ) {}

  async create(volume: RbdAddress, spec: SnapshotSpec<SnapshotParameters>, call: Call): Promise<Snapshot> {
    const image = await this.images.recall(volume, call);
    const { pool, size } = image;
    const name = `${spec.parameters.snapshotNamePrefix ?? ''}${spec.name}`;
    const ref = newRef({ ...volume, cluster: pool.connection.login.cluster, pool: pool.id, name });
    const records = recordsOf(pool);
    const earlier = await records.get(name, call);
    if (earlier?.value.state === 'ready') return snapshotOf(earlier.value);
    // What an interrupted attempt captured may be older than what the labels say of it.
    if (earlier) await this.discard(records, earlier, call);
    refuseAtLimit(image);

    const value = {
      ref,
      image: image.id,
      size,
      depth: image.mark?.depth ?? 0,
      createdAt: Date.now(),
      labels: spec.labels(ref),
    };
    const taking = await records.add(name, { ...value, state: 'taking' }, call);
    try {
      await withImage(image, 'change', call, (open) => open.takeSnapshot(name));
      await requireUndeleted(image, call);
    } catch (error) {
      await cleanUp(call, (late) => this.discard(records, taking, late));
      throw failedWith(error, 'ENOENT') ? deleted(`Image ${formatRef(volume)}`, error) : error;
    }
    return snapshotOf((await records.replace(taking, { ...value, state: 'ready' }, call)).value);
  }

  async get(address: RbdAddress, call: Call): Promise<Snapshot | undefined> {
    const found = await this.find(address, call);
    return found?.record.value.state === 'ready' ? snapshotOf(found.record.value) : undefined;
  }

  async *list(cluster: Cluster, call: Call): AsyncIterable<Snapshot> {
    for (const pool of await this.images.poolsOf(cluster, call)) {
      for await (const { value } of recordsOf(pool).permitted(call))
        if (value.state === 'ready') yield snapshotOf(value);
    }
  }

  async *leftovers(cluster: Cluster, call: Call): AsyncIterable<Leftover> {
    for (const records of (await this.images.poolsOf(cluster, call)).map(recordsOf)) {
      for await (const record of records.permitted(call)) {
        const discard = (): Promise<void> => this.discard(records, record, call);
        if (record.value.state !== 'ready') yield { name: record.value.ref, state: record.text, discard };
      }
    }
  }

  async delete(address: RbdAddress, call: Call): Promise<void> {
    const { records, record } = (await this.find(address, call)) ?? {};
    if (!records || !record) return;
    await this.discard(records, record, call);
  }

  async restore(address: RbdAddress, spec: VolumeSpec<Parameters>, call: Call): Promise<Volume> {
    const found = await this.find(address, call);
    if (found?.record.value.state !== 'ready') throw new NotFound(`Snapshot ${formatRef(address)} does not exist.`);
    const { image: id, size, depth } = found.record.value;
    const pool = await this.destination(found.records.pool, spec, call);
    const parent = { pool: found.records.pool, id, name: `the image of ${address.name}` };
    return makeImage(
      this.reaper,
      blueprintOf(pool, spec),
      {
        begin: (name, layout) =>
          cloneOf(parent, address.name, { pool, name, layout }, call).catch(async (error: unknown) => {
            const gone = failedWith(error, 'ENOENT', 'EINVAL') && !(await hasSnapshot(parent, address.name, call));
            throw gone ? deleted(`Snapshot ${formatRef(address)}`, error) : error;
          }),
        finish: (copy) => finishCopy(copy, { size, depth, flatten: depth >= MAX_DEPTH }, spec.size, call),
      },
      call,
    );
  }

  async clone(address: RbdAddress, spec: VolumeSpec<Parameters>, call: Call): Promise<Volume> {
    const source = await this.images.recall(address, call);
    const pool = await this.destination(source.pool, spec, call);
    const snapshot = `${CLONE_SNAPSHOT}${spec.name}`;
    const begin = (name: string, layout: Layout): Promise<void> =>
      this.withTemporary(source, snapshot, call, () => cloneOf(source, snapshot, { pool, name, layout }, call)).catch(
        async (error: unknown) => {
          const gone =
            failedWith(error, 'ENOENT', 'EINVAL', 'EROFS') &&
            (await idOf(source.pool, source.name, call)) !== source.id;
          throw gone ? deleted(`Image ${formatRef(address)}`, error) : error;
        },
      );
    const depth = source.mark?.depth ?? 0;
    const origin = {
      size: source.size,
      depth,
      flatten: depth >= MAX_DEPTH || source.snapshots >= SNAPSHOTS_FOR_CLONES,
    };
    return makeImage(
      this.reaper,
      blueprintOf(pool, spec),
      { begin, finish: (copy) => finishCopy(copy, origin, spec.size, call) },
      call,
    );
  }

  /** The snapshot's record never becomes `ready`, so the sweep of leftovers removes it if this process dies. */
  private async withTemporary(image: Image, name: string, call: Call, use: () => Promise<void>): Promise<void> {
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
      await cleanUp(call, async (late) => {
        await removeSnapshot(image, name, late);
        await records.remove(record, late);
      });
    }
  }

  private async find(
    address: RbdAddress,
    call: Call,
  ): Promise<{ records: Records<SnapshotRecord>; record: Stored<SnapshotRecord> } | undefined> {
    const pool = await this.connections.poolAt(address, call);
    const record = pool && (await recordsOf(pool).get(address.name, call));
    return record && { records: recordsOf(pool), record };
  }

  private async destination({ connection }: Pool, spec: VolumeSpec<Parameters>, call: Call): Promise<Pool> {
    const pool = await this.images.poolFor(spec.parameters, call);
    if (pool.connection === connection) return pool;
    throw new InvalidArgument(
      `A copy must have its origin's clusterID, "${connection.login.cluster}". Use such a class.`,
    );
  }

  /** Claims the record first, so that a snapshot which another controller has finished meanwhile is left alone. */
  private async discard(records: Records<SnapshotRecord>, seen: Stored<SnapshotRecord>, call: Call): Promise<void> {
    const record = await records.replace(seen, { ...seen.value, state: 'deleting' }, call);
    const image = { pool: records.pool, id: record.value.image, name: `the image of ${record.name}` };
    await removeSnapshot(image, record.name, call);
    await records.remove(record, call);
    this.reaper.sweep(records.pool);
  }
}

async function hasSnapshot(image: ImageId, name: string, call: Call): Promise<boolean> {
  const names = await withImage(image, 'read', call, (open) => open.snapshots()).catch(ignore('ENOENT'));
  return names?.includes(name) === true;
}

/** A mirror's replica refuses every change, even the removal of a snapshot that it does not have. */
async function removeSnapshot(image: ImageId, name: string, call: Call): Promise<void> {
  try {
    await withImage(image, 'change', call, (open) => open.removeSnapshot(name));
  } catch (error) {
    if (failedWith(error, 'ENOENT')) return;
    if (!failedWith(error, 'EROFS') || (await hasSnapshot(image, name, call))) throw error;
  }
}

/** A snapshot that was taken after the delete may have caught the image half emptied. */
async function requireUndeleted({ pool, id, name }: ImageId, call: Call): Promise<void> {
  if ((await idOf(pool, name, call)) !== id) throw deleted(`Image ${pool.path(name)}`);
}

function deleted(what: string, cause?: unknown): NotFound {
  return new NotFound(`${what} has been deleted.`, { cause });
}

function refuseAtLimit({ pool, name, snapshots }: Image): void {
  if (snapshots < MAX_SNAPSHOTS) return;
  throw new NoSpace(
    `Image ${pool.path(name)} has ${MAX_SNAPSHOTS} snapshots, and the kernel could not map it with many more. Delete some.`,
  );
}

/** librbd wants the parent's name, which changes if the parent is deleted meanwhile. */
async function cloneOf(
  parent: Pick<ImageId, 'pool' | 'id'>,
  snapshot: string,
  copy: { pool: Pool; name: string; layout: Layout },
  call: Call,
): Promise<void> {
  for (let tried: string | undefined, failure: unknown; ;) {
    const image = await listedName(parent.pool, parent.id, call);
    if (image === undefined) throw deleted(`The image of snapshot ${snapshot}`, failure);
    if (image === tried) throw failure;
    try {
      await cloneImage({ pool: parent.pool, image, snapshot }, copy.pool, copy.name, copy.layout, call);
      return;
    } catch (error) {
      if (!failedWith(error, 'ENOENT')) throw error;
      [tried, failure] = [image, error];
    }
  }
}

/** A copy is flattened before anybody can map it or take a snapshot of it, either of which would be in the way later. */
async function finishCopy(
  copy: ImageId,
  origin: { size: number; depth: number; flatten: boolean },
  size: number,
  call: Call,
): Promise<number> {
  if (origin.flatten) await withImage(copy, 'change', call, (open) => open.flatten(origin.size));
  if (size > origin.size) await growImage(copy, size, call);
  return origin.flatten ? 0 : origin.depth + 1;
}

import { randomBytes } from 'node:crypto';
import {
  type Call,
  InvalidArgument,
  type Labels,
  NotFound,
  type Ref,
  type Volume,
  type VolumeSpec,
  cleanUp,
  inject,
  toHawserError,
  z,
} from '@hawser/sdk';
import { type SubvolumeAddress, formatRef, newRef } from '../address.js';
import { type Cluster, reportedName } from '../cluster/clusters.js';
import { Records, type Stored, strings } from '../cluster/records.js';
import { ignore } from '../native/ceph-error.js';
import { type Parameters, attributesOf, clusterOf } from '../parameters.js';
import { type Site, Sites, recordsPool } from './filesystems.js';
import { type Place, Subvolume, placeSchema } from './subvolume.js';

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

type VolumeRecord = z.infer<typeof recordSchema>;
type Origin = z.infer<typeof originSchema>;

export interface Found {
  readonly site: Site;
  readonly records: Records<VolumeRecord>;
  readonly record: Stored<VolumeRecord>;
}

async function recordsOf(site: Site, call: Call): Promise<Records<VolumeRecord>> {
  return new Records(await recordsPool(site, call), 'hawser.volumes', recordSchema);
}

/** A folder as a volume. A static volume that names a subvolume's path gets the subvolume's id. */
export function folderVolume(ref: Ref, { cluster, connection, filesystem }: Site, path: string): Volume {
  const id = `${connection.fsid}/fs${filesystem.id}${path}`;
  return {
    ref,
    id,
    kind: 'filesystem',
    shared: true,
    pool: reportedName(cluster.id, filesystem.name),
    size: 0,
    labels: {},
  };
}

function volumeOf(ref: Ref, site: Site, { path, size, labels, attributes }: VolumeRecord): Volume {
  return { ...folderVolume(ref, site, path), size, labels, attributes };
}

/** Volumes that are CephFS subvolumes. */
export class Subvolumes {
  constructor(@inject(Sites) private readonly sites: Sites) {}

  async create(spec: VolumeSpec<Parameters>, call: Call, from?: { site: Site; origin: Origin }): Promise<Volume> {
    const { parameters, size } = spec;
    const site = await this.sites.named(clusterOf(parameters), parameters.fsName, call);
    if (
      from &&
      (from.site.connection.fsid !== site.connection.fsid || from.site.filesystem.id !== site.filesystem.id)
    ) {
      throw new InvalidArgument(
        `A copy must be in its origin's filesystem, ${from.site.filesystem.name}. Use such a class.`,
      );
    }
    await checkDataPool(site, parameters.pool, call);
    const name = `${parameters.volumeNamePrefix ?? ''}${spec.name}`;
    const ref = newRef({ type: 'subvolume', cluster: site.cluster.id, filesystem: site.filesystem.id, name });
    const records = await recordsOf(site, call);
    let record = await records.get(name, call);
    if (record?.value.state === 'ready') return volumeOf(ref, site, record.value);

    const wanted = JSON.stringify([spec.labels(ref), size, from?.origin]);
    if (record && (record.value.state === 'deleting' || record.value.wanted !== wanted)) {
      await discard({ site, records, record }, call);
      record = undefined;
    }
    const fresh = { group: site.cluster.subvolumeGroup, subvolume: `${name}-${randomBytes(4).toString('hex')}` };
    const blank = { ref, size, path: '', labels: {}, attributes: attributesOf(parameters) };
    const making =
      record ??
      (await records.add(name, { ...blank, state: 'making', wanted, place: fresh, origin: from?.origin }, call));
    const { place, origin } = making.value;
    const path = await fill(site, place, origin, spec, call).catch(async (error: unknown) => {
      // The manager goes on without Hawser, and the retry picks that up.
      const passing = call.signal.aborted || toHawserError(error).code === 'Unavailable';
      if (!passing) await cleanUp(call, (late) => discard({ site, records, record: making }, late));
      throw error;
    });
    const labels = spec.labels(folderVolume(ref, site, path).id);
    const ready = await records.replace(making, { ...blank, state: 'ready', place, path, labels }, call);
    return volumeOf(ref, site, ready.value);
  }

  async get(address: SubvolumeAddress, call: Call): Promise<Volume | undefined> {
    const found = await this.find(address, call);
    return found?.record.value.state === 'ready'
      ? volumeOf(formatRef(address), found.site, found.record.value)
      : undefined;
  }

  async ready(address: SubvolumeAddress, call: Call): Promise<Found> {
    const found = await this.find(address, call);
    if (found?.record.value.state === 'ready') return found;
    throw new NotFound(`Subvolume ${formatRef(address)} does not exist.`);
  }

  async *list(cluster: Cluster, call: Call): AsyncIterable<Volume> {
    for (const site of (await this.sites.of(cluster, call).catch(ignore('EACCES'))) ?? []) {
      for await (const { value } of (await recordsOf(site, call)).permitted(call)) {
        if (value.state === 'ready') yield volumeOf(value.ref, site, value);
      }
    }
  }

  async label(address: SubvolumeAddress, labels: Labels, call: Call): Promise<void> {
    const { records, record } = await this.ready(address, call);
    await records.replace(record, { ...record.value, labels: { ...record.value.labels, ...labels } }, call);
  }

  async delete(address: SubvolumeAddress, call: Call): Promise<void> {
    const found = await this.find(address, call);
    if (found) await discard(found, call);
  }

  async expand(address: SubvolumeAddress, wanted: number, call: Call): Promise<number> {
    const { site, records, record } = await this.ready(address, call);
    const size = Math.max(wanted, record.value.size);
    await new Subvolume(site, record.value.place).setQuota(size, call);
    await records.replace(record, { ...record.value, size }, call);
    return size;
  }

  private async find(address: SubvolumeAddress, call: Call): Promise<Found | undefined> {
    const site = await this.sites.at(address, call);
    if (!site) return undefined;
    const records = await recordsOf(site, call);
    const record = await records.get(address.name, call);
    return record && { site, records, record };
  }
}

/** Makes the subvolume, and returns its path. */
async function fill(
  site: Site,
  place: Place,
  origin: Origin | undefined,
  spec: VolumeSpec<Parameters>,
  call: Call,
): Promise<string> {
  const subvolume = new Subvolume(site, place);
  if (origin) {
    const source = new Subvolume(site, origin.place);
    if (origin.temporary) await source.takeSnapshot(origin.snapshot, call);
    await subvolume.copy(origin.place, origin.snapshot, spec.parameters.pool, call);
    await subvolume.setQuota(spec.size, call);
    if (origin.temporary) await source.removeSnapshot(origin.snapshot, call);
  } else {
    await subvolume.create(spec.size, spec.parameters.pool, call);
  }
  return subvolume.path(call);
}

/** Claims the record first, so that a volume which another controller has finished meanwhile is left alone. */
async function discard({ site, records, record: seen }: Found, call: Call): Promise<void> {
  const record = await records.replace(seen, { ...seen.value, state: 'deleting' }, call);
  const { place, origin } = record.value;
  const subvolume = new Subvolume(site, place);
  if (origin) await subvolume.cancelCopy(call);
  await subvolume.remove(call);
  if (origin?.temporary) await new Subvolume(site, origin.place).removeSnapshot(origin.snapshot, call);
  await records.remove(record, call);
}

async function checkDataPool({ connection, filesystem }: Site, pool: string | undefined, call: Call): Promise<void> {
  if (pool === undefined || filesystem.dataPools.includes((await connection.poolId(pool, call)) ?? -1)) return;
  throw new InvalidArgument(
    `"${pool}" is not a data pool of CephFS ${filesystem.name}. Name one that \`ceph fs ls\` shows, or remove "pool".`,
  );
}

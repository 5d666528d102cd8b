import {
  type Call,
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
import type { Cluster } from '../cluster/clusters.js';
import { type Leftover, Records, type Stored, strings } from '../cluster/records.js';
import { ignore } from '../native/ceph-error.js';
import { CLONE_SNAPSHOT, type Parameters, type SnapshotParameters } from '../parameters.js';
import { type Site, Sites, recordsPool } from './filesystems.js';
import { Subvolume, placeSchema } from './subvolume.js';
import { Subvolumes } from './subvolumes.js';

const recordSchema = z.object({
  ref: z.string(),
  place: placeSchema,
  state: z.enum(['taking', 'ready', 'deleting']),
  size: z.number(),
  createdAt: z.number(),
  labels: strings,
});

type SnapshotRecord = z.infer<typeof recordSchema>;

interface Found {
  readonly site: Site;
  readonly records: Records<SnapshotRecord>;
  readonly record: Stored<SnapshotRecord>;
}

async function recordsOf(site: Site, call: Call): Promise<Records<SnapshotRecord>> {
  return new Records(await recordsPool(site, call), 'hawser.snapshots', recordSchema);
}

function snapshotOf({ ref, size, createdAt, labels }: SnapshotRecord): Snapshot {
  return { ref, kind: 'filesystem', size, createdAt: new Date(createdAt), labels };
}

/** Snapshots and copies of subvolumes. */
export class SubvolumeSnapshots {
  constructor(
    @inject(Sites) private readonly sites: Sites,
    @inject(Subvolumes) private readonly subvolumes: Subvolumes,
  ) {}

  async create(volume: SubvolumeAddress, spec: SnapshotSpec<SnapshotParameters>, call: Call): Promise<Snapshot> {
    const { site, record: source } = await this.subvolumes.ready(volume, call);
    const name = `${spec.parameters.snapshotNamePrefix ?? ''}${spec.name}`;
    const ref = newRef({ ...volume, cluster: site.cluster.id, filesystem: site.filesystem.id, name });
    const records = await recordsOf(site, call);
    const earlier = await records.get(name, call);
    if (earlier?.value.state === 'ready') return snapshotOf(earlier.value);
    if (earlier) await discard({ site, records, record: earlier }, call);

    const { place, size } = source.value;
    const value = { ref, place, size, createdAt: Date.now(), labels: spec.labels(ref) };
    const record = await records.add(name, { ...value, state: 'taking' }, call);
    await new Subvolume(site, place).takeSnapshot(name, call).catch(async (error: unknown) => {
      // A manager that did not answer will not answer this either, and the retry starts by doing it.
      if (!(error instanceof Unavailable)) await cleanUp(call, (late) => discard({ site, records, record }, late));
      throw error;
    });
    return snapshotOf((await records.replace(record, { ...value, state: 'ready' }, call)).value);
  }

  async get(address: SubvolumeAddress, call: Call): Promise<Snapshot | undefined> {
    const { value } = (await this.find(address, call))?.record ?? {};
    return value?.state === 'ready' ? snapshotOf(value) : undefined;
  }

  async *list(cluster: Cluster, call: Call): AsyncIterable<Snapshot> {
    for (const site of (await this.sites.of(cluster, call).catch(ignore('EACCES'))) ?? []) {
      for await (const { value } of (await recordsOf(site, call)).permitted(call))
        if (value.state === 'ready') yield snapshotOf(value);
    }
  }

  async *leftovers(cluster: Cluster, call: Call): AsyncIterable<Leftover> {
    for (const site of (await this.sites.of(cluster, call).catch(ignore('EACCES'))) ?? []) {
      const records = await recordsOf(site, call);
      for await (const record of records.permitted(call)) {
        const { state, ref } = record.value;
        if (state !== 'ready')
          yield { name: ref, state: record.text, discard: () => discard({ site, records, record }, call) };
      }
    }
  }

  async delete(address: SubvolumeAddress, call: Call): Promise<void> {
    const found = await this.find(address, call);
    if (found) await discard(found, call);
  }

  async restore(address: SubvolumeAddress, spec: VolumeSpec<Parameters>, call: Call): Promise<Volume> {
    const found = await this.find(address, call);
    if (found?.record.value.state !== 'ready') throw new NotFound(`Snapshot ${formatRef(address)} does not exist.`);
    const origin = { place: found.record.value.place, snapshot: address.name, temporary: false };
    return this.subvolumes.create(spec, call, { site: found.site, origin });
  }

  async clone(address: SubvolumeAddress, spec: VolumeSpec<Parameters>, call: Call): Promise<Volume> {
    const { site, record } = await this.subvolumes.ready(address, call);
    const origin = { place: record.value.place, snapshot: `${CLONE_SNAPSHOT}${spec.name}`, temporary: true };
    return this.subvolumes.create(spec, call, { site, origin });
  }

  private async find(address: SubvolumeAddress, call: Call): Promise<Found | undefined> {
    const site = await this.sites.at(address, call);
    const records = site && (await recordsOf(site, call));
    const record = await records?.get(address.name, call);
    return site && records && record && { site, records, record };
  }
}

/** Claims the record first, so that a snapshot which another controller has finished meanwhile is left alone. */
async function discard({ site, records, record: seen }: Found, call: Call): Promise<void> {
  const record = await records.replace(seen, { ...seen.value, state: 'deleting' }, call);
  await new Subvolume(site, record.value.place).removeSnapshot(record.name, call);
  await records.remove(record, call);
}

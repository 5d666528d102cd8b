import { randomBytes } from 'node:crypto';
import {
  type Call,
  InvalidArgument,
  type Labels,
  Machine,
  NotFound,
  type Ref,
  Refused,
  type Volume,
  type VolumeSpec,
  inject,
  messageOf,
  toHawserError,
} from '@hawser/sdk';
import { cleanUp } from '@hawser/sdk/util';
import { type SubvolumeAddress, formatRef, newRef } from '../address.js';
import { type Cluster, reportedName } from '../cluster/clusters.js';
import { listPools, refuseIfFull } from '../cluster/maps.js';
import type { Leftover } from '../cluster/records.js';
import { Freeing } from '../freeing.js';
import { ignore } from '../native/ceph-error.js';
import { type Parameters, attributesOf, clusterOf } from '../parameters.js';
import { type Site, Sites } from './filesystems.js';
import { growSubvolume } from './quota.js';
import { HalfMade, type Place, Subvolume } from './subvolume.js';
import {
  type Found,
  type Origin,
  type VolumeRecord,
  discardVolume,
  lacksPath,
  removeSubvolume,
  repairPath,
  volumeRecords,
} from './volume-records.js';

const NO_PATH =
  "It was made while Ceph's manager did not answer, and has no path. A controller repairs that if its subvolume " +
  "exists. Otherwise delete it, and look in the filesystem's root for what its pods wrote.";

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

function volumeOf(ref: Ref, site: Site, record: VolumeRecord): Volume {
  const { path, size, labels, attributes } = record;
  const volume = { ...folderVolume(ref, site, path), size, labels, attributes };
  return lacksPath(record) ? { ...volume, problem: NO_PATH } : volume;
}

/** Volumes that are CephFS subvolumes. */
export class Subvolumes {
  constructor(
    @inject(Sites) private readonly sites: Sites,
    @inject(Machine) private readonly machine: Machine,
    @inject(Freeing) private readonly freeing: Freeing,
  ) {}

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
    const records = await volumeRecords(site, call);
    let record = await records.get(name, call);
    if (record && lacksPath(record.value)) {
      // The request that made it may never have reached the manager.
      if (!from) await new Subvolume(site, record.value.place).create(parameters.pool, call);
      ({ record } = await repairPath({ site, records, record }, call));
    }
    if (record?.value.state === 'ready') return volumeOf(ref, site, record.value);

    const wanted = JSON.stringify([spec.labels(ref), size, from?.origin]);
    if (record && (record.value.state === 'deleting' || record.value.wanted !== wanted)) {
      await discardVolume({ site, records, record }, call);
      record = undefined;
    }
    if (!record) await checkRoom(site, parameters.pool, call);
    const fresh = { group: site.cluster.subvolumeGroup, subvolume: `${name}-${randomBytes(4).toString('hex')}` };
    const blank = { ref, size, path: '', labels: {}, attributes: attributesOf(parameters) };
    const making =
      record ??
      (await records.add(name, { ...blank, state: 'making', wanted, place: fresh, origin: from?.origin }, call));
    const { place, origin } = making.value;
    const path = await fill(site, place, origin, spec, call).catch(async (error: unknown) => {
      // The manager goes on without Hawser, and the retry picks that up.
      const passing = call.signal.aborted || toHawserError(error).code === 'Unavailable';
      if (!passing || error instanceof HalfMade)
        await cleanUp(call, (late) => discardVolume({ site, records, record: making }, late));
      throw error;
    });
    const labels = spec.labels(folderVolume(ref, site, path).id);
    const ready = await records
      .replace(making, { ...blank, state: 'ready', place, path, labels }, call)
      .catch(async (error: unknown) => {
        await cleanUp(call, (late) => undoLateWork({ site, records, record: making }, late));
        throw error;
      });
    return volumeOf(ref, site, ready.value);
  }

  async get(address: SubvolumeAddress, call: Call): Promise<Volume | undefined> {
    const found = await this.repaired(await this.find(address, call), call);
    return found?.record.value.state === 'ready'
      ? volumeOf(formatRef(address), found.site, found.record.value)
      : undefined;
  }

  async ready(address: SubvolumeAddress, call: Call): Promise<Found> {
    const found = await this.repaired(await this.find(address, call), call);
    if (found?.record.value.state !== 'ready') throw new NotFound(`Subvolume ${formatRef(address)} does not exist.`);
    if (lacksPath(found.record.value)) throw new Refused(`Volume ${formatRef(address)} cannot be used. ${NO_PATH}`);
    return found;
  }

  async *list(cluster: Cluster, call: Call): AsyncIterable<Volume> {
    for (const site of (await this.sites.of(cluster, call).catch(ignore('EACCES'))) ?? []) {
      for await (const { value } of (await volumeRecords(site, call)).permitted(call)) {
        if (value.state === 'ready') yield volumeOf(value.ref, site, value);
      }
    }
  }

  /** Unfinished volumes that the manager is not copying. On the way, repairs those with no path. */
  async *leftovers(cluster: Cluster, call: Call): AsyncIterable<Leftover> {
    for (const site of (await this.sites.of(cluster, call).catch(ignore('EACCES'))) ?? []) {
      const records = await volumeRecords(site, call);
      for await (const record of records.permitted(call)) {
        const [found, { state, ref, place, origin }] = [{ site, records, record }, record.value];
        if (state === 'ready') await this.repaired(found, call);
        else if (state === 'deleting' || !origin || !(await willBeCopied(new Subvolume(site, place), origin, call))) {
          yield { name: ref, state: record.text, discard: () => this.discard(found, call) };
        }
      }
    }
  }

  async label(address: SubvolumeAddress, labels: Labels, call: Call): Promise<void> {
    const { records, record } = await this.ready(address, call);
    await records.replace(record, { ...record.value, labels: { ...record.value.labels, ...labels } }, call);
  }

  async delete(address: SubvolumeAddress, call: Call): Promise<void> {
    const found = await this.find(address, call);
    if (found) await this.discard(found, call);
  }

  async expand(address: SubvolumeAddress, wanted: number, call: Call): Promise<number> {
    return growSubvolume(await this.ready(address, call), wanted, call);
  }

  private async discard(found: Found, call: Call): Promise<void> {
    await discardVolume(found, call);
    this.freeing.expectPurge(found.site);
  }

  /** A node has no right to ask the manager. */
  private async repaired(found: Found | undefined, call: Call): Promise<Found | undefined> {
    if (!found || !lacksPath(found.record.value) || this.machine.role === 'node') return found;
    return repairPath(found, call).catch((error: unknown) => {
      call.log.warn('A CephFS volume has no path, and was not repaired.', { error: messageOf(error) });
      return found;
    });
  }

  private async find(address: SubvolumeAddress, call: Call): Promise<Found | undefined> {
    const site = await this.sites.at(address, call);
    if (!site) return undefined;
    const records = await volumeRecords(site, call);
    const record = await records.get(address.name, call);
    return record && { site, records, record };
  }
}

async function willBeCopied(copy: Subvolume, { place, snapshot }: Origin, call: Call): Promise<boolean> {
  return (await copy.isBeingCopied(call)) && !(await copy.seemsLost(place, snapshot, call));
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
    // A retry needs no snapshot once the copy has begun, and its source may be gone by then.
    if (origin.temporary && !(await subvolume.hasBegunAsCopy(call))) await source.takeSnapshot(origin.snapshot, call);
    await subvolume.copy(origin.place, origin.snapshot, spec.parameters.pool, call);
    if (origin.temporary) await source.removeSnapshot(origin.snapshot, call);
  } else {
    await subvolume.create(spec.parameters.pool, call);
  }
  return subvolume.finish(spec.size, call);
}

/** Another controller has finished or discarded the volume, perhaps before this one's commands reached the manager. */
async function undoLateWork({ site, records, record: making }: Found, call: Call): Promise<void> {
  const record = await records.get(making.name, call);
  if (record?.value.place.subvolume !== making.value.place.subvolume) await removeSubvolume(site, making.value, call);
  else if (record.value.state === 'ready') await growSubvolume({ site, records, record }, 0, call);
}

async function checkDataPool({ connection, filesystem }: Site, pool: string | undefined, call: Call): Promise<void> {
  if (pool === undefined || filesystem.dataPools.includes((await connection.poolId(pool, call)) ?? -1)) return;
  throw new InvalidArgument(
    `"${pool}" is not a data pool of CephFS ${filesystem.name}. Name one that \`ceph fs ls\` shows, or remove "pool".`,
  );
}

/** The manager would make the subvolume all the same, or wait for room with every other command behind it. */
async function checkRoom({ connection, filesystem }: Site, named: string | undefined, call: Call): Promise<void> {
  for (const entry of await listPools(connection, call)) {
    const holdsData = named === undefined ? entry.pool === filesystem.dataPools[0] : entry.pool_name === named;
    if (holdsData || entry.pool === filesystem.metadataPool) refuseIfFull(entry);
  }
}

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
import { listPools, refuseIfFull } from '../cluster/maps.js';
import type { UnfinishedItem } from '../cluster/records.js';
import { type CephCluster, reportedName } from '../cluster/registry.js';
import { ignore, isWriteConflict } from '../native/ceph-error.js';
import { type Parameters, attributesOf, clusterOf } from '../parameters.js';
import { PendingDeletions } from '../pending-deletions.js';
import { type FilesystemContext, FilesystemFinder, journalPool } from './filesystems.js';
import { OtherClients } from './other-clients.js';
import { growSubvolume } from './quota.js';
import { BLOCK, IncompleteSubvolume, SubvolumeCommands, type SubvolumeLocation } from './subvolume-commands.js';
import { splitAtSnapshot, viewId } from './views.js';
import {
  type Origin,
  type StoredVolume,
  type VolumeRecord,
  allVolumeRecords,
  discardVolume,
  foreignVolumeRecords,
  lacksPath,
  removeSubvolume,
  repairPath,
  volumeRecords,
} from './volume-records.js';

const NO_PATH =
  "It was made while Ceph's manager did not answer, and has no path. A controller repairs that if its subvolume " +
  "exists. Otherwise delete it, and look in the filesystem's root for what its pods wrote.";

/** A folder as a volume. A static volume that names a subvolume's path gets the subvolume's id. */
export function folderVolume(ref: Ref, { cluster, connection, filesystem }: FilesystemContext, path: string): Volume {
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

function volumeOf(ref: Ref, context: FilesystemContext, record: VolumeRecord): Volume {
  const { path, size, labels, place } = record;
  // For people to read, under ceph-csi's names. The ref alone says what is mounted.
  const attributes = {
    ...record.attributes,
    fsName: context.filesystem.name,
    subvolumeName: place.subvolume,
    subvolumePath: path,
  };
  const view = splitAtSnapshot(path).below !== undefined && { id: viewId(context, place) };
  const volume = { ...folderVolume(ref, context, path), ...view, size, labels, attributes };
  return lacksPath(record) ? { ...volume, problem: NO_PATH } : volume;
}

/** Volumes that are CephFS subvolumes. */
export class Subvolumes {
  constructor(
    @inject(FilesystemFinder) private readonly filesystems: FilesystemFinder,
    @inject(Machine) private readonly machine: Machine,
    @inject(PendingDeletions) private readonly deletions: PendingDeletions,
    @inject(OtherClients) private readonly otherClients: OtherClients,
  ) {}

  async create(
    spec: VolumeSpec<Parameters>,
    call: Call,
    from?: { context: FilesystemContext; origin: Origin },
  ): Promise<Volume> {
    const { parameters, size } = spec;
    const context = await this.filesystems.named(clusterOf(parameters), parameters.fsName, call);
    if (
      from &&
      (from.context.connection.fsid !== context.connection.fsid || from.context.filesystem.id !== context.filesystem.id)
    ) {
      throw new InvalidArgument(
        `A copy must be in its origin's filesystem, ${from.context.filesystem.name}. Use a class with that fsName.`,
      );
    }
    await checkDataPool(context, parameters.pool, call);
    const name = `${parameters.volumeNamePrefix ?? ''}${spec.name}`;
    const ref = newRef({ type: 'subvolume', cluster: context.cluster.id, filesystem: context.filesystem.id, name });
    const records = await volumeRecords(context, call);
    let record = await records.get(name, call);
    if (record && lacksPath(record.value)) {
      // The request that made it may never have reached the manager.
      if (!from) await new SubvolumeCommands(context, record.value.place).create(parameters.pool, call);
      ({ record } = await repairPath({ context, records, record }, call));
    }
    if (record?.value.state === 'ready') return volumeOf(ref, context, record.value);

    const wanted = JSON.stringify([spec.labels(ref), size, from?.origin]);
    if (record && (record.value.state === 'deleting' || record.value.wanted !== wanted)) {
      await discardVolume({ context, records, record }, call);
      record = undefined;
    }
    if (!record) await checkFreeSpace(context, parameters.pool, call);
    const fresh = { group: context.cluster.subvolumeGroup, subvolume: `${name}-${randomBytes(4).toString('hex')}` };
    const blank = { ref, size, path: '', labels: {}, attributes: attributesOf(parameters) };
    const pending =
      record ??
      (await records.add(name, { ...blank, state: 'making', wanted, place: fresh, origin: from?.origin }, call));
    const { place, origin } = pending.value;
    const path = await createSubvolume(context, place, origin, spec, call).catch(async (error: unknown) => {
      // After a temporary failure the manager keeps working, and the retry resumes from there. A cancelled job has none.
      const cancelled = call.signal.reason instanceof Refused;
      const temporary = !cancelled && (call.signal.aborted || toHawserError(error).code === 'Unavailable');
      if (!temporary || error instanceof IncompleteSubvolume)
        await cleanUp(call, (cleanupCall) => discardVolume({ context, records, record: pending }, cleanupCall));
      throw error;
    });
    const labels = spec.labels(folderVolume(ref, context, path).id);
    const ready = await records
      .replace(pending, { ...blank, state: 'ready', place, path, labels }, call)
      .catch(async (error: unknown) => {
        await cleanUp(call, (cleanupCall) => undoLateWork({ context, records, record: pending }, cleanupCall));
        throw error;
      });
    return volumeOf(ref, context, ready.value);
  }

  async get(address: SubvolumeAddress, call: Call): Promise<Volume | undefined> {
    const found = await this.current(address, call);
    return found?.record.value.state === 'ready'
      ? volumeOf(formatRef(address), found.context, found.record.value)
      : undefined;
  }

  async ready(address: SubvolumeAddress, call: Call): Promise<StoredVolume> {
    const found = await this.current(address, call);
    if (found?.record.value.state !== 'ready') throw new NotFound(`Subvolume ${formatRef(address)} does not exist.`);
    if (lacksPath(found.record.value)) throw new Refused(`Volume ${formatRef(address)} cannot be used. ${NO_PATH}`);
    return found;
  }

  async *list(cluster: CephCluster, call: Call): AsyncIterable<Volume> {
    for (const context of (await this.filesystems.of(cluster, call).catch(ignore('EACCES'))) ?? []) {
      for await (const { value } of allVolumeRecords(context, call)) {
        if (value.state === 'ready') yield volumeOf(value.ref, context, value);
      }
    }
  }

  /** The unfinished volumes that the manager is not copying. Also repairs the volumes that have no path. */
  async *listUnfinished(cluster: CephCluster, call: Call): AsyncIterable<UnfinishedItem> {
    for (const context of (await this.filesystems.of(cluster, call).catch(ignore('EACCES'))) ?? []) {
      const records = await volumeRecords(context, call);
      for await (const record of records.allIfPermitted(call)) {
        const [found, { state, ref, place, origin }] = [{ context, records, record }, record.value];
        if (state === 'ready') await this.repaired(found, call);
        else if (
          state === 'deleting' ||
          !origin ||
          !(await willBeCopied(new SubvolumeCommands(context, place), origin, call))
        ) {
          yield { name: ref, fingerprint: record.text, discard: () => this.discard(found, call) };
        }
      }
    }
  }

  async label(address: SubvolumeAddress, labels: Labels, call: Call): Promise<void> {
    const { records, record } = await this.ready(address, call);
    await records
      .replace(record, { ...record.value, labels: { ...record.value.labels, ...labels } }, call)
      .catch((error: unknown) => {
        if (isWriteConflict(error)) return this.label(address, labels, call);
        throw error;
      });
  }

  async delete(address: SubvolumeAddress, call: Call): Promise<void> {
    const found = await this.find(address, call);
    if (!found) return;
    const { state, path } = found.record.value;
    if (address.inJournal && state === 'ready')
      await this.otherClients.refuse(found.context, path, () => Promise.resolve(false), call);
    await this.discard(found, call);
  }

  async expand(address: SubvolumeAddress, wanted: number, call: Call): Promise<number> {
    return growSubvolume(await this.ready(address, call), wanted, call);
  }

  private async discard(found: StoredVolume, call: Call): Promise<void> {
    await discardVolume(found, call);
    this.deletions.expectPurge(found.context);
  }

  /** ceph-csi may have grown a volume while it had it back. The size is only reported, so a manager that is away stops nothing. */
  private async current(address: SubvolumeAddress, call: Call): Promise<StoredVolume | undefined> {
    const found = await this.repaired(await this.find(address, call), call);
    if (!address.inJournal || found?.record.value.state !== 'ready' || this.machine.role === 'node') return found;
    const { context, record } = found;
    const asking = new SubvolumeCommands(context, record.value.place).describe(call);
    const { quota = 0 } = (await asking.catch(ignore('EACCES', 'ETIMEDOUT', 'EAGAIN'))) ?? {};
    if (quota <= Math.ceil(record.value.size / BLOCK) * BLOCK) return found;
    return { ...found, record: { ...record, value: { ...record.value, size: quota } } };
  }

  /** A node has no right to ask the manager. */
  private async repaired(found: StoredVolume | undefined, call: Call): Promise<StoredVolume | undefined> {
    if (!found || !lacksPath(found.record.value) || this.machine.role === 'node') return found;
    return repairPath(found, call).catch((error: unknown) => {
      call.log.warn('A CephFS volume has no path, and was not repaired.', { error: messageOf(error) });
      return found;
    });
  }

  private async find(address: SubvolumeAddress, call: Call): Promise<StoredVolume | undefined> {
    const context = await this.filesystems.at(address, call);
    if (!context) return undefined;
    const records = address.inJournal
      ? foreignVolumeRecords(await journalPool(context, call), address.name)
      : await volumeRecords(context, call);
    const record = await records.get(address.name, call);
    return record && { context, records, record };
  }
}

async function willBeCopied(copy: SubvolumeCommands, { place, snapshot }: Origin, call: Call): Promise<boolean> {
  return (await copy.isBeingCopied(call)) && !(await copy.seemsLost(place, snapshot, call));
}

/** Makes the subvolume, and returns its path. */
async function createSubvolume(
  context: FilesystemContext,
  place: SubvolumeLocation,
  origin: Origin | undefined,
  spec: VolumeSpec<Parameters>,
  call: Call,
): Promise<string> {
  const subvolume = new SubvolumeCommands(context, place);
  if (origin) {
    const originSubvolume = new SubvolumeCommands(context, origin.place);
    // A retry needs no snapshot once the copy has begun, and its origin may be gone by then.
    if (origin.temporary && !(await subvolume.hasBegunAsCopy(call)))
      await originSubvolume.takeSnapshot(origin.snapshot, call);
    await subvolume.copy(origin.place, origin.snapshot, spec.parameters.pool, call);
    if (origin.temporary) await originSubvolume.removeSnapshot(origin.snapshot, call);
  } else {
    await subvolume.create(spec.parameters.pool, call);
  }
  const path = await subvolume.finish(spec.size, call);
  if (spec.claim) await subvolume.nameClaim(spec.claim, call);
  return path;
}

/**
 * Another controller has finished or discarded the volume, and this one's commands may have reached the manager after
 * that. Removes the subvolume that they recreated, or restores the quota that they lowered.
 */
async function undoLateWork({ context, records, record: pending }: StoredVolume, call: Call): Promise<void> {
  const record = await records.get(pending.name, call);
  if (record?.value.place.subvolume !== pending.value.place.subvolume)
    await removeSubvolume(context, pending.value, call);
  else if (record.value.state === 'ready') await growSubvolume({ context, records, record }, 0, call);
}

async function checkDataPool(
  { connection, filesystem }: FilesystemContext,
  pool: string | undefined,
  call: Call,
): Promise<void> {
  if (pool === undefined || filesystem.dataPools.includes((await connection.poolId(pool, call)) ?? -1)) return;
  throw new InvalidArgument(
    `"${pool}" is not a data pool of CephFS ${filesystem.name}. Name one that \`ceph fs ls\` shows, or remove "pool".`,
  );
}

/** In a full pool the manager would create the subvolume anyway, or wait for space and block every other command. */
async function checkFreeSpace(
  { connection, filesystem }: FilesystemContext,
  named: string | undefined,
  call: Call,
): Promise<void> {
  for (const entry of await listPools(connection, call)) {
    const holdsData = named === undefined ? entry.pool === filesystem.dataPools[0] : entry.pool_name === named;
    if (holdsData || entry.pool === filesystem.metadataPool) refuseIfFull(entry);
  }
}

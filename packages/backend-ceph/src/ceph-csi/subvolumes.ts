import { type Attributes, type Call, type Labels, Machine, Unavailable, inject, z } from '@hawser/sdk';
import { formatRef } from '../address.js';
import { type FilesystemContext, FilesystemFinder, journalPool } from '../cephfs/filesystems.js';
import { foreignSnapshotRecords } from '../cephfs/snapshots.js';
import { SubvolumeCommands, type SubvolumeLocation } from '../cephfs/subvolume-commands.js';
import { discardVolume, foreignVolumeRecords } from '../cephfs/volume-records.js';
import { ignore } from '../native/ceph-error.js';
import { type Pool, change } from '../native/pool.js';
import { attachSettingsOf } from '../parameters.js';
import { withFenceableMounter } from './attributes.js';
import { type JournalEntry, allKeys, notTakenOver, refuseGroupMember } from './journal.js';
import type { CsiStorage, Found, Subject } from './storage.js';

const groupsSchema = z.array(z.object({ name: z.string() }));

/** The object whose keys are the handles of a snapshot and of its shallow volumes. */
function referencesOf({ foreign }: Subject): string {
  return `rt-backingsnapshot-${foreign.handle}`;
}

/** The volumes and snapshots of `cephfs.csi.ceph.com`. The manager is not asked about one that was adopted, since a node may not. */
export class CsiSubvolumes implements CsiStorage {
  constructor(
    @inject(FilesystemFinder) private readonly filesystems: FilesystemFinder,
    @inject(Machine) private readonly machine: Machine,
  ) {}

  async journalPool(subject: Subject, call: Call): Promise<Pool | undefined> {
    const context = await this.contextOf(subject, call);
    return context && journalPool(context, call);
  }

  async exists(subject: Subject, _pool: Pool, name: string, call: Call): Promise<boolean> {
    if (this.machine.role === 'node' || subject.foreign.kind !== 'volume') return false;
    const place = { group: subject.cluster.subvolumeGroup, subvolume: name };
    return (await new SubvolumeCommands(await this.require(subject, call), place).describe(call))?.path !== undefined;
  }

  async find(subject: Subject, entry: JournalEntry, call: Call, attributes?: Attributes): Promise<Found | undefined> {
    const { foreign, cluster, location } = subject;
    if (entry.kms !== undefined) throw notTakenOver(foreign, 'its files are encrypted, and Hawser opens only LUKS');
    const context = await this.require(subject, call);
    const address = { cluster: cluster.id, filesystem: location, name: entry.name, inJournal: true };
    const ref = formatRef({ type: 'subvolume', ...address });
    if (foreign.kind === 'snapshot') return findSnapshot(subject, context, entry, ref, call);
    const found = await findVolume(subject, context, entry, ref, call);
    const { mounter, tryOtherMounters } = attachSettingsOf(withFenceableMounter(attributes ?? {}));
    const parameters = { clusterID: cluster.id, fsName: context.filesystem.name, mounter, tryOtherMounters };
    return found && { ...found, parameters };
  }

  async clear(subject: Subject, entry: JournalEntry, call: Call): Promise<boolean> {
    const { pool, name } = entry;
    const context = await this.require(subject, call);
    if (entry.kind === 'volume') {
      const records = foreignVolumeRecords(pool, name);
      const record = await records.get(name, call);
      if (record?.value.state === 'deleting') await discardVolume({ context, records, record }, call);
      const place = record?.value.place ?? placeOf(subject, entry);
      return (await describe(subject, context, place, call))?.path === undefined;
    }
    await refuseShallowVolumes(subject, pool, call);
    const record = await foreignSnapshotRecords(pool, name).get(name, call);
    const place = record?.value.place ?? placeOf(subject, entry);
    const subvolume = new SubvolumeCommands(context, place);
    if (record?.value.state === 'deleting') await subvolume.removeSnapshot(name, call);
    if ((await describe(subject, context, place, call)) && (await subvolume.snapshotTime(name, call))) return false;
    await pool.write(referencesOf(subject), [change.remove], call).catch(ignore('ENOENT'));
    return true;
  }

  private async contextOf({ cluster, location }: Subject, call: Call): Promise<FilesystemContext | undefined> {
    return (await this.filesystems.of(cluster, call)).find(({ filesystem }) => filesystem.id === location);
  }

  private async require(subject: Subject, call: Call): Promise<FilesystemContext> {
    const context = await this.contextOf(subject, call);
    if (context) return context;
    throw new Unavailable(`The filesystem of ${subject.foreign.handle} has just been removed. Try again.`);
  }
}

async function findVolume(
  subject: Subject,
  context: FilesystemContext,
  entry: JournalEntry,
  ref: string,
  call: Call,
): Promise<Found | undefined> {
  const records = foreignVolumeRecords(entry.pool, entry.name);
  const record = await records.get(entry.name, call);
  if (record) return record.value.state === 'ready' ? adopted(ref) : undefined;
  const place = placeOf(subject, entry);
  const { path, quota: size = 0 } = (await describe(subject, context, place, call)) ?? {};
  if (path === undefined) return undefined;
  const adopt = (labels: Labels): Promise<void> =>
    records.addIfMissing(entry.name, { ref, state: 'ready', place, path, size, labels, attributes: {} }, call);
  return { ref, adopt };
}

async function findSnapshot(
  subject: Subject,
  context: FilesystemContext,
  entry: JournalEntry,
  ref: string,
  call: Call,
): Promise<Found | undefined> {
  const { pool, name } = entry;
  await refuseShallowVolumes(subject, pool, call);
  const records = foreignSnapshotRecords(pool, name);
  const record = await records.get(name, call);
  if (record) return record.value.state === 'ready' ? adopted(ref) : undefined;
  await refuseGroupMember(entry, subject.foreign, subject.cluster, call);
  const place = placeOf(subject, entry);
  const subvolume = await describe(subject, context, place, call);
  const taken = subvolume && (await new SubvolumeCommands(context, place).snapshotTime(name, call));
  if (!taken) return undefined;
  // The manager does not tell a snapshot's quota, but gives it to each copy. As in ceph-csi, the subvolume's stands for it.
  const value = { ref, place, size: subvolume.quota, createdAt: taken.getTime() };
  return { ref, adopt: (labels) => records.addIfMissing(name, { ...value, state: 'ready', labels }, call) };
}

function adopted(ref: string): Found {
  return { ref, adopt: () => Promise.resolve() };
}

function placeOf({ foreign, cluster }: Subject, { kind, name, source }: JournalEntry): SubvolumeLocation {
  const subvolume = kind === 'volume' ? name : source;
  if (subvolume === undefined) throw notTakenOver(foreign, "ceph-csi's journal does not name its subvolume");
  return { group: cluster.subvolumeGroup, subvolume };
}

/** The journal does not name the group. With a wrong one in the list of clusters, every subvolume would seem to be gone. */
async function describe(
  { foreign, cluster }: Subject,
  context: FilesystemContext,
  place: SubvolumeLocation,
  call: Call,
): ReturnType<SubvolumeCommands['describe']> {
  const found = await new SubvolumeCommands(context, place).describe(call);
  if (found) return found;
  const list = { prefix: 'fs subvolumegroup ls', vol_name: context.filesystem.name };
  for (const { name: group } of await context.connection.query('mgr', list, groupsSchema, call)) {
    // The manager's own folders start with an underscore, and some releases list them.
    if (group === place.group || group.startsWith('_')) continue;
    if (!(await new SubvolumeCommands(context, { ...place, group }).describe(call))) continue;
    const remedy = `Correct "cephFS.subvolumeGroup" of cluster ${cluster.id}.`;
    throw notTakenOver(foreign, `its subvolume is in the group "${group}", and not in "${place.group}"`, remedy);
  }
  return undefined;
}

async function refuseShallowVolumes(subject: Subject, pool: Pool, call: Call): Promise<void> {
  const { foreign } = subject;
  const user = [...(await allKeys(pool, referencesOf(subject), '', call)).keys()].find((key) => key !== foreign.handle);
  if (user === undefined) return;
  const remedy = 'Delete its shallow volumes with ceph-csi first.';
  throw notTakenOver(foreign, `the shallow volume ${user} shows it ("backingSnapshot")`, remedy);
}

// ceph-csi's records. Each volume and snapshot has an object that is named for its UUID, with a few keys. A directory
// maps the name that each was requested by to that UUID.
import { type Call, type ForeignHandle, Refused, z } from '@hawser/sdk';
import { OmapRecords, type Stored } from '../cluster/records.js';
import type { CephCluster } from '../cluster/registry.js';
import { ignore } from '../native/ceph-error.js';
import { Pool, change } from '../native/pool.js';
import { uuidIn } from './handle.js';

type Kind = ForeignHandle['kind'];

const LAYOUT = {
  volume: { prefix: 'csi.volume.', directory: 'csi.volumes', defaultName: 'csi-vol-' },
  snapshot: { prefix: 'csi.snap.', directory: 'csi.snaps', defaultName: 'csi-snap-' },
};
const GROUP_PREFIX = 'csi.volume.group.';
const PAGE = 64;

const plain = z.string().regex(/^\w[\w.-]*$/);
const keysSchema = z
  .object({
    'csi.volname': z.string(),
    'csi.snapname': z.string(),
    'csi.imagename': plain,
    'csi.imageid': z.string(),
    'csi.source': plain,
    'csi.journalpool': z.string().regex(/^0{8}[\da-f]{8}$/),
    'csi.volume.owner': z.string(),
    'csi.volume.encryptKMS': z.string(),
    'csi.volume.encryptionType': z.string(),
  })
  .partial();

/** Keys that Hawser knows, and cannot serve. */
const UNSUPPORTED: readonly (readonly [RegExp, string])[] = [
  [/\.backingsnapshotid$/, 'it is a shallow volume, which only shows a snapshot ("backingSnapshot")'],
  [/\.groupid$/, 'it is in a volume group or a group snapshot'],
];

/** What ceph-csi has recorded of one volume or snapshot. */
export interface JournalEntry {
  readonly pool: Pool;
  readonly kind: Kind;
  readonly uuid: string;
  /** Such as `pvc-UID`. */
  readonly request: string | undefined;
  /** That of the image, the subvolume or the snapshot. */
  readonly name: string;
  readonly imageId: string | undefined;
  /** The name of a snapshot's image or subvolume. */
  readonly source: string | undefined;
  /** The pool that has its directory. It is another one if the class chose pools by topology. */
  readonly directoryPool: number;
  /** The `encryptionKMSID`, if it is encrypted. */
  readonly kms: string | undefined;
}

export function notTakenOver({ kind, handle }: ForeignHandle, reason: string, remedy = ''): Refused {
  return new Refused(
    `The ${kind} ${handle} is not taken over, and is left alone, because ${reason}. ${remedy || 'Keep it with ceph-csi, or copy its data.'}`,
  );
}

/** The name of what has no prefix of its class's. The first releases of ceph-csi recorded no other. */
export function defaultName(kind: Kind, uuid: string): string {
  return LAYOUT[kind].defaultName + uuid;
}

/** Throws `Refused` for an entry that says anything which Hawser does not know or cannot serve. */
export async function readEntry(
  pool: Pool,
  foreign: ForeignHandle,
  uuid: string,
  call: Call,
): Promise<JournalEntry | undefined> {
  const { kind } = foreign;
  const object = LAYOUT[kind].prefix + uuid;
  // The handle of a filesystem may have the number of an erasure-coded pool, which can hold no keys.
  const all = await allKeys(pool, object, 'csi.', call).catch(ignore('EOPNOTSUPP'));
  if (!all?.size) return undefined;
  for (const key of all.keys()) {
    if (Object.hasOwn(keysSchema.shape, key)) continue;
    const known = UNSUPPORTED.find(([pattern]) => pattern.test(key))?.[1];
    throw notTakenOver(foreign, known ?? `${pool.path(object)} has the key "${key}", which Hawser does not know`);
  }
  const keys = keysSchema.safeParse(Object.fromEntries(all)).data;
  const name = keys?.['csi.imagename'] ?? defaultName(kind, uuid);
  if (!keys || uuidIn(name) !== uuid)
    throw notTakenOver(foreign, `${pool.path(object)} has a name or a pool that ceph-csi would not have written`);
  // Before there was a choice, no type was recorded.
  const { 'csi.volume.encryptionType': type = 'block', 'csi.journalpool': directoryPool } = keys;
  if (type !== 'block') throw notTakenOver(foreign, `its "encryptionType" is "${type}", and Hawser opens only LUKS`);
  const home = directoryPool === undefined ? pool.id : parseInt(directoryPool, 16);
  const imageId = keys['csi.imageid'] ?? (home === pool.id ? undefined : await imageIdIn(home, pool, object, call));
  return {
    pool,
    kind,
    uuid,
    request: keys[kind === 'volume' ? 'csi.volname' : 'csi.snapname'],
    name,
    imageId: imageId || undefined,
    source: keys['csi.source'],
    directoryPool: home,
    kms: keys['csi.volume.encryptKMS'] || undefined,
  };
}

/** ceph-csi writes an image's id beside the directory, to an object with the name of its entry. */
async function imageIdIn(
  home: number,
  { connection, namespace }: Pool,
  object: string,
  call: Call,
): Promise<string | undefined> {
  const pool = await Pool.open(connection, home, namespace, call);
  // A node may have no rights there.
  return (pool && (await allKeys(pool, object, 'csi.', call).catch(ignore('EPERM'))))?.get('csi.imageid');
}

/** The entry's own object goes last, because a retry needs it to find the rest. */
export async function removeEntry(entry: JournalEntry, cluster: CephCluster, call: Call): Promise<void> {
  const { pool, kind, uuid, request } = entry;
  const { prefix, directory } = LAYOUT[kind];
  const home = await Pool.open(pool.connection, entry.directoryPool, pool.namespace, call);
  if (home && request !== undefined) {
    // The name may have been requested again since, and then stands for another UUID.
    const value = home.id === pool.id ? uuid : `${pool.id.toString(16).padStart(16, '0')}/${uuid}`;
    const changes = [change.mustExist, change.expectKey(prefix + request, value), change.removeKey(prefix + request)];
    await home.write(directoryOf(directory, cluster), changes, call).catch(ignore('ENOENT', 'ECANCELED'));
  }

  for (const each of new Set([home ?? pool, pool]))
    await each.write(prefix + uuid, [change.remove], call).catch(ignore('ENOENT'));
}

/**
 * Hawser's record of a volume or a snapshot that has no metadata of its own. It is a key in ceph-csi's object, which
 * ceph-csi does not read, and which goes when ceph-csi deletes the object.
 */
export function recordsInEntry<T extends object>(
  pool: Pool,
  kind: Kind,
  name: string,
  schema: z.ZodType<T>,
): OmapRecords<T> {
  return new OmapRecords(pool, LAYOUT[kind].prefix + (uuidIn(name) ?? name), schema, { isBorrowed: true });
}

/** Hawser's records in all entries that this pool's directory lists, as far as the user's rights cover them. */
export async function* recordsInJournal<T extends object>(
  home: Pool,
  cluster: CephCluster,
  kind: Kind,
  schema: z.ZodType<T>,
  call: Call,
): AsyncIterable<Stored<T>> {
  const { prefix, directory } = LAYOUT[kind];
  const listed = await allKeys(home, directoryOf(directory, cluster), prefix, call).catch(ignore('EPERM'));
  for (const value of listed?.values() ?? []) {
    const id = /^(0{8}[\da-f]{8})\//.exec(value)?.[1];
    const pool = id ? await Pool.open(home.connection, parseInt(id, 16), home.namespace, call) : home;
    if (pool) yield* recordsInEntry(pool, kind, value, schema).allIfPermitted(call);
  }
}

/** A snapshot's own entry does not always say so. Each group maps its volumes' handles to their snapshots'. */
export async function refuseGroupMember(
  { pool }: JournalEntry,
  foreign: ForeignHandle,
  cluster: CephCluster,
  call: Call,
): Promise<void> {
  for (const uuid of (await allKeys(pool, directoryOf('csi.groups', cluster), GROUP_PREFIX, call)).values()) {
    const members = await allKeys(pool, GROUP_PREFIX + uuid, '', call);
    if ([...members.values()].includes(foreign.handle)) throw notTakenOver(foreign, 'it is in a group snapshot');
  }
}

export async function allKeys(pool: Pool, object: string, prefix: string, call: Call): Promise<Map<string, string>> {
  const all = new Map<string, string>();
  for (let after = ''; ;) {
    const page = await pool.readOmap(object, { after, prefix, limit: PAGE }, call);
    if (page.size === 0) return all;
    for (const [key, value] of page) all.set((after = key), value);
  }
}

function directoryOf(name: string, { csiInstance = 'default' }: CephCluster): string {
  return `${name}.${csiInstance}`;
}

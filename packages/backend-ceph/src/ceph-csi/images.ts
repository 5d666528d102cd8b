// ceph-csi's snapshot is a clone of its volume, with one snapshot that has the clone's own name. Its copy of a volume is
// a clone of the image NAME-temp, which is a clone of the origin. It deletes an image by way of Ceph's trash, where the
// manager removes it once it has no clones.
import { type Call, type Claim, type ForeignHandle, type Labels, inject, z } from '@hawser/sdk';
import { type RbdAddress, formatRef } from '../address.js';
import { claimEntries } from '../claim-keys.js';
import { ConnectionCache } from '../cluster/connection-cache.js';
import { ignore, isWriteConflict } from '../native/ceph-error.js';
import { Pool } from '../native/pool.js';
import { hasData } from '../rbd/data-objects.js';
import { idOf } from '../rbd/directory.js';
import { type Image, findImage, headerOf, replaceMetadata } from '../rbd/header.js';
import { Images } from '../rbd/images.js';
import { isReplica } from '../rbd/mirroring.js';
import { depthOf } from '../rbd/parents.js';
import { foreignSnapshotRecords, hasSnapshot, removeSnapshot } from '../rbd/snapshots.js';
import { isMigratingOrGrouped } from '../rbd/sparse-removal.js';
import { uuidIn } from './handle.js';
import { type JournalEntry, notTakenOver, readEntry, refuseGroupMember } from './journal.js';
import type { CsiStorage, Found, Subject } from './storage.js';
import { finishTrashing } from './trash.js';

/** The key store whose passphrase is in the Secret. */
const SECRET_KMS = 'default';
const TEMPORARY = '-temp';
const dnsName = z.string().regex(/^[a-z0-9][a-z0-9.-]{0,252}$/);

type Metadata = ReadonlyMap<string, string>;

/** The volumes and snapshots of `rbd.csi.ceph.com`. */
export class CsiImages implements CsiStorage {
  constructor(
    @inject(ConnectionCache) private readonly connections: ConnectionCache,
    @inject(Images) private readonly images: Images,
  ) {}

  async journalPool({ cluster, location }: Subject, call: Call): Promise<Pool | undefined> {
    return Pool.open(await this.connections.to(cluster, call), location, cluster.radosNamespace, call);
  }

  async exists(_subject: Subject, pool: Pool, name: string, call: Call): Promise<boolean> {
    return (await idOf(pool, name, call).catch(ignore('EOPNOTSUPP'))) !== undefined;
  }

  async find(subject: Subject, entry: JournalEntry, call: Call): Promise<Found | undefined> {
    const { foreign, cluster } = subject;
    const { pool, name, kind } = entry;
    const image = await imageOf(foreign, entry, call);
    if (!image || (kind === 'snapshot' && !(await isWholeSnapshot(image, call)))) return undefined;
    if (await isReplica(image, call)) {
      const remedy = `Run \`rbd mirror image promote ${pool.path(name)}\` once its primary is demoted.`;
      throw notTakenOver(foreign, 'its image is a mirror that is not primary', remedy);
    }
    if (await isMigratingOrGrouped(image, call))
      throw notTakenOver(foreign, 'its image is in an RBD group, or is being migrated');
    const metadata = await metadataOf(image, call);
    const encryption = encryptionOf(foreign, entry, metadata);
    if (kind === 'snapshot') {
      await refuseGroupMember(entry, foreign, cluster, call);
      const ref = formatRef({ ...addressOf(subject, pool, name), inJournal: true });
      return { ref, encryption, adopt: (labels) => adoptSnapshot(image, ref, labels, call) };
    }
    const ref = formatRef(addressOf(subject, pool, name));
    return {
      ref,
      encryption,
      claim: claimIn(metadata),
      parameters: { clusterID: cluster.id, pool: pool.name },
      adopt: (labels) => adoptVolume(image, foreign, ref, labels, call),
    };
  }

  async clear(subject: Subject, entry: JournalEntry, call: Call): Promise<boolean> {
    const { pool, name, kind } = entry;
    const image = await imageOf(subject.foreign, entry, call);
    if (image && (kind === 'volume' || (await isWholeSnapshot(image, call)))) return false;
    const helper = kind === 'volume' ? await findImage(pool, name + TEMPORARY, call) : image;
    if (helper) {
      await removeSnapshot(helper, name, call);
      await this.images.delete(addressOf(subject, pool, helper.name), call);
    }
    await finishTrashing(pool, [name, name + TEMPORARY], call);
    return true;
  }

  async isUnused(address: RbdAddress, call: Call): Promise<boolean> {
    const image = await this.images.lastSeenOrFind(address, call);
    const { pool, name, id } = image;
    const foreign = image.metadata?.takenOver;
    const entry = foreign && (await readEntry(pool, { ...foreign, kind: 'volume' }, uuidIn(name) ?? '', call));
    return (
      entry?.name === name &&
      entry.imageId === id &&
      entry.source === undefined &&
      (await depthOf(image, call)) === 0 &&
      (await idOf(pool, name + TEMPORARY, call)) === undefined &&
      csiValue(await metadataOf(image, call), 'encrypted') !== 'encrypted' &&
      !(await hasData(image, call))
    );
  }
}

function addressOf({ cluster }: Subject, { id, namespace }: Pool, name: string): RbdAddress {
  return { type: 'rbd', cluster: cluster.id, pool: id, namespace, name };
}

async function imageOf(foreign: ForeignHandle, entry: JournalEntry, call: Call): Promise<Image | undefined> {
  const { pool, name, imageId, source } = entry;
  const image = await findImage(pool, name, call);
  if (image && imageId !== undefined && image.id !== imageId) {
    const reason = `${pool.path(name)} has the id ${image.id}, and ceph-csi's journal has ${imageId}`;
    throw notTakenOver(
      foreign,
      reason,
      'If that image is the right one, correct "csi.imageid" with `rados setomapval`.',
    );
  }
  const origin = image || source === undefined ? undefined : await findImage(pool, source, call);
  if (origin && (await hasSnapshot(origin, name, call)))
    throw notTakenOver(foreign, 'it is a plain snapshot of its image, as ceph-csi took them before release 3');
  return image;
}

async function isWholeSnapshot(image: Image, call: Call): Promise<boolean> {
  const record = await foreignSnapshotRecords(image.pool, image.name).get(image.name, call);
  return record?.value.state !== 'deleting' && hasSnapshot(image, image.name, call);
}

async function metadataOf(image: Image, call: Call): Promise<Metadata> {
  return (await image.pool.read(headerOf(image), [['metadata_list', '', 4096n]], call))(0).map();
}

/** Its keys once began with a dot, and do not follow the driver's name. */
function csiValue(metadata: Metadata, key: string): string | undefined {
  return (metadata.get(`rbd.csi.ceph.com/${key}`) ?? metadata.get(`.rbd.csi.ceph.com/${key}`))?.trim() || undefined;
}

function encryptionOf(foreign: ForeignHandle, { kms }: JournalEntry, metadata: Metadata): Found['encryption'] {
  if (csiValue(metadata, 'dek') !== undefined) {
    const reason = `its key store "${kms ?? ''}" keeps the passphrase in the image's metadata, as the type "metadata" does`;
    throw notTakenOver(foreign, reason);
  }
  if (kms !== undefined) return kms === SECRET_KMS ? {} : { provider: kms };
  if (csiValue(metadata, 'encrypted') === undefined) return undefined;
  throw notTakenOver(foreign, "its image is marked as encrypted, and ceph-csi's journal names no key store");
}

function claimIn(metadata: Metadata): Claim | undefined {
  const [name, namespace] = claimEntries(undefined).map(([key]) => dnsName.safeParse(metadata.get(key)).data);
  return name && namespace ? { name, namespace } : undefined;
}

/** What the image has inherited from an adopted origin names another image, does not count, and is replaced. */
async function adoptVolume(
  image: Image,
  { driver, handle }: ForeignHandle,
  ref: string,
  labels: Labels,
  call: Call,
): Promise<void> {
  if (image.metadata) return;
  const metadata = { ref, labels, attributes: {}, depth: await depthOf(image, call), takenOver: { driver, handle } };
  await replaceMetadata(image, metadata, call).catch((error: unknown) => {
    if (!isWriteConflict(error)) throw error;
  });
}

async function adoptSnapshot(image: Image, ref: string, labels: Labels, call: Call): Promise<void> {
  const { pool, id, name, size } = image;
  const createdAt = (await pool.read(headerOf(image), [['get_create_timestamp']], call))(0).count() * 1000;
  const record = { ref, image: id, size, depth: await depthOf(image, call), createdAt, labels };
  await foreignSnapshotRecords(pool, name).addIfMissing(name, { ...record, state: 'ready' }, call);
}

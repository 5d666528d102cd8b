import {
  type Attributes,
  type Call,
  type Claim,
  type Labels,
  type Ref,
  Unavailable,
  type Volume,
  z,
} from '@hawser/sdk';
import { OWNER_KEYS, claimEntries } from '../claim-keys.js';
import { deserialize, serialize, strings } from '../cluster/records.js';
import { reportedName } from '../cluster/registry.js';
import { failedWith, ignore } from '../native/ceph-error.js';
import { withImage } from '../native/librbd.js';
import { type Change, type Pool, change } from '../native/pool.js';
import { canShare } from '../parameters.js';
import { idOf } from './directory.js';

/** What Hawser keeps in an image's metadata. It is one value, so that one write replaces all that a clone inherited. */
const metadataSchema = z.object({
  ref: z.string(),
  labels: strings,
  attributes: strings,
  /** How many parents the image has. */
  depth: z.number(),
  /** The draft name that an earlier Hawser had librbd rename it from. A crash may have left that name behind. */
  draft: z.string().optional(),
  /** Its class has `journaling`, which it gets once it has its name. A retry sees to that after a crash. */
  wantsJournal: z.boolean().optional(),
  /** What ceph-csi made it as. */
  takenOver: z.object({ driver: z.string(), handle: z.string() }).optional(),
});

export type ImageMetadata = z.infer<typeof metadataSchema>;

export interface ImageId {
  readonly pool: Pool;
  readonly id: string;
  readonly name: string;
}

/** An image's header, as it was when it was read. */
export interface Image extends ImageId {
  readonly size: number;
  /** Its objects have 2 to this power bytes. */
  readonly order: number;
  readonly features: number;
  readonly dataPool: number | undefined;
  /** How many snapshots it has, including those that are kept only for their clones. */
  readonly snapshots: number;
  readonly metadata: ImageMetadata | undefined;
  /** The metadata as it is stored, which `replaceMetadata` compares. */
  readonly metadataText: string;
  /** Whether `metadata` has labels from `journalLabels` that the stored text lacks. */
  readonly hasUnmergedLabels: boolean;
}

const METADATA_NAME = 'hawser.volume';
/** The key of the header object under which Ceph keeps that metadata. */
const METADATA_KEY = `metadata_${METADATA_NAME}`;
/** The keys of `journalLabels`. They sort after `METADATA_NAME`, so that it stays among the few keys that are read. */
const LABEL_PREFIX = `${METADATA_NAME}.`;
/** CEPH_NOSNAP, which stands for the image itself. */
const HEAD = -2n;

export function headerOf({ id }: Pick<ImageId, 'id'>): string {
  return `rbd_header.${id}`;
}

export async function findImage(pool: Pool, name: string, call: Call): Promise<Image | undefined> {
  const id = await idOf(pool, name, call);
  return id === undefined ? undefined : readImage({ pool, id, name }, call);
}

/** Reads the header in one round trip. Opening the image through librbd takes eight. */
export async function readImage({ pool, id, name }: ImageId, call: Call): Promise<Image | undefined> {
  const methods = [
    ['get_size', HEAD],
    ['get_features', HEAD],
    ['get_data_pool'],
    ['get_snapcontext'],
    ['metadata_list', 'hawser.', 16n],
  ] as const;
  const answer = await pool.read(headerOf({ id }), methods, call).catch(ignore('ENOENT'));
  if (!answer) return undefined;
  const [dataPool, entries] = [answer(2).number(), answer(4).map()];
  const text = entries.get(METADATA_NAME);
  const metadata =
    text === undefined ? undefined : deserialize(text, metadataSchema, `The metadata of ${pool.path(name)}`);
  const journalled = journalledLabels(entries, name);
  return {
    pool,
    id,
    name,
    order: answer(0).byte(),
    size: answer(0).skip(1).number(),
    features: answer(1).number(),
    dataPool: dataPool < 0 ? undefined : dataPool,
    snapshots: answer(3).skip(8).count(),
    // `rbd cp` and `rbd clone` copy the metadata too, so it counts only if the name matches. The id cannot be used for
    // this, because a mirror has the same name but another id.
    metadata: metadata?.ref.endsWith(`/${name}`)
      ? { ...metadata, labels: { ...metadata.labels, ...journalled } }
      : undefined,
    metadataText: text ?? '',
    hasUnmergedLabels: Object.entries(journalled).some(([label, value]) => metadata?.labels[label] !== value),
  };
}

/** Its attach settings, whatever its name. A deleted image still has its own, and a clone by ceph-csi its origin's. */
export function storedAttributes({ pool, name, metadataText }: Image): Attributes {
  if (metadataText === '') return {};
  return deserialize(metadataText, metadataSchema, `The metadata of ${pool.path(name)}`).attributes;
}

/**
 * Overwrites without comparing, so use it only for a draft, which nobody else writes to. A copy has inherited its
 * origin's claim, which is replaced or removed. An empty image has nothing to remove.
 */
export function writeMetadata(
  image: ImageId,
  metadata: ImageMetadata,
  { claim, isEmpty }: { readonly claim: Claim | undefined; readonly isEmpty: boolean },
  call: Call,
): Promise<void> {
  const claimChanges = [...claimEntries(claim), ...OWNER_KEYS.map((key) => [key] as const)]
    .filter(([, value]) => !isEmpty || value !== undefined)
    .map(([key, value]) =>
      change.method(value === undefined ? ['metadata_remove', key] : ['metadata_set', new Map([[key, value]])]),
    );
  return image.pool.write(headerOf(image), [change.mustExist, metadataChange(metadata), ...claimChanges], call);
}

/**
 * Has a journal carry new labels to the mirror. librbd cannot compare before it writes, so each label gets a key of its
 * own, where a late write cannot undo another label. Its value starts with the image's name, since a copy inherits it.
 */
export function journalLabels(image: ImageId, labels: Labels, call: Call): Promise<void> {
  return withImage(image, 'change', call, async (open) => {
    for (const [label, value] of Object.entries(labels))
      await open.setMetadata(LABEL_PREFIX + label, `${image.name}/${value}`);
  });
}

function journalledLabels(entries: ReadonlyMap<string, string>, name: string): Labels {
  const own = [...entries].filter(([key, value]) => key.startsWith(LABEL_PREFIX) && value.startsWith(`${name}/`));
  return Object.fromEntries(own.map(([key, value]) => [key.slice(LABEL_PREFIX.length), value.slice(name.length + 1)]));
}

/** Hawser 0.1.0 reads no journalled label, and would format a volume that only those call used. */
export async function mergeJournalledLabels(image: Image, call: Call): Promise<void> {
  if (image.metadata && image.hasUnmergedLabels) await replaceMetadata(image, image.metadata, call);
}

/**
 * Fails if the metadata has changed since the image was read. A fence does not cut off Hawser's own connection, so a
 * node that wakes after a failover could otherwise label a volume that holds data as blank again.
 */
export async function replaceMetadata(image: Image, metadata: ImageMetadata, call: Call): Promise<void> {
  const changes = [change.mustExist, change.expectKey(METADATA_KEY, image.metadataText), metadataChange(metadata)];
  await image.pool.write(headerOf(image), changes, call).catch((cause: unknown) => {
    if (!failedWith(cause, 'ECANCELED')) throw cause;
    throw new Unavailable(`Another Hawser has just labelled ${image.pool.path(image.name)}. Try again.`, { cause });
  });
}

function metadataChange(metadata: ImageMetadata): Change {
  return change.method(['metadata_set', new Map([[METADATA_NAME, serialize(metadata)]])]);
}

export function volumeIdOf({ pool, id }: ImageId): string {
  return `${pool.connection.fsid}/${pool.id}/${id}`;
}

export function volumeOf(ref: Ref, image: ImageId & Pick<Image, 'size' | 'features' | 'metadata'>): Volume {
  const { pool, name, size, features, metadata } = image;
  // For people to read, under ceph-csi's names. The ref alone says what is attached.
  const place = { pool: pool.name, ...(pool.namespace && { radosNamespace: pool.namespace }), imageName: name };
  const { labels = {}, attributes } = metadata ?? {};
  const reported = reportedName(pool.connection.login.cluster, pool.name);
  return {
    ref,
    id: volumeIdOf(image),
    kind: 'block',
    shared: canShare(features),
    pool: reported,
    size,
    labels,
    attributes: { ...attributes, ...place },
  };
}

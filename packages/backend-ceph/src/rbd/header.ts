import { type Call, type Ref, Unavailable, type Volume, z } from '@hawser/sdk';
import { deserialize, serialize, strings } from '../cluster/records.js';
import { reportedName } from '../cluster/registry.js';
import { failedWith, ignore } from '../native/ceph-error.js';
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
  /** The draft name that librbd renamed it from. A crash may have left that name behind. */
  draft: z.string().optional(),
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
}

const METADATA_NAME = 'hawser.volume';
/** The key of the header object under which Ceph keeps that metadata. */
const METADATA_KEY = `metadata_${METADATA_NAME}`;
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
  const [dataPool, text] = [answer(2).number(), answer(4).map().get(METADATA_NAME)];
  const metadata =
    text === undefined ? undefined : deserialize(text, metadataSchema, `The metadata of ${pool.path(name)}`);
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
    metadata: metadata?.ref.endsWith(`/${name}`) ? metadata : undefined,
    metadataText: text ?? '',
  };
}

/** Overwrites without comparing, so use it only for a draft, which nobody else writes to. */
export function writeMetadata(image: ImageId, metadata: ImageMetadata, call: Call): Promise<void> {
  return image.pool.write(headerOf(image), [change.mustExist, metadataChange(metadata)], call);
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
  const { pool, size, features, metadata } = image;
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
    attributes,
  };
}

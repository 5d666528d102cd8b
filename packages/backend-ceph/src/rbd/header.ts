import { type Call, type Ref, Unavailable, type Volume, z } from '@hawser/sdk';
import { reportedName } from '../cluster/clusters.js';
import { deserialize, serialize, strings } from '../cluster/records.js';
import { failedWith, ignore } from '../native/ceph-error.js';
import { type Change, type Pool, change } from '../native/pool.js';
import { canShare } from '../parameters.js';
import { idOf } from './directory.js';

/** What Hawser keeps in an image's metadata. It is one value, so that one write replaces all that a clone inherited. */
const markSchema = z.object({
  ref: z.string(),
  labels: strings,
  attributes: strings,
  /** How many parents the image has. */
  depth: z.number(),
  /** The name that librbd renamed it from, which a death may have left behind. */
  draft: z.string().optional(),
});

export type Mark = z.infer<typeof markSchema>;

export interface ImageId {
  readonly pool: Pool;
  readonly id: string;
  readonly name: string;
}

/** An image at one instant. */
export interface Image extends ImageId {
  readonly size: number;
  /** Its objects have 2 to this power bytes. */
  readonly order: number;
  readonly features: number;
  readonly dataPool: number | undefined;
  /** Those that are kept only for their clones count too. */
  readonly snapshots: number;
  readonly mark: Mark | undefined;
  /** The mark as it is stored, which `replaceMark` compares. */
  readonly markText: string;
}

const MARK = 'hawser.volume';
/** The key of the header object under which Ceph keeps that metadata. */
const MARK_KEY = `metadata_${MARK}`;
/** CEPH_NOSNAP, which stands for the image itself. */
const HEAD = -2n;

export function headerOf({ id }: Pick<ImageId, 'id'>): string {
  return `rbd_header.${id}`;
}

export async function findImage(pool: Pool, name: string, call: Call): Promise<Image | undefined> {
  const id = await idOf(pool, name, call);
  return id === undefined ? undefined : readImage({ pool, id, name }, call);
}

/** One round trip, where opening the image through librbd takes eight. */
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
  const [dataPool, text] = [answer(2).number(), answer(4).map().get(MARK)];
  const mark = text === undefined ? undefined : deserialize(text, markSchema, `The mark of ${pool.path(name)}`);
  return {
    pool,
    id,
    name,
    order: answer(0).byte(),
    size: answer(0).skip(1).number(),
    features: answer(1).number(),
    dataPool: dataPool < 0 ? undefined : dataPool,
    snapshots: answer(3).skip(8).count(),
    // `rbd cp` and `rbd clone` copy the mark to an image of another name. A mirror has the same name, and another id.
    mark: mark?.ref.endsWith(`/${name}`) ? mark : undefined,
    markText: text ?? '',
  };
}

/** Only for a draft, which nobody else writes to. */
export function writeMark(image: ImageId, mark: Mark, call: Call): Promise<void> {
  return image.pool.write(headerOf(image), [change.mustExist, setMark(mark)], call);
}

/**
 * Fails if the mark has changed since the image was read. A fence does not cut off Hawser's own connection, so a node
 * that wakes after a failover could otherwise put the blank mark back on a volume that holds data.
 */
export async function replaceMark(image: Image, mark: Mark, call: Call): Promise<void> {
  const changes = [change.mustExist, change.expectKey(MARK_KEY, image.markText), setMark(mark)];
  await image.pool.write(headerOf(image), changes, call).catch((cause: unknown) => {
    if (!failedWith(cause, 'ECANCELED')) throw cause;
    throw new Unavailable(`Another Hawser has just labelled ${image.pool.path(image.name)}. Try again.`, { cause });
  });
}

function setMark(mark: Mark): Change {
  return change.method(['metadata_set', new Map([[MARK, serialize(mark)]])]);
}

export function volumeIdOf({ pool, id }: ImageId): string {
  return `${pool.connection.fsid}/${pool.id}/${id}`;
}

export function volumeOf(ref: Ref, image: ImageId & Pick<Image, 'size' | 'features' | 'mark'>): Volume {
  const { pool, size, features, mark } = image;
  const { labels = {}, attributes } = mark ?? {};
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

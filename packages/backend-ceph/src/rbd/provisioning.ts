import { AlreadyExists, type Call, InvalidArgument, Unavailable, type Volume, withSignal } from '@hawser/sdk';
import { cleanUp } from '@hawser/sdk/util';
import { poolIsFull } from '../cluster/maps.js';
import { C } from '../native/bindings.js';
import { failedWith } from '../native/ceph-error.js';
import { type ImageLayout, withImage } from '../native/librbd.js';
import { idOf, link, listedId, relist, unlink } from './directory.js';
import { DRAFT_PREFIX, clearIncompleteImage, listDrafts, newDraftName } from './drafts.js';
import { type Image, type ImageId, readImage, volumeOf, writeMetadata } from './header.js';
import type { ImageSpec } from './image-spec.js';
import { isMirrored } from './mirroring.js';
import { checkFreeSpace, refuseErasureCoded } from './pool-checks.js';
import type { Reaper } from './reaper.js';

/** How a new image is created: empty, or as a clone. */
export interface ImageBuilder {
  readonly isEmpty?: boolean;
  /** Creates an image with this name. */
  begin(name: string, layout: ImageLayout): Promise<unknown>;
  /** Completes the image, and returns how many parents it has. */
  finish?(image: ImageId): Promise<number>;
  /** Removes what another attempt's `begin` has left besides its draft, once the volume exists. */
  readonly tidy?: (call: Call) => Promise<void>;
}

/**
 * librbd cannot create an image and its metadata in one step. So the image is created as a draft, and is published
 * under its real name when it is complete: an image with the real name is either finished or not Hawser's. Publishing a
 * draft and discarding it both rename it in the pool's directory, so only one of the two can happen, and only one draft
 * can win.
 */
export async function provisionImage(
  reaper: Reaper,
  spec: ImageSpec,
  builder: ImageBuilder,
  call: Call,
): Promise<Volume> {
  if (spec.name.startsWith(DRAFT_PREFIX))
    throw new InvalidArgument(
      `Hawser removes images named ${DRAFT_PREFIX}* as unfinished. Choose another volumeNamePrefix.`,
    );
  try {
    return await publishDraft(reaper, spec, builder, call);
  } finally {
    reaper.checkDraftsSoon(spec.pool);
  }
}

async function publishDraft(reaper: Reaper, spec: ImageSpec, builder: ImageBuilder, call: Call): Promise<Volume> {
  const { pool, name, ref, size, layout, claim } = spec;
  await refuseErasureCoded(pool, call);
  const [id, earlier] = await Promise.all([idOf(pool, name, call), listDrafts(pool, name, call)]);
  const found = id === undefined ? undefined : await readImage({ pool, id, name }, call);
  if (found) return adopt(reaper, spec, builder, found, call);
  if (id !== undefined) await clearIncompleteImage(pool, name, call);
  await checkFreeSpace(pool, layout, call);

  const draft = newDraftName(name);
  const features = layout.features & ~C.RBD_FEATURE_JOURNALING;
  try {
    await builder.begin(draft, { ...layout, features });
    const image = { pool, id: (await idOf(pool, draft, call)) ?? throwConflict(spec), name: draft };
    const metadata = spec.metadataOf(image, (await builder.finish?.(image)) ?? 0);
    const owner = { claim, isEmpty: builder.isEmpty ?? false };
    // In this order, whatever a crash leaves behind can be found through the directory.
    await Promise.all([writeMetadata(image, metadata, owner, call), unlink(pool, image.id, draft, call)]);
    await relist(pool, image.id, draft, name, call);
    // Without its link, the image is listed and cannot be opened or deleted, and after a cancel no retry repairs that.
    await link(pool, image.id, name, withSignal(call, new AbortController().signal));
    if (metadata.wantsJournal) await addJournal({ ...image, name }, call);
    for (const other of earlier) await discardUnlessMirrored(reaper, other, call);
    return volumeOf(ref, { ...image, name, size, features: layout.features, metadata });
  } catch (error) {
    // After a time-out or a denial, cleaning up would fail too. The next attempt does it.
    if (failedWith(error, 'ETIMEDOUT', 'EPERM')) throw error;
    const published = call.signal.aborted ? undefined : await findPublished(spec, call);
    if (published) return adopt(reaper, spec, builder, published, call);
    await cleanUp(call, async (cleanupCall) => {
      const left = await listedId(pool, draft, cleanupCall);
      if (left !== undefined && left !== (await idOf(pool, name, cleanupCall)))
        await reaper.discardDraft({ pool, id: left, name: draft }, cleanupCall);
    });
    throw await explain(error, spec, call);
  }
}

/**
 * A draft has no journal, since in a pool that is mirrored whole, that would start a replica. It could miss the rename,
 * and keep the draft's name.
 */
async function addJournal(image: ImageId, call: Call): Promise<Image> {
  const journalled = async (): Promise<Image | undefined> => {
    const found = await readImage(image, call);
    return found && found.features & C.RBD_FEATURE_JOURNALING ? found : undefined;
  };
  try {
    if (!(await journalled())) await withImage(image, 'change', call, (open) => open.addJournal());
  } catch (error) {
    // Another controller may have just done it.
    if (!(await journalled())) throw error;
  }
  return (await journalled()) ?? throwConflict(image);
}

/** Finds the image of another attempt that got the name first, and does that attempt's last step in case it crashed. */
async function findPublished({ pool, name }: ImageSpec, call: Call): Promise<Image | undefined> {
  const id = await listedId(pool, name, call);
  const image = id === undefined ? undefined : await readImage({ pool, id, name }, call);
  if (!image?.metadata) return undefined;
  await link(pool, image.id, name, call);
  return image;
}

/** Returns the existing image as the volume. If it is Hawser's, also removes the drafts of earlier attempts. */
async function adopt(
  reaper: Reaper,
  { pool, name, ref }: ImageSpec,
  builder: ImageBuilder,
  image: Image,
  call: Call,
): Promise<Volume> {
  if (!image.metadata) return volumeOf(ref, image);
  for (const draft of await listDrafts(pool, name, call)) {
    if (draft.id === image.id) await relist(pool, image.id, draft.name, name, call);
    else await discardUnlessMirrored(reaper, draft, call);
  }
  await unlink(pool, image.id, image.metadata.draft ?? `${DRAFT_PREFIX}${name}`, call);
  if (builder.tidy) await cleanUp(call, builder.tidy);
  return volumeOf(ref, image.metadata.wantsJournal ? await addJournal(image, call) : image);
}

/** A mirrored draft may be a replica that missed its rename. */
async function discardUnlessMirrored(reaper: Reaper, draft: ImageId, call: Call): Promise<void> {
  if (!(await isMirrored(draft, call))) await reaper.discardDraft(draft, call);
}

function throwConflict({ pool, name }: Pick<ImageSpec, 'pool' | 'name'>, cause?: unknown): never {
  throw new Unavailable(`Another Hawser is working on ${pool.path(name)} at this moment. Try again.`, { cause });
}

async function explain(cause: unknown, spec: ImageSpec, call: Call): Promise<unknown> {
  const { pool, name, layout } = spec;
  const { dataPool } = layout;
  if (failedWith(cause, 'EEXIST')) {
    return new AlreadyExists(
      `The name ${pool.path(name)} is in use by another image that is being created or deleted. Try again.`,
      {
        cause,
      },
    );
  }
  if (failedWith(cause, 'EDQUOT', 'ENOSPC')) return poolIsFull(pool.name, failedWith(cause, 'EDQUOT'), cause);
  if (!failedWith(cause, 'ENOENT', 'EINVAL', 'ESTALE')) return cause;
  if (dataPool !== undefined && (await pool.connection.poolId(dataPool, call)) === undefined) {
    return new InvalidArgument(`There is no pool "${dataPool}". Create it, or correct the parameter "dataPool".`, {
      cause,
    });
  }
  if (failedWith(cause, 'EINVAL')) return cause;
  if (pool.namespace === '') return throwConflict(spec, cause);
  const path = pool.path('');
  return new InvalidArgument(`There is no namespace ${path}. Run \`rbd namespace create ${path}\`.`, { cause });
}

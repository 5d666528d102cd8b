import { AlreadyExists, type Call, InvalidArgument, Unavailable, type Volume } from '@hawser/sdk';
import { cleanUp } from '@hawser/sdk/util';
import { poolIsFull } from '../cluster/maps.js';
import { C } from '../native/bindings.js';
import { failedWith } from '../native/ceph-error.js';
import type { Layout } from '../native/librbd.js';
import type { Blueprint } from './blueprint.js';
import { idOf, link, listedId, relist, unlink } from './directory.js';
import { DRAFT, clearHalfMade, listDrafts, newDraftName } from './drafts.js';
import { checkRoom, refuseErasureCoded } from './fitness.js';
import { type Image, type ImageId, readImage, volumeOf, writeMark } from './header.js';
import type { Reaper } from './reaper.js';

/** Where a new image's data comes from. */
export interface Recipe {
  /** Makes an image of this name. */
  begin(name: string, layout: Layout): Promise<unknown>;
  /** Readies it, and says how many parents it has. */
  finish?(image: ImageId): Promise<number>;
}

/**
 * librbd cannot make an image and its metadata in one step. So the image is made under a draft's name, and gets its real
 * one when it is complete: whatever opens by the real name is finished, or is somebody else's. Publishing a draft and
 * retiring it both rename it in the pool's directory, so only one of the two can happen, and only one draft can win.
 */
export async function makeImage(reaper: Reaper, blueprint: Blueprint, recipe: Recipe, call: Call): Promise<Volume> {
  const { pool, name, ref, size, layout } = blueprint;
  await refuseErasureCoded(pool, call);
  const [id, earlier] = await Promise.all([idOf(pool, name, call), listDrafts(pool, name, call)]);
  const found = id === undefined ? undefined : await readImage({ pool, id, name }, call);
  if (found) return adopt(reaper, blueprint, found, call);
  if (id !== undefined) await clearHalfMade(pool, name, call);
  await checkRoom(pool, layout, call);

  const draft = newDraftName(name);
  try {
    await recipe.begin(draft, layout);
    const image = { pool, id: (await idOf(pool, draft, call)) ?? overtaken(blueprint), name: draft };
    const mark = blueprint.markOf(image, (await recipe.finish?.(image)) ?? 0);
    if (layout.features & C.RBD_FEATURE_JOURNALING) {
      // A mirror learns of the new name through the journal, which only librbd writes.
      await writeMark(image, { ...mark, draft }, call);
      await pool.connection.run(`renaming ${pool.path(draft)}`, call, 'rbd_rename', pool.io, draft, name);
    } else {
      // In this order, whatever a death leaves can be found through the directory.
      await Promise.all([writeMark(image, mark, call), unlink(pool, image.id, draft, call)]);
      await relist(pool, image.id, draft, name, call);
      await link(pool, image.id, name, call);
    }
    for (const other of earlier) await retireIfMade(reaper, other, call);
    return volumeOf(ref, { ...image, size, features: layout.features, mark });
  } catch (error) {
    // With no answer or no rights there is nothing to gain, and the next attempt clears up.
    if (failedWith(error, 'ETIMEDOUT', 'EPERM')) throw error;
    const published = call.signal.aborted ? undefined : await findPublished(blueprint, call);
    if (published) return adopt(reaper, blueprint, published, call);
    await cleanUp(call, async (late) => {
      const left = await listedId(pool, draft, late);
      if (left !== undefined && left !== (await idOf(pool, name, late)))
        await reaper.retireDraft({ pool, id: left, name: draft }, late);
    });
    throw await explain(error, blueprint, call);
  }
}

/** The image of another attempt that has won the name. That attempt may have died before its last step. */
async function findPublished({ pool, name }: Blueprint, call: Call): Promise<Image | undefined> {
  const id = await listedId(pool, name, call);
  const image = id === undefined ? undefined : await readImage({ pool, id, name }, call);
  if (!image?.mark) return undefined;
  await link(pool, image.id, name, call);
  return image;
}

/** Returns the image that has the name. If it is Hawser's, clears away what the attempts to make it have left. */
async function adopt(reaper: Reaper, { pool, name, ref }: Blueprint, image: Image, call: Call): Promise<Volume> {
  if (!image.mark) return volumeOf(ref, image);
  for (const draft of await listDrafts(pool, name, call)) {
    if (draft.id === image.id) await relist(pool, image.id, draft.name, name, call);
    else await retireIfMade(reaper, draft, call);
  }
  await unlink(pool, image.id, image.mark.draft ?? `${DRAFT}${name}`, call);
  return volumeOf(ref, image);
}

/** librbd may be in the middle of making a draft that has no header. Such a one is left for the sweep of leftovers. */
async function retireIfMade(reaper: Reaper, draft: ImageId, call: Call): Promise<void> {
  if (await readImage(draft, call)) await reaper.retireDraft(draft, call);
}

function overtaken({ pool, name }: Blueprint, cause?: unknown): never {
  throw new Unavailable(`Another Hawser is working on ${pool.path(name)} at this moment. Try again.`, { cause });
}

async function explain(cause: unknown, blueprint: Blueprint, call: Call): Promise<unknown> {
  const { pool, name, layout } = blueprint;
  const { dataPool } = layout;
  if (failedWith(cause, 'EEXIST')) {
    return new AlreadyExists(`The name ${pool.path(name)} is being taken or given up by another image. Try again.`, {
      cause,
    });
  }
  if (failedWith(cause, 'EDQUOT', 'ENOSPC')) return poolIsFull(pool.name, failedWith(cause, 'EDQUOT'), cause);
  if (!failedWith(cause, 'ENOENT', 'EINVAL', 'ESTALE')) return cause;
  if (dataPool !== undefined && (await pool.connection.poolId(dataPool, call)) === undefined) {
    return new InvalidArgument(`There is no pool "${dataPool}". Create it, or correct the parameter "dataPool".`, {
      cause,
    });
  }
  if (failedWith(cause, 'EINVAL')) return cause;
  if (pool.namespace === '') return overtaken(blueprint, cause);
  const path = pool.path('');
  return new InvalidArgument(`There is no namespace ${path}. Run \`rbd namespace create ${path}\`.`, { cause });
}

import { AlreadyExists, type Call, InvalidArgument, Unavailable, type Volume, cleanUp } from '@hawser/sdk';
import { C } from '../native/bindings.js';
import { failedWith, ignore } from '../native/ceph-error.js';
import { type Layout, removeImage } from '../native/librbd.js';
import type { Pool } from '../native/pool.js';
import type { Blueprint } from './blueprint.js';
import { idOf, link, listedName, relist, unlink } from './directory.js';
import { type ImageId, readImage, volumeOf, writeMark } from './header.js';
import { isPlainId } from './plain.js';
import type { Reaper } from './reaper.js';

/** Where a new image's data comes from. */
export interface Recipe {
  /** Makes an image of this name, or fails with EEXIST. */
  begin(name: string, layout: Layout): Promise<unknown>;
  /** Readies it, and says how many parents it has. */
  finish?(image: ImageId): Promise<number>;
}

/**
 * librbd cannot make an image and its metadata in one step. So the image is made under a draft's name, and gets its real
 * one when it is complete: whatever opens by the real name is finished, or is somebody else's.
 */
export async function makeImage(reaper: Reaper, blueprint: Blueprint, recipe: Recipe, call: Call): Promise<Volume> {
  const { pool, name, draft, ref, size, layout } = blueprint;
  const existing = async (): Promise<Volume | undefined> => {
    const id = await idOf(pool, name, call);
    const image = id === undefined ? undefined : await readImage({ pool, id, name }, call);
    if (!image && isPlainId(id ?? '')) {
      throw new AlreadyExists(
        `${pool.path(name)} was begun with other parameters. Repeat that request, or run \`rbd rm ${pool.path(name)}\`.`,
      );
    }
    if (image?.mark) await settleDraft(reaper, pool, draft, name, call);
    return image && volumeOf(ref, image);
  };
  const found = await existing();
  if (found) return found;

  try {
    try {
      await recipe.begin(draft, layout);
    } catch (error) {
      if (!failedWith(error, 'EEXIST')) throw error;
      await settleDraft(reaper, pool, draft, name, call);
      const finished = await existing();
      if (finished) return finished;
      await recipe.begin(draft, layout);
    }
    const id = await idOf(pool, draft, call);
    if (id === undefined)
      throw new Unavailable(`Another Hawser is making ${pool.path(name)} at this moment. Try again.`);
    const image = { pool, id, name: draft };
    const mark = blueprint.markOf(image, (await recipe.finish?.(image)) ?? 0);
    await writeMark(image, mark, call);
    await publish(image, name, layout, call);
    return volumeOf(ref, { ...image, size, features: layout.features, mark });
  } catch (error) {
    // With no answer or no rights there is nothing to gain, and the next attempt clears up.
    if (!failedWith(error, 'ETIMEDOUT', 'EPERM'))
      await cleanUp(call, (late) => settleDraft(reaper, pool, draft, name, late));
    throw await explain(error, pool, name, layout, call);
  }
}

async function publish({ pool, id, name: draft }: ImageId, name: string, layout: Layout, call: Call): Promise<void> {
  if (layout.features & C.RBD_FEATURE_JOURNALING) {
    // A mirror learns of the new name through the journal, which only librbd writes.
    await pool.connection.run(`renaming ${pool.path(draft)}`, call, 'rbd_rename', pool.io, draft, name);
    return;
  }
  await relist(pool, id, draft, name, call);
  await link(pool, id, name, call);
  await unlink(pool, id, draft, call);
}

/** Finishes the renaming of a draft if that had begun, and otherwise removes it. */
async function settleDraft(reaper: Reaper, pool: Pool, draft: string, name: string, call: Call): Promise<void> {
  const id = await idOf(pool, draft, call);
  const listed = id === undefined ? undefined : await listedName(pool, id, call);
  if (id !== undefined && listed !== draft) {
    if (listed === name) await link(pool, id, name, call);
    await unlink(pool, id, draft, call);
  } else if (id !== undefined && (await idOf(pool, name, call)) === id) {
    await relist(pool, id, draft, name, call);
    await unlink(pool, id, draft, call);
  } else if (id !== undefined) {
    // This and `publish` both rename the draft in the directory, so of two controllers only one can succeed.
    await reaper.retire({ pool, id, name: draft }, call);
  } else {
    await removeImage(pool, draft, call).catch(ignore('ENOENT'));
  }
}

async function explain(cause: unknown, pool: Pool, name: string, { dataPool }: Layout, call: Call): Promise<unknown> {
  if (failedWith(cause, 'EEXIST')) {
    return new AlreadyExists(`The name ${pool.path(name)} is being taken or given up by another image. Try again.`, {
      cause,
    });
  }
  if (failedWith(cause, 'EOPNOTSUPP')) {
    const remedy =
      'Name a replicated pool as "pool", and an erasure-coded one, with allow_ec_overwrites, as "dataPool".';
    return new InvalidArgument(`Pool ${pool.name} cannot hold this image. ${remedy}`, { cause });
  }
  if (!failedWith(cause, 'ENOENT', 'EINVAL')) return cause;
  if (dataPool !== undefined && (await pool.connection.poolId(dataPool, call)) === undefined) {
    return new InvalidArgument(`There is no pool "${dataPool}". Create it, or correct the parameter "dataPool".`, {
      cause,
    });
  }
  if (pool.namespace === '' || !failedWith(cause, 'ENOENT')) return cause;
  const path = pool.path('');
  return new InvalidArgument(`There is no namespace ${path}. Run \`rbd namespace create ${path}\`.`, { cause });
}

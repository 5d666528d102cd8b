import type { Call } from '@hawser/sdk';
import { failedWith, ignore } from '../native/ceph-error.js';
import { encode } from '../native/encoding.js';
import { type Pool, change } from '../native/pool.js';

// An image's name is in two places: the object `rbd_id.NAME`, by which it is opened, and the pool's directory, by which
// it is listed. `rbd_rename` writes both, but it cannot finish what a killed process began, does not check which image
// has the name by then, and fails in a full pool. These functions are its steps. Each checks the image's id, and can be
// repeated.

const DIRECTORY = 'rbd_directory';
const PAGE = 1024n;

export async function idOf(pool: Pool, name: string, call: Call): Promise<string | undefined> {
  return (await pool.read(`rbd_id.${name}`, [['get_id']], call).catch(ignore('ENOENT')))?.(0).string();
}

export async function listedName(pool: Pool, id: string, call: Call): Promise<string | undefined> {
  return (await pool.read(DIRECTORY, [['dir_get_name', id]], call).catch(ignore('ENOENT')))?.(0).string();
}

export async function listedId(pool: Pool, name: string, call: Call): Promise<string | undefined> {
  return (await pool.read(DIRECTORY, [['dir_get_id', name]], call).catch(ignore('ENOENT')))?.(0).string();
}

/** Yields the names and ids of the pool's images, a page at a time. */
export async function* listImages(
  pool: Pool,
  call: Call,
  from = { after: '', pageSize: PAGE },
): AsyncIterable<[name: string, id: string][]> {
  for (let after: string | undefined = from.after; after !== undefined;) {
    const answer = await pool.read(DIRECTORY, [['dir_list', after, from.pageSize]], call).catch(ignore('ENOENT'));
    const page: [string, string][] = [...(answer?.(0).map() ?? [])];
    after = page.length < from.pageSize ? undefined : page.at(-1)?.[0];
    yield page;
  }
}

/** Adds the image to the directory, unless it is there under some name. */
export async function enlist(pool: Pool, id: string, name: string, call: Call): Promise<void> {
  await pool.write(DIRECTORY, [change.method(['dir_add_image', name, id])], call).catch(ignore('EEXIST', 'EBADF'));
}

/** Removes the image from the directory, unless the name now belongs to another image. */
export async function unlist(pool: Pool, id: string, name: string, call: Call): Promise<void> {
  await pool.write(DIRECTORY, [change.method(['dir_remove_image', name, id])], call).catch(ignore('ENOENT', 'ESTALE'));
}

/** Renames the image in the directory. Fails with EEXIST if another image has the new name. */
export async function relist(pool: Pool, id: string, from: string, to: string, call: Call): Promise<void> {
  await pool
    .write(DIRECTORY, [change.method(['dir_rename_image', from, to, id])], call)
    .catch(async (error: unknown) => {
      if (!failedWith(error, 'ENOENT', 'ESTALE') || (await listedName(pool, id, call)) !== to) throw error;
    });
}

/** Creates `rbd_id.NAME`, so that the image opens by this name. Fails with EEXIST if another image has it. */
export async function link(pool: Pool, id: string, name: string, call: Call): Promise<void> {
  await pool
    .write(`rbd_id.${name}`, [change.createNew, change.method(['set_id', id])], call)
    .catch(async (error: unknown) => {
      if (!failedWith(error, 'EEXIST') || (await idOf(pool, name, call)) !== id) throw error;
    });
}

/** Undoes `link`, unless the name now belongs to another image. */
export async function unlink(pool: Pool, id: string, name: string, call: Call): Promise<void> {
  await pool
    .write(`rbd_id.${name}`, [change.expectBytes(encode(id)), change.remove], call)
    .catch(ignore('ENOENT', 'ECANCELED'));
}

import type { Call } from '@hawser/sdk';
import { ignore } from '../native/ceph-error.js';
import type { Pool } from '../native/pool.js';

const PAGE = 1024n;
const TRASHED_BY_USER = 0;

/**
 * ceph-csi moves an image to the trash, and then asks the manager to remove it. This does the second step for the images
 * of these names, in case ceph-csi was stopped between the two. The manager ignores a repeat.
 */
export async function finishTrashing(pool: Pool, names: readonly string[], call: Call): Promise<void> {
  for await (const { id, name } of trashOf(pool, call)) {
    if (!names.includes(name)) continue;
    const command = { prefix: 'rbd task add trash remove', image_id_spec: pool.path(id) };
    await pool.connection
      .command('mgr', command, call)
      .catch(ignore('ENOENT'))
      .catch((error: unknown) => {
        ignore('EACCES', 'EPERM')(error);
        call.log.warn('A deleted image may stay in the trash. Run `rbd trash rm`.', { image: pool.path(id) });
      });
  }
}

async function* trashOf(pool: Pool, call: Call): AsyncIterable<{ id: string; name: string }> {
  for (let after = ''; ;) {
    const page = (await pool.read('rbd_trash', [['trash_list', after, PAGE]], call).catch(ignore('ENOENT')))?.(0);
    const count = page?.count() ?? 0;
    for (let index = 0; page && index < count; index += 1) {
      // The id; two versions and the length of the rest, which starts with who moved the image, and its name.
      const [id, length, source, name] = [page.string(), page.skip(2).count(), page.byte(), page.string()];
      page.skip(length - 1 - 4 - Buffer.byteLength(name));
      after = id;
      if (source === TRASHED_BY_USER) yield { id, name };
    }
    if (count < PAGE) return;
  }
}

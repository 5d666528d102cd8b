import { type Call, Logger, type PoolReport, backgroundCall, inject, messageOf, z } from '@hawser/sdk';
import { Records } from '../cluster/records.js';
import { failedWith, ignore } from '../native/ceph-error.js';
import { removeImage, withImage } from '../native/librbd.js';
import type { Pool } from '../native/pool.js';
import { CLONE_SNAPSHOT } from '../parameters.js';
import { idOf, link, listedName, relist, unlink } from './directory.js';
import { emptyIfThin } from './emptying.js';
import { type ImageId, readImage } from './header.js';

const entrySchema = z.object({ name: z.string() });

/** The images that are to be removed, by id, each with the name that it had. */
function queueOf(pool: Pool): Records<z.infer<typeof entrySchema>> {
  return new Records(pool, 'hawser.deleted', entrySchema);
}

function retiredName(id: string): string {
  return `hawser-deleted.${id}`;
}

/** Adding up more sizes than this would slow the inventory down. */
const SIZES_READ = 64;

/** The pool's deleted images, with those that snapshots or clones still need. */
export async function awaitingRemoval(pool: Pool, call: Call): Promise<PoolReport['freeing']> {
  const ids: string[] = [];
  for await (const { name } of queueOf(pool).permitted(call)) ids.push(name);
  if (ids.length > SIZES_READ) return { count: ids.length };
  let [count, bytes] = [0, 0];
  for (const id of ids) {
    const image = { pool, id, name: retiredName(id) };
    const size = (await isRetired(image, call)) ? (await readImage(image, call))?.size : undefined;
    if (size !== undefined) [count, bytes] = [count + 1, bytes + size];
  }
  return count === 0 ? undefined : { count, bytes };
}

/**
 * Frees the space of deleted images in the background. They are renamed, and not moved to Ceph's trash, because librbd
 * cannot clone a snapshot of an image that is in the trash.
 */
export class Reaper {
  private readonly stopping = new AbortController();
  /** The pools to look at, and whether to look closely at images that still have snapshots. */
  private readonly due = new Map<Pool, boolean>();
  /** Pools in which something had to wait. */
  private readonly unfinished = new Set<Pool>();
  private working: Promise<void> | undefined;

  constructor(@inject(Logger) private readonly log: Logger) {}

  /** The image is deleted by the last step. Until then it opens by its name, and the queue's entry has no effect. */
  async retire({ pool, id, name }: ImageId, call: Call): Promise<void> {
    await queueOf(pool).set(id, { name }, call);
    await link(pool, id, retiredName(id), call);
    await relist(pool, id, name, retiredName(id), call);
    await unlink(pool, id, name, call);
    this.sweep(pool);
  }

  /** Leaves a draft that has been published meanwhile. */
  async retireDraft({ pool, id, name }: ImageId, call: Call): Promise<void> {
    await unlink(pool, id, name, call);
    await queueOf(pool).set(id, { name }, call);
    await relist(pool, id, name, retiredName(id), call).catch(ignore('ENOENT', 'ESTALE'));
    this.sweep(pool);
  }

  sweep(pool: Pool, thorough = false): void {
    this.due.set(pool, thorough || this.due.get(pool) === true);
    if (!this.stopping.signal.aborted) this.working ??= this.work();
  }

  /** Looks again wherever something was left, which may be a pool that only a call's secrets gave access to. */
  resume(): void {
    for (const pool of this.unfinished) this.sweep(pool, true);
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    await this.working;
  }

  private async work(): Promise<void> {
    const call = backgroundCall(this.log, this.stopping.signal);
    for (const [pool, thorough] of this.due) {
      this.due.delete(pool);
      this.unfinished.delete(pool);
      await this.drain(pool, thorough, call).catch((error: unknown) => {
        if (!pool.connection.broken && !failedWith(error, 'EPERM')) this.unfinished.add(pool);
        this.report(pool.path(''), error, call);
      });
    }
    this.working = undefined;
  }

  private async drain(pool: Pool, thorough: boolean, call: Call): Promise<void> {
    const queue = queueOf(pool);
    for await (const entry of queue.all(call)) {
      const image = { pool, id: entry.name, name: retiredName(entry.name) };
      if (await wasRenamed(image, entry.value.name, call)) {
        await queue.remove(entry, call);
        continue;
      }
      const removed =
        (await idOf(pool, entry.value.name, call)) !== image.id &&
        (await remove(image, thorough, call).catch((error: unknown) => {
          this.report(pool.path(image.name), error, call);
        }));
      if (!removed) {
        this.unfinished.add(pool);
        continue;
      }
      await queue.remove(entry, call);
      // It may have been the last clone of another deleted image.
      for (const waiting of [pool, ...this.unfinished]) this.sweep(waiting);
    }
  }

  private report(place: string, error: unknown, call: Call): void {
    if (call.signal.aborted || failedWith(error, 'EPERM')) return;
    this.log.warn('The space of deleted images is not freed yet.', { place, error: messageOf(error) });
  }
}

/** Somebody who renames the image has taken it back. One that is half removed, or in Ceph's trash, is not listed at all. */
async function isRetired(image: ImageId, call: Call): Promise<boolean> {
  return ((await listedName(image.pool, image.id, call)) ?? image.name) === image.name;
}

/** A draft that was published, or an image that was taken back. */
async function wasRenamed({ pool, id, name: retired }: ImageId, formerName: string, call: Call): Promise<boolean> {
  return ![undefined, formerName, retired].includes(await listedName(pool, id, call));
}

/** Only for an image that is listed as deleted. One in the trash may be waiting to be restored. */
async function mayEmpty(image: ImageId, call: Call): Promise<boolean> {
  return (
    (await listedName(image.pool, image.id, call)) === image.name && (await readImage(image, call))?.snapshots === 0
  );
}

/** Returns `false` while snapshots or clones need the image. */
async function remove(image: ImageId, thorough: boolean, call: Call): Promise<boolean> {
  if (!(await isRetired(image, call))) return false;
  let found = await readImage(image, call);
  if (found?.snapshots) {
    if (!thorough) return false;
    await withImage(image, 'change', call, async (open) => {
      for (const name of (await open.snapshots()).keys())
        if (name.startsWith(CLONE_SNAPSHOT)) await open.removeSnapshot(name);
    });
    found = await readImage(image, call);
  }
  if (found) await emptyIfThin(found, () => mayEmpty(image, call), call);
  await removeImage(image.pool, image.name, call).catch(ignore('ENOENT', 'ENOTEMPTY', 'ECHILD', 'EBUSY'));
  return (await readImage(image, call)) === undefined;
}

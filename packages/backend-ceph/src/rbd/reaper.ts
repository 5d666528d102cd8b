import { type Call, Logger, backgroundCall, inject, messageOf, z } from '@hawser/sdk';
import { Records } from '../cluster/records.js';
import { failedWith, ignore } from '../native/ceph-error.js';
import { removeImage, withImage } from '../native/librbd.js';
import type { Pool } from '../native/pool.js';
import { idOf, link, listedName, relist, unlink } from './directory.js';
import { type ImageId, readImage } from './header.js';

/** Starts the name of a snapshot that exists only while a clone is being made. */
export const CLONE_SNAPSHOT = 'hawser-clone.';

const entrySchema = z.object({ name: z.string() });

/** The images that are to be removed, by id, each with the name that it had. */
function queueOf(pool: Pool): Records<z.infer<typeof entrySchema>> {
  return new Records(pool, 'hawser.deleted', entrySchema);
}

function retiredName(id: string): string {
  return `hawser-deleted.${id}`;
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

/** Returns `false` while snapshots or clones need the image. */
async function remove(image: ImageId, thorough: boolean, call: Call): Promise<boolean> {
  // Somebody who renames the image has taken it back. One that is half removed is not listed at all.
  if (((await listedName(image.pool, image.id, call)) ?? image.name) !== image.name) return false;
  if ((await readImage(image, call))?.snapshots) {
    if (!thorough) return false;
    await withImage(image, 'change', call, async (open) => {
      for (const name of (await open.snapshots()).keys())
        if (name.startsWith(CLONE_SNAPSHOT)) await open.removeSnapshot(name);
    });
  }
  await removeImage(image.pool, image.name, call).catch(ignore('ENOENT', 'ENOTEMPTY', 'ECHILD', 'EBUSY'));
  return (await readImage(image, call)) === undefined;
}

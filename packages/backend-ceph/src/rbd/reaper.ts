import {
  type BackgroundTask,
  type Call,
  JobRunner,
  Logger,
  type PoolReport,
  Supervisor,
  backgroundCall,
  inject,
  messageOf,
  z,
} from '@hawser/sdk';
import { Loop, backOff } from '@hawser/sdk/util';
import { OmapRecords } from '../cluster/records.js';
import { reportedName } from '../cluster/registry.js';
import { failedWith, ignore } from '../native/ceph-error.js';
import { withImage } from '../native/librbd.js';
import type { Pool } from '../native/pool.js';
import { idOf, link, listedName, relist, unlink } from './directory.js';
import { DRAFT_PREFIX, supersededDrafts } from './drafts.js';
import { type Image, type ImageId, readImage, volumeIdOf } from './header.js';
import { mirrorModeOf } from './mirroring.js';
import {
  REMOVAL_QUEUE,
  type RemovalOutcome,
  clearStrayNames,
  deletedName,
  isDeleted,
  isRemovable,
  removeDeleted,
  removeDiscarded,
  withRemovalLock,
} from './removal.js';
import { rewrittenDrafts } from './tombstones.js';

const entrySchema = z.object({ name: z.string() });

/** The images that are to be removed, by id, each with the name that it had. */
function queueOf(pool: Pool): OmapRecords<z.infer<typeof entrySchema>> {
  return new OmapRecords(pool, REMOVAL_QUEUE, entrySchema);
}

const TASK = 'removing deleted Ceph images';
/** A dead client's watch and lock last 30 seconds, so the first minute's retries come more often than later ones. */
const BACK_OFF = { earlyFailures: 16, earlyMs: 5000, longestMs: 60_000 };
/** How long after a creation its pool is checked for drafts. Creations that come close together share a check. */
const DRAFT_CHECK_MS = 5000;

/** Adding up more sizes than this would slow the inventory down. */
const SIZES_READ = 64;

/** Counts the pool's deleted images, including those that snapshots or clones still need. */
export async function awaitingRemoval(pool: Pool, call: Call): Promise<PoolReport['freeing']> {
  const ids: string[] = [];
  for await (const { name } of queueOf(pool).allIfPermitted(call)) ids.push(name);
  if (ids.length > SIZES_READ) return { count: ids.length };
  let [count, bytes] = [0, 0];
  for (const id of ids) {
    const image = { pool, id, name: deletedName(id) };
    const size = (await isDeleted(image, call)) ? (await readImage(image, call))?.size : undefined;
    if (size !== undefined) [count, bytes] = [count + 1, bytes + size];
  }
  return count === 0 ? undefined : { count, bytes };
}

/**
 * Frees the space of deleted images in the background. They are renamed, and not moved to Ceph's trash, because librbd
 * cannot clone a snapshot of an image that is in the trash.
 */
export class Reaper {
  /** The pools to sweep, and whether the sweep is thorough: that also removes temporary snapshots and stray names. */
  private readonly due = new Map<Pool, boolean>();
  /** Pools that still have deleted images. */
  private readonly unfinished = new Set<Pool>();
  /** Pools that are tried again soon, because an image was busy or Ceph failed. */
  private readonly retries = new Map<Pool, { failures: number; thorough: boolean; timer: NodeJS.Timeout }>();
  /** Pools that are checked for drafts soon, and whether there was a creation since that was arranged. */
  private readonly draftChecks = new Map<Pool, { again: boolean; timer: NodeJS.Timeout }>();
  /** Pools whose next sweep checks for drafts. A thorough one always does. */
  private readonly draftsDue = new Set<Pool>();
  /** The images whose job was cancelled, by volume id. They are left alone until `resume`. */
  private readonly cancelled = new Set<string>();
  private readonly loop: Loop;
  private task: BackgroundTask | undefined;

  constructor(
    @inject(Logger) private readonly log: Logger,
    @inject(Supervisor) private readonly supervisor: Supervisor,
    @inject(JobRunner) private readonly jobs: JobRunner,
  ) {
    this.loop = new Loop({ name: TASK, log }, (signal) => this.sweepDuePools(backgroundCall(log, signal)));
  }

  start(): void {
    this.task = this.supervisor.run(TASK, (signal) => this.loop.run(signal));
  }

  /** Waits for a removal that is under way, which the supervisor does for only a few seconds. */
  async stop(): Promise<void> {
    await this.task?.stop();
    for (const { timer } of [...this.retries.values(), ...this.draftChecks.values()]) clearTimeout(timer);
  }

  /**
   * Deletes the image, and queues its removal. Until the last step it still opens by its name, and the queue entry has
   * no effect.
   */
  async deleteImage(image: Image, call: Call): Promise<void> {
    const { pool, id, name } = image;
    await queueOf(pool).set(id, { name }, call);
    // A replica has to give up the name too, or after a failover it would pass for a later volume of that name.
    const mirror = await mirrorModeOf(image, call);
    if (mirror === 'journal') {
      const renaming = pool.connection.run(
        `renaming ${pool.path(name)}`,
        call,
        'rbd_rename',
        pool.io,
        name,
        deletedName(id),
      );
      // An attempt that was cut short has journalled it, and the next steps finish it.
      await renaming.catch(ignore('EEXIST'));
    }
    await link(pool, id, deletedName(id), call);
    await relist(pool, id, name, deletedName(id), call);
    if (mirror === 'snapshot') await withImage(image, 'change', call, (open) => open.takeMirrorSnapshot());
    // Sweep even after a failure: a write that times out may still succeed, and the caller's retry then finds nothing
    // to delete.
    await unlink(pool, id, name, call).finally(() => {
      this.sweep(pool);
    });
  }

  /** Queues a draft's removal. A draft that was published meanwhile stays, as does a later delete's queue entry. */
  async discardDraft({ pool, id, name }: ImageId, call: Call): Promise<void> {
    await unlink(pool, id, name, call);
    await queueOf(pool).addIfMissing(id, { name }, call);
    await relist(pool, id, name, deletedName(id), call).catch(ignore('ENOENT', 'ESTALE'));
    this.sweep(pool);
  }

  /**
   * Soon removes what other attempts at a creation have left: a write that landed after this attempt looked, or a draft
   * that a controller discarded just before it died.
   */
  checkDraftsSoon(pool: Pool): void {
    const pending = this.draftChecks.get(pool);
    if (pending) {
      pending.again = true;
      return;
    }
    const check = (): void => {
      const again = this.draftChecks.get(pool)?.again;
      this.draftChecks.delete(pool);
      if (pool.connection.closed) return;
      if (again) this.checkDraftsSoon(pool);
      this.draftsDue.add(pool);
      this.sweep(pool);
    };
    this.draftChecks.set(pool, { again: false, timer: setTimeout(check, DRAFT_CHECK_MS).unref() });
  }

  sweep(pool: Pool, thorough = false): void {
    this.due.set(pool, thorough || this.due.get(pool) === true);
    this.loop.trigger();
  }

  /** Sweeps each pool that still has deleted images. That includes pools which only a call's secrets gave access to. */
  resume(): void {
    this.cancelled.clear();
    for (const pool of this.unfinished) this.sweep(pool, true);
  }

  private async sweepDuePools(call: Call): Promise<void> {
    for (const [pool, asked] of this.due) {
      const { failures = 0, thorough = false, timer } = this.retries.get(pool) ?? {};
      clearTimeout(timer);
      this.retries.delete(pool);
      this.due.delete(pool);
      this.unfinished.delete(pool);
      const left = await this.drain(pool, asked || thorough, call).catch((error: unknown) => {
        this.report(pool.path(''), error, call);
        return new Set<RemovalOutcome>(failedWith(error, 'EPERM') ? [] : ['busy']);
      });
      if (left.size === 0 || pool.connection.broken || pool.connection.closed) continue;
      this.unfinished.add(pool);
      if (left.has('busy')) this.retry(pool, asked || thorough, failures + 1);
    }
  }

  /** Not the loop's own back-off, which would make every newly deleted image wait behind one that is busy. */
  private retry(pool: Pool, thorough: boolean, failures: number): void {
    const sweep = (): void => {
      this.sweep(pool);
    };
    const delayMs = backOff(failures, failures <= BACK_OFF.earlyFailures ? BACK_OFF.earlyMs : BACK_OFF.longestMs);
    this.retries.set(pool, { failures, thorough, timer: setTimeout(sweep, delayMs) });
  }

  /** Removes the pool's deleted images, and returns the reasons why some are left. */
  private async drain(pool: Pool, thorough: boolean, call: Call): Promise<Set<RemovalOutcome>> {
    const queue = queueOf(pool);
    const left = new Set<RemovalOutcome>();
    for await (const entry of queue.all(call)) {
      const image = { pool, id: entry.name, name: deletedName(entry.name) };
      if (await wasRenamed(image, entry.value.name, call)) {
        await queue.remove(entry, call);
        continue;
      }
      // Until its name is gone, a volume's deletion has not happened. A draft's maker may write the name afterwards.
      const outcome =
        !isDraft(entry.value.name) && (await idOf(pool, entry.value.name, call)) === image.id
          ? 'kept'
          : await this.free(image, entry.value.name, thorough, call).catch((error: unknown) => {
              this.report(pool.path(image.name), error, call);
              return failedWith(error, 'EPERM') ? 'kept' : 'busy';
            });
      if (outcome !== 'removed') {
        left.add(outcome);
        continue;
      }
      await queue.remove(entry, call);
      // It may have been the last clone of another deleted image.
      for (const waiting of [pool, ...this.unfinished]) this.sweep(waiting);
    }
    if (thorough) await clearStrayNames(pool, call);
    if (this.draftsDue.delete(pool) || thorough) await this.queueLeftDrafts(pool, call);
    return left;
  }

  private async queueLeftDrafts(pool: Pool, call: Call): Promise<void> {
    try {
      for await (const draft of supersededDrafts(pool, call)) await this.discardDraft(draft, call);
      for await (const { id, name } of rewrittenDrafts(pool, call)) {
        // One that is queued already is busy, and waits for its back-off.
        if (await queueOf(pool).get(id, call)) continue;
        await queueOf(pool).addIfMissing(id, { name }, call);
        this.sweep(pool);
      }
    } catch (error) {
      this.draftsDue.add(pool);
      throw error;
    }
  }

  private async free(image: ImageId, formerName: string, thorough: boolean, call: Call): Promise<RemovalOutcome> {
    const { pool } = image;
    const id = volumeIdOf(image);
    if (this.cancelled.has(id) || !(await isRemovable(image, thorough, call))) return 'kept';
    const job = { kind: 'free', subject: reportedName(pool.connection.login.cluster, pool.path(formerName)) };
    const remove = (jobCall: Call): Promise<RemovalOutcome> =>
      (isDraft(formerName) ? removeDiscarded(image, formerName, jobCall) : removeDeleted(image, jobCall)).catch(
        (error: unknown) => {
          if (!jobCall.signal.aborted || call.signal.aborted) throw error;
          this.log.info('Freeing a deleted image was cancelled, and will be tried again later.', {
            image: job.subject,
          });
          this.cancelled.add(id);
          return 'kept';
        },
      );
    return (await withRemovalLock(pool, call, () => this.jobs.run(job, call, remove))) ?? 'busy';
  }

  private report(place: string, error: unknown, call: Call): void {
    if (call.signal.aborted || failedWith(error, 'EPERM')) return;
    this.log.warn('Freeing the space of deleted images failed, and will be tried again.', {
      place,
      error: messageOf(error),
    });
  }
}

function isDraft(name: string): boolean {
  return name.startsWith(DRAFT_PREFIX);
}

/** True for a draft that was published, and for an image that an administrator restored by renaming it. */
async function wasRenamed({ pool, id, name: deleted }: ImageId, formerName: string, call: Call): Promise<boolean> {
  return ![undefined, formerName, deleted].includes(await listedName(pool, id, call));
}

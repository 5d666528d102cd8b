import { stat, statfs } from 'node:fs/promises';
import { type Call, Machine, NoSpace, formatSize, inject, undefinedIfMissing, withSignal } from '@hawser/sdk';
import { sleep } from '@hawser/sdk/util';
import { lacksInodes } from './pool.js';

/** What a copy must leave free for the volumes that are in use: the smaller of these. */
const MARGIN_SHARE = 0.05;
const MARGIN_BYTES = 2 * 2 ** 30;

const WATCH_MS = 50;

/** A copy that is about to be made. */
export interface Need {
  /** The name of its origin. */
  readonly origin: string;
  readonly bytes: number;
  /** The file that it writes. A directory has none, so what it has written so far is not known. */
  readonly file?: string;
}

/** Keeps copies from filling the disk, which would give the writers of every image I/O errors. */
export class CopySpace {
  /** Oldest first. */
  private readonly needs = new Set<Need>();

  constructor(@inject(Machine) private readonly machine: Machine) {}

  /** Runs `copy` if it fits beside the copies that began earlier, and stops it as soon as it no longer does. */
  async within<T>(need: Need, call: Call, copy: (call: Call) => Promise<T>): Promise<T> {
    const stop = new AbortController();
    const watched = withSignal(call, AbortSignal.any([call.signal, stop.signal]));
    this.needs.add(need);
    try {
      await this.requireRoom(need, false);
      this.watch(need, watched).catch((error: unknown) => stop.abort(error));
      return await copy(watched);
    } finally {
      stop.abort();
      this.needs.delete(need);
    }
  }

  /** Reports the copy's progress, and throws once it no longer fits. */
  private async watch(need: Need, call: Call): Promise<never> {
    const { bytes, file } = need;
    for (;;) {
      await sleep(WATCH_MS, call.signal);
      await this.requireRoom(need, true);
      if (file !== undefined) call.progress?.(Math.min(await writtenTo(file), bytes), bytes);
    }
  }

  private async requireRoom(need: Need, begun: boolean): Promise<void> {
    const { dataDir } = this.machine;
    const queue = [...this.needs];
    // Free space is read first, so that what a copy writes meanwhile is not counted twice.
    const space = await statfs(dataDir);
    let wanted = 0;
    for (const { bytes, file } of queue.slice(0, queue.indexOf(need) + 1)) {
      if (file === undefined) wanted += begun ? 0 : bytes;
      else wanted += Math.max(0, bytes - (await writtenTo(file)));
    }
    const free = space.bavail * space.bsize;
    const margin = Math.min(space.blocks * space.bsize * MARGIN_SHARE, MARGIN_BYTES);
    const failure = begun ? `The copy of ${need.origin} was stopped` : `${need.origin} was not copied`;
    if (lacksInodes(space)) throw new NoSpace(`${failure}: ${dataDir} has too few inodes left. Delete some files.`);
    if (free - wanted >= margin) return;
    throw new NoSpace(
      `${failure}: ${dataDir} has ${formatSize(free)} free, the copies under way need ${formatSize(wanted)} more, ` +
        `and ${formatSize(margin)} is kept for the volumes in use. Delete volumes or snapshots, or grow the disk.`,
    );
  }
}

async function writtenTo(file: string): Promise<number> {
  return ((await stat(file).catch(undefinedIfMissing))?.blocks ?? 0) * 512;
}

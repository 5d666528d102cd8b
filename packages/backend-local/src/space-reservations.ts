import { stat, statfs } from 'node:fs/promises';
import { type Call, Machine, NoSpace, formatSize, inject, undefinedIfMissing, withSignal } from '@hawser/sdk';
import { sleep } from '@hawser/sdk/util';
import { lacksInodes } from './pool.js';

/** What a copy must leave free for the volumes that are in use: the smaller of these. */
const MARGIN_SHARE = 0.05;
const MARGIN_BYTES = 2 * 2 ** 30;

const WATCH_MS = 50;

/**
 * XFS counts the size of an extent as taken for the moment in which it shares it. So a copy that only shares blocks is
 * stopped only once the disk has been short of room so many times in a row.
 */
const SHARING_SHORTAGES = 40;

/** The space that one copy needs. */
export interface Reservation {
  /** The name of its origin. */
  readonly origin: string;
  readonly bytes: number;
  /** The file that it writes. A directory has none, so what it has written so far is not known. */
  readonly file?: string;
}

/** Keeps copies from filling the disk, which would give the writers of every image I/O errors. */
export class SpaceReservations {
  /** Oldest first. */
  private readonly reservations = new Set<Reservation>();

  constructor(@inject(Machine) private readonly machine: Machine) {}

  /** Runs `copy` if it fits beside the copies that began earlier, and stops it as soon as it no longer does. */
  async reserve<T>(reservation: Reservation, call: Call, copy: (call: Call) => Promise<T>): Promise<T> {
    const stop = new AbortController();
    const watched = withSignal(call, AbortSignal.any([call.signal, stop.signal]));
    this.reservations.add(reservation);
    try {
      await this.requireRoom(reservation, false);
      this.watch(reservation, watched).catch((error: unknown) => stop.abort(error));
      return await copy(watched);
    } finally {
      stop.abort();
      this.reservations.delete(reservation);
    }
  }

  /** Reports the copy's progress, and throws once it no longer fits. */
  private async watch(reservation: Reservation, call: Call): Promise<never> {
    const { bytes, file } = reservation;
    for (let shortages = 0; ;) {
      await sleep(WATCH_MS, call.signal);
      try {
        await this.requireRoom(reservation, true);
        shortages = 0;
      } catch (error) {
        shortages += 1;
        if (file !== undefined || bytes > 0 || shortages >= SHARING_SHORTAGES) throw error;
      }
      if (file !== undefined) call.progress?.(Math.min(await writtenTo(file), bytes), bytes);
    }
  }

  private async requireRoom(reservation: Reservation, begun: boolean): Promise<void> {
    const { dataDir } = this.machine;
    const queue = [...this.reservations];
    // Free space is read first, so that what a copy writes meanwhile is not counted twice.
    const space = await statfs(dataDir);
    let wanted = 0;
    for (const { bytes, file } of queue.slice(0, queue.indexOf(reservation) + 1)) {
      if (file === undefined) wanted += begun ? 0 : bytes;
      else wanted += Math.max(0, bytes - (await writtenTo(file)));
    }
    const free = space.bavail * space.bsize;
    const margin = Math.min(space.blocks * space.bsize * MARGIN_SHARE, MARGIN_BYTES);
    const failure = begun ? `The copy of ${reservation.origin} was stopped` : `${reservation.origin} was not copied`;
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

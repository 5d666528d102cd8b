import { constants } from 'node:fs';
import { copyFile, rm, stat, unlink, writeFile } from 'node:fs/promises';
import {
  type Call,
  Executor,
  Freezer,
  InUse,
  NoSpace,
  Refused,
  Unavailable,
  inject,
  undefinedIfMissing,
} from '@hawser/sdk';
import { sleep, waitUntil } from '@hawser/sdk/util';
import { Attachments } from './attachments.js';
import { SpaceReservations } from './space-reservations.js';
import { withFsync } from './files.js';
import type { Entry } from './volume-directory.js';
import { type VolumeUse, UseDetector } from './use-detector.js';

/** File times advance with the kernel's tick, which is at most 10 ms. */
const TICK_MS = 20;

/** A filesystem may stay frozen for five minutes, and as long as its data takes to copy at 10 MB/s. At most a day. */
const FREEZE = { baseMs: 300_000, bytesPerMs: 10_000, maxMs: 86_400_000 };

/** How long an unmount that has ended a freeze may take to detach the image. */
const DETACH_MS = 5000;

/** Copies an entry's data as it was at one instant, or fails. It never gives an inconsistent copy. */
export class ConsistentCopier {
  constructor(
    @inject(Executor) private readonly executor: Executor,
    @inject(UseDetector) private readonly useDetector: UseDetector,
    @inject(Freezer) private readonly freezer: Freezer,
    @inject(SpaceReservations) private readonly space: SpaceReservations,
    @inject(Attachments) private readonly attachments: Attachments,
  ) {}

  /** Calls `captured` when it has read all of an image, and has only the copy left to flush. */
  async copy(origin: Entry, to: string, call: Call, captured?: () => void): Promise<void> {
    if (!(await stat(origin.data).catch(undefinedIfMissing))) {
      throw new Refused(`${origin.name} was not copied, since its data, ${origin.data}, is missing.`);
    }
    const use = await this.useDetector.inspect(origin, call);
    if (use.nested[0]) {
      throw new Refused(`${origin.name} was not copied, since ${use.nested[0].path} is mounted inside it. Unmount it.`);
    }
    if (origin.type === 'directory') return this.copyDirectory(origin, use, to, call);
    try {
      await this.copyImage(origin, use, to, call);
    } catch (error) {
      // An unmount does not wait for a copy, and makes it fail. The image is then idle, so a second attempt will work.
      if (use.devices.length === 0 || error instanceof NoSpace || call.signal.aborted) throw error;
      const isIdle = async (): Promise<boolean> => (await this.useDetector.inspect(origin, call)).devices.length === 0;
      if (!(await waitUntil(isIdle, error instanceof Unavailable ? DETACH_MS : 0, call.signal))) throw error;
      await rm(to, { force: true });
      await this.copyImage(origin, { devices: [], mounts: [], nested: [] }, to, call);
    }
    captured?.();
    await call.step('flushing the copy', () => withFsync(to));
  }

  private async copyImage(origin: Entry, { devices, mounts }: VolumeUse, to: string, call: Call): Promise<void> {
    const allocated = async (): Promise<number> => (await stat(origin.data)).blocks * 512;
    const limitMs = Math.min(FREEZE.baseMs + (await allocated()) / FREEZE.bytesPerMs, FREEZE.maxMs);
    await this.freezer.during(mounts, limitMs, call, async (frozen) => {
      // What was written to a raw device may still be in that device's cache, and not in the file.
      for (const device of devices) await this.attachments.flush(device, frozen);
      // The kernel keeps writers out while it makes a reflink. Only some filesystems have them.
      const reflink = await this.space.reserve({ origin: origin.name, bytes: 0 }, frozen, (watched) =>
        this.executor.run(['cp', '--reflink=always', '--', origin.data, to], watched, { accept: [1] }),
      );
      if (reflink.exitCode === 0) return;
      // Only now is the size known: the freeze has written out what was in memory.
      await this.space.reserve({ origin: origin.name, bytes: await allocated(), file: to }, frozen, (watched) =>
        this.failIfChanged(origin, to, watched, () => this.executor.run(['cp', '--', origin.data, to], watched)),
      );
    });
  }

  private async copyDirectory(origin: Entry, { mounts }: VolumeUse, to: string, call: Call): Promise<void> {
    const flush = (path: string): Promise<unknown> => this.executor.run(['sync', '--file-system', '--', path], call);
    const bytes = (await hasReflinks(to)) ? 0 : await this.measure(origin.data, call);
    await this.space.reserve({ origin: origin.name, bytes }, call, (watched) =>
      this.failIfChanged(origin, to, watched, async () => {
        // A write through a memory map touches the file's times only if its page was clean.
        if (mounts.length > 0) await flush(origin.data);
        // With `--archive` alone, cp drops an extended attribute that it cannot set, and reports no error.
        const options = ['--archive', '--preserve=xattr', '--reflink=auto'];
        await this.executor.run(['cp', ...options, '--', origin.data, to], watched);
      }),
    );
    await flush(to);
  }

  private async measure(directory: string, call: Call): Promise<number> {
    // du exits with 1 when a file vanishes under it, and still prints a total.
    const du = ['du', '--summarize', '--block-size=1', '--', directory] as const;
    const { stdout, stderr } = await this.executor.run(du, call, { accept: [1] });
    const total = /^(\d+)\t/.exec(stdout)?.[1];
    if (total === undefined) throw new Refused(`${directory} was not copied, since its size is unknown: ${stderr}`);
    return Number(total);
  }

  /** Compares change times. Writing, adding, moving or removing a file updates one, and no program can set it back. */
  private async failIfChanged(origin: Entry, to: string, call: Call, copy: () => Promise<unknown>): Promise<void> {
    const startMarker = `${to}.start`;
    await writeFile(startMarker, '');
    await sleep(TICK_MS, call.signal);
    // cp also fails when a file vanishes under it, and then the change is the better explanation.
    const [outcome] = await Promise.allSettled([copy()]);
    call.signal.throwIfAborted();
    const changed = await this.executor.run(
      ['find', origin.data, '-ignore_readdir_race', '-cnewer', startMarker, '-print', '-quit'],
      call,
    );
    if (changed.stdout !== '') {
      throw new InUse(
        `Volume ${origin.name} was written to while it was being copied, so the copy was discarded. Pause its writers ` +
          'and try again. Only an image with a mounted filesystem can always be copied while in use.',
      );
    }
    if (outcome.status === 'rejected') throw outcome.reason;
    await unlink(startMarker);
  }
}

/** Tries to make a reflink beside `path`. The type of filesystem does not tell: on XFS they are an option of mkfs. */
async function hasReflinks(path: string): Promise<boolean> {
  const [from, to] = [`${path}.from`, `${path}.to`];
  await writeFile(from, 'x');
  const [outcome] = await Promise.allSettled([copyFile(from, to, constants.COPYFILE_FICLONE_FORCE)]);
  await Promise.all([unlink(from), rm(to, { force: true })]);
  return outcome.status === 'fulfilled';
}

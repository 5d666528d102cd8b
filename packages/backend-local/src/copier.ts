import { unlink, writeFile } from 'node:fs/promises';
import { type Call, Executor, InUse, Refused, inject, sleep } from '@hawser/sdk';
import { durably } from './files.js';
import { Freezer } from './freezer.js';
import type { Entry } from './shelf.js';
import { type Use, Users } from './users.js';

/** File times advance with the kernel's tick, which is at most 10 ms. */
const TICK_MS = 20;

/** Copies an entry's data as it was at one instant, or fails. It never gives a torn copy. */
export class Copier {
  constructor(
    @inject(Executor) private readonly executor: Executor,
    @inject(Users) private readonly users: Users,
    @inject(Freezer) private readonly freezer: Freezer,
  ) {}

  async copy(origin: Entry, to: string, call: Call): Promise<void> {
    const use = await this.users.of(origin, call);
    if (use.nested[0]) {
      throw new Refused(`${origin.name} was not copied, since ${use.nested[0].path} is mounted inside it. Unmount it.`);
    }
    await (origin.type === 'image' ? this.copyImage(origin, use, to, call) : this.copyDirectory(origin, use, to, call));
  }

  private async copyImage(origin: Entry, { devices, mounts }: Use, to: string, call: Call): Promise<void> {
    await this.freezer.during(origin.name, mounts, call, async () => {
      // What was written to a raw device may still be in the device's cache, and not in the file.
      for (const device of devices) await call.step(`flushing ${device}`, () => durably(device));
      // The kernel keeps writers out while it makes a reflink. Only some filesystems have them.
      const reflink = await this.executor.run(['cp', '--reflink=always', '--', origin.data, to], call, { accept: [1] });
      if (reflink.exitCode === 0) return;
      await this.unlessChanged(origin, to, call, () => this.executor.run(['cp', '--', origin.data, to], call));
    });
    await call.step('flushing the copy', () => durably(to));
  }

  private async copyDirectory(origin: Entry, { mounts }: Use, to: string, call: Call): Promise<void> {
    const flush = (path: string): Promise<unknown> => this.executor.run(['sync', '--file-system', '--', path], call);
    await this.unlessChanged(origin, to, call, async () => {
      // A write through a memory map touches the file's times only if its page was clean.
      if (mounts.length > 0) await flush(origin.data);
      // With `--archive` alone, cp drops an extended attribute that it cannot set, and says nothing.
      await this.executor.run(['cp', '--archive', '--preserve=xattr', '--reflink=auto', '--', origin.data, to], call);
    });
    await flush(to);
  }

  /** Whatever changes a file, or adds, moves or removes one, sets a change time that no program can set back. */
  private async unlessChanged(origin: Entry, to: string, call: Call, copy: () => Promise<unknown>): Promise<void> {
    const mark = `${to}.start`;
    await writeFile(mark, '');
    await sleep(TICK_MS, call.signal);
    // cp also fails when a file vanishes under it, and then the change is the better explanation.
    const [outcome] = await Promise.allSettled([copy()]);
    const changed = await this.executor.run(
      ['find', origin.data, '-ignore_readdir_race', '-cnewer', mark, '-print', '-quit'],
      call,
    );
    if (changed.stdout !== '') {
      throw new InUse(
        `Volume ${origin.name} was written to while it was being copied, so the copy was discarded. Pause its writers ` +
          'and try again. Only an image with a mounted filesystem can always be copied while in use.',
      );
    }
    if (outcome.status === 'rejected') throw outcome.reason;
    await unlink(mark);
  }
}

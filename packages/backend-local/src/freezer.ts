import { mkdir, open, readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import {
  type Call,
  CommandFailed,
  Executor,
  Helpers,
  Machine,
  type Mount,
  Mounter,
  Unavailable,
  cleanUp,
  inject,
  tryLock,
  undefinedIfMissing,
} from '@hawser/sdk';

/**
 * Holds a mounted filesystem still. A freeze outlives the process that asked for it, so each one first gets a guard: a
 * helper that waits for a lock of Hawser's, and then thaws. The kernel gives up that lock however Hawser dies.
 */
export class Freezer {
  /** Has a folder of locks for each volume that may be frozen. */
  private readonly path: string;

  constructor(
    @inject(Machine) machine: Machine,
    @inject(Executor) private readonly executor: Executor,
    @inject(Helpers) private readonly helpers: Helpers,
    @inject(Mounter) private readonly mounter: Mounter,
  ) {
    this.path = join(machine.dataDir, 'frozen');
  }

  /** Runs `work` with the volume's filesystem flushed and its writers waiting, if it is mounted and writable. */
  async during(name: string, mounts: readonly Mount[], call: Call, work: () => Promise<void>): Promise<void> {
    const mount = writable(mounts);
    if (!mount) return work();
    const folder = join(this.path, name);
    const [alive, freezing] = [join(folder, 'alive'), join(folder, 'freezing')];
    await mkdir(folder, { recursive: true, mode: 0o700 });
    const unlock = await tryLock(alive);
    if (!unlock) throw new Unavailable(`Volume ${name} is frozen for another copy. Try again when that has ended.`);
    let frozen = false;
    try {
      // By the second lock, the guard also waits for a freeze that was still flushing when Hawser died.
      const guard = ['flock', alive, 'flock', freezing, 'fsfreeze', '--unfreeze', mount.path] as const;
      await this.helpers.start(guardOf(name), guard, { ready: () => true }, call);
      frozen = true; // A freeze that is cut short may have taken effect.
      frozen = await this.freeze(mount, freezing, call);
      await work();
    } finally {
      // If this fails, the guard is still there, and has its turn.
      await cleanUp(call, (late) => this.release(name, frozen ? [mount] : [], late));
      await unlock();
    }
  }

  /** Thaws what was left frozen because Hawser and a guard were both killed. */
  async recover(mountsOf: (name: string) => Promise<readonly Mount[]>, call: Call): Promise<void> {
    for (const name of (await readdir(this.path).catch(undefinedIfMissing)) ?? []) {
      const unlock = await tryLock(join(this.path, name, 'alive'));
      if (!unlock) continue;
      await cleanUp(call, async (late) => this.release(name, await mountsOf(name), late));
      await unlock();
    }
  }

  /** Returns `false` if somebody else, such as a backup's hook, has frozen it. Thawing is then theirs to do. */
  private async freeze(mount: Mount, lock: string, call: Call): Promise<boolean> {
    const root = await open(mount.path, 'r');
    try {
      if (this.mounter.table().at(mount.path)?.device !== mount.device) {
        throw new Unavailable(`${mount.path} was unmounted as it was about to be copied. Try again.`);
      }
      // This path can mean no other filesystem, and means nothing once Hawser is dead and the guard has run.
      await this.executor.run(['flock', lock, 'fsfreeze', '--freeze', `/proc/${process.pid}/fd/${root.fd}`], call);
      return true;
    } catch (error) {
      if (said(error, 'Device or resource busy')) return false;
      throw error;
    } finally {
      await root.close();
    }
  }

  private async release(name: string, mounts: readonly Mount[], call: Call): Promise<void> {
    const folder = join(this.path, name);
    const mount = writable(mounts);
    if (mount) {
      const thaw = ['flock', join(folder, 'freezing'), 'fsfreeze', '--unfreeze', mount.path] as const;
      await this.executor.run(thaw, call).catch((error: unknown) => {
        if (!said(error, 'Invalid argument')) throw error; // It was not frozen.
      });
    }
    await this.helpers.stop(guardOf(name), call);
    await rm(folder, { recursive: true, force: true });
  }
}

/** A freeze is the filesystem's, so any one of its mounts will do. The oldest is the last to be unmounted. */
function writable(mounts: readonly Mount[]): Mount | undefined {
  return mounts.find(({ root, filesystemOptions }) => root === '/' && filesystemOptions.includes('rw'));
}

function guardOf(name: string): string {
  return `thaw-${name}`;
}

function said(error: unknown, words: string): boolean {
  return error instanceof CommandFailed && error.result.stderr.includes(words);
}

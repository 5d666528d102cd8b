import { randomUUID } from 'node:crypto';
import { mkdir, readdir, realpath, rm, rmdir } from 'node:fs/promises';
import { join } from 'node:path';
import { inject } from '../backend/inject.js';
import { type Call, withSignal } from '../contracts/call.js';
import { undefinedIfMissing } from '../errors.js';
import { cleanUp } from '../util/clean-up.js';
import { withTimeout } from '../util/time.js';
import { Executor } from './executor.js';
import { tryLock } from './file-lock.js';
import { makeFolders } from './folders.js';
import { StateDir } from './state-dir.js';
import { unmountByCommand } from './unmount-command.js';

/** What to mount, as `mount -t TYPE -o OPTIONS FROM` takes it. The options must hold no secret. */
export interface TemporaryMount {
  readonly type: string;
  readonly from: string;
  readonly options?: readonly string[];
}

/** Mounts that last for one call, such as of the share in which a volume's folder is to be made. Inject it. */
export abstract class TemporaryMounts {
  /**
   * Mounts, runs `work`, and unmounts however that ends. Throws `Timeout` if mounting takes over 30 seconds. Touch a
   * network filesystem only through the `Executor`: if its server dies, a call of `node:fs` blocks a thread for good.
   */
  abstract use<T>(mount: TemporaryMount, call: Call, work: (path: string) => Promise<T>): Promise<T>;
  /** Removes the mounts that a killed process left. Each `use` does so too, so call it only in `Lifecycle.start`. */
  abstract sweep(call: Call): Promise<void>;
}

const MOUNT_MS = 30_000;
const LOCK = '.lock';

/** Each mount point has a lock file beside it. One that can be locked belongs to no running call, in any process. */
export class LockedTemporaryMounts implements TemporaryMounts {
  constructor(
    @inject(StateDir) private readonly state: StateDir,
    @inject(Executor) private readonly executor: Executor,
  ) {}

  async use<T>(mount: TemporaryMount, call: Call, work: (path: string) => Promise<T>): Promise<T> {
    await makeFolders(this.folder, 0o700);
    await this.sweep(call);
    const { path, unlock } = await this.lockNewPath();
    // An aborted call starts no more commands, and one that hangs must not keep its mount from being swept.
    const giveUp = (): void => void unlock();
    call.signal.addEventListener('abort', giveUp);
    try {
      await mkdir(path, 0o700);
      const { type, from, options = [] } = mount;
      const flags = ['--no-mtab', '-t', type, '-o', ['defaults', ...options].join(',')];
      await withTimeout(MOUNT_MS, call.signal, (signal) =>
        this.executor.run(['mount', ...flags, '--source', from, '--target', path], withSignal(call, signal)),
      );
      return await work(path);
    } finally {
      await cleanUp(call, (late) => this.remove(path, late));
      call.signal.removeEventListener('abort', giveUp);
      await unlock();
    }
  }

  async sweep(call: Call): Promise<void> {
    const folder = await realpath(this.folder).catch(undefinedIfMissing);
    if (folder === undefined) return;
    const names = new Set((await readdir(folder)).map((name) => name.replace(LOCK, '')));
    await Promise.all([...names].map((name) => this.removeIfAbandoned(join(folder, name), call)));
  }

  private get folder(): string {
    return join(this.state.path, 'temporary');
  }

  private async lockNewPath(): Promise<{ path: string; unlock: () => Promise<void> }> {
    for (;;) {
      const path = join(await realpath(this.folder), randomUUID());
      // A sweep may get at the file between its making and its locking. It then holds the lock, or has removed the file.
      const unlock = await tryLock(path + LOCK);
      if (unlock && (await realpath(path + LOCK).catch(undefinedIfMissing))) return { path, unlock };
      await unlock?.();
    }
  }

  private async removeIfAbandoned(path: string, call: Call): Promise<void> {
    const unlock = await tryLock(path + LOCK);
    if (unlock) await cleanUp(call, (late) => this.remove(path, late)).finally(unlock);
  }

  private async remove(path: string, call: Call): Promise<void> {
    // Lazily, since the child of a killed process may still be in there.
    await unmountByCommand(this.executor, path, call, true);
    await rmdir(path).catch(undefinedIfMissing);
    await rm(path + LOCK, { force: true });
  }
}

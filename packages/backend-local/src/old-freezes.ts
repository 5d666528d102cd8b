import { readdir, rm, rmdir } from 'node:fs/promises';
import { join } from 'node:path';
import { type Call, CommandFailed, Executor, Helpers, Machine, inject, tryLock, undefinedIfMissing } from '@hawser/sdk';
import { cleanUp } from '@hawser/sdk/util';
import { Shelves } from './shelf.js';
import { Users } from './users.js';

/** The first release kept a folder of locks, `frozen/NAME`, for each volume that it had frozen. */
export class OldFreezes {
  constructor(
    @inject(Machine) private readonly machine: Machine,
    @inject(Shelves) private readonly shelves: Shelves,
    @inject(Users) private readonly users: Users,
    @inject(Executor) private readonly executor: Executor,
    @inject(Helpers) private readonly helpers: Helpers,
  ) {}

  /** Thaws what it left frozen when it was killed together with its guard. */
  async recover(call: Call): Promise<void> {
    const path = join(this.machine.dataDir, 'frozen');
    const names = await readdir(path).catch(undefinedIfMissing);
    if (!names) return;
    for (const name of names) await cleanUp(call, (late) => this.thaw(name, join(path, name), late));
    // It stays while a controller of that release has a freeze in it.
    await rmdir(path).catch(() => undefined);
  }

  private async thaw(name: string, folder: string, call: Call): Promise<void> {
    const unlock = await tryLock(join(folder, 'alive'));
    if (!unlock) return;
    try {
      const entry = this.shelves.volumes.find(name);
      const mounts = entry ? (await this.users.of(entry, call)).mounts : [];
      const mount = mounts.find(({ root }) => root === '/');
      if (mount) {
        // The second lock is held by a freeze that is still flushing.
        const thaw = ['flock', join(folder, 'freezing'), 'fsfreeze', '--unfreeze', mount.path] as const;
        await this.executor.run(thaw, call).catch((error: unknown) => {
          const wasThawed = error instanceof CommandFailed && error.result.stderr.includes('Invalid argument');
          if (!wasThawed) throw error;
        });
      }
      await this.helpers.stop(`thaw-${name}`, call);
      await rm(folder, { recursive: true, force: true });
    } finally {
      await unlock();
    }
  }
}

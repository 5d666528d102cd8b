import { readdir, rm, rmdir } from 'node:fs/promises';
import { join } from 'node:path';
import { type Call, CommandFailed, Executor, Helpers, Machine, inject, tryLock, undefinedIfMissing } from '@hawser/sdk';
import { cleanUp } from '@hawser/sdk/util';
import { DataDirectories } from './volume-directory.js';
import { UseDetector } from './use-detector.js';

/**
 * Needed only after an upgrade. The first release froze filesystems itself, and kept a folder of locks, `frozen/NAME`,
 * for each. The sdk's `Freezer` does not know those folders, so such a filesystem would stay frozen. Nothing here freezes.
 */
export class LegacyFreezeRecovery {
  constructor(
    @inject(Machine) private readonly machine: Machine,
    @inject(DataDirectories) private readonly directories: DataDirectories,
    @inject(UseDetector) private readonly useDetector: UseDetector,
    @inject(Executor) private readonly executor: Executor,
    @inject(Helpers) private readonly helpers: Helpers,
  ) {}

  /** Thaws what that release left frozen when it was killed together with its guard. */
  async recover(call: Call): Promise<void> {
    const path = join(this.machine.dataDir, 'frozen');
    const names = await readdir(path).catch(undefinedIfMissing);
    if (!names) return;
    for (const name of names) await cleanUp(call, (cleanUpCall) => this.thaw(name, join(path, name), cleanUpCall));
    // The folder stays while a controller of that release has a freeze in it.
    await rmdir(path).catch(() => undefined);
  }

  private async thaw(name: string, folder: string, call: Call): Promise<void> {
    const unlock = await tryLock(join(folder, 'alive'));
    if (!unlock) return;
    try {
      const entry = this.directories.volumes.find(name);
      const mounts = entry ? (await this.useDetector.inspect(entry, call)).mounts : [];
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

import { randomUUID } from 'node:crypto';
import { opendirSync, readdirSync, realpathSync } from 'node:fs';
import { rename, rmdir, unlink } from 'node:fs/promises';
import { join } from 'node:path';
import { type Call, Executor, InUse, Machine, Mounter, inject, undefinedIfMissing } from '@hawser/sdk';
import { isWithin } from './files.js';

/** Up to this many files are quicker to remove than `rm` is to start. */
const FEW = 64;

/** Where a folder goes to be removed, so that nobody ever sees it half gone. */
export class Trash {
  readonly path: string;

  constructor(
    @inject(Machine) machine: Machine,
    @inject(Mounter) private readonly mounter: Mounter,
    @inject(Executor) private readonly executor: Executor,
  ) {
    this.path = join(machine.dataDir, 'trash');
  }

  /** Moves the folder here in one step, if it exists. */
  async put(folder: string, name: string): Promise<void> {
    await rename(folder, join(this.path, `${name}.${randomUUID()}`)).catch(undefinedIfMissing);
  }

  /** Removes what was put here under that name, or else everything. */
  async empty(call: Call, name?: string): Promise<void> {
    const items = readdirSync(this.path).filter((item) => name === undefined || item.startsWith(`${name}.`));
    const failures: unknown[] = [];
    for (const item of items) await this.remove(item, call).catch((error: unknown) => failures.push(error));
    if (failures.length > 0) throw failures[0];
  }

  private async remove(item: string, call: Call): Promise<void> {
    const folder = join(realpathSync.native(this.path), item);
    // `rm --one-file-system` would walk into a bind mount from the same filesystem.
    const inside = this.mounter
      .table()
      .all(folder)
      .find(({ path }) => isWithin(path, folder));
    if (inside) throw new InUse(`Something is mounted at ${inside.path}, so ${folder} was not removed. Unmount it.`);
    if (await removeFew(folder, { left: FEW }).catch(() => false)) return;
    // Unlike `fs.rm`, it copes with any depth and any number of files, and can be stopped.
    await this.executor.run(['rm', '--recursive', '--force', '--one-file-system', '--', folder], call);
  }
}

/** Returns `false` if the budget ran out first. */
async function removeFew(folder: string, budget: { left: number }): Promise<boolean> {
  const items = opendirSync(folder);
  try {
    for (let item = items.readSync(); item; item = items.readSync()) {
      if ((budget.left -= 1) < 0) return false;
      const path = join(folder, item.name);
      if (!item.isDirectory()) await unlink(path);
      else if (!(await removeFew(path, budget))) return false;
    }
  } finally {
    items.closeSync();
  }
  await rmdir(folder);
  return true;
}

import { randomUUID } from 'node:crypto';
import { existsSync, opendirSync, readdirSync, realpathSync } from 'node:fs';
import { lstat, readdir, rename, rmdir, unlink } from 'node:fs/promises';
import { join } from 'node:path';
import { type Call, Executor, InUse, JobRunner, Machine, Mounter, type PoolReport, errnoOf, inject } from '@hawser/sdk';
import { isWithin } from './files.js';
import { readRecord } from './record.js';

/** Up to this many files are quicker to remove than `rm` is to start. */
const FEW_FILES = 64;

/** A folder is moved here before it is removed, so that nobody sees it half removed. */
export class Trash {
  readonly path: string;
  private readonly removing = new Set<string>();

  constructor(
    @inject(Machine) machine: Machine,
    @inject(Mounter) private readonly mounter: Mounter,
    @inject(Executor) private readonly executor: Executor,
    @inject(JobRunner) private readonly jobs: JobRunner,
  ) {
    this.path = join(machine.dataDir, 'trash');
  }

  /** Moves the folder here in one step, if it exists. */
  async put(folder: string, name: string): Promise<void> {
    await rename(folder, join(this.path, `${name}.${randomUUID()}`)).catch((error: unknown) => {
      // ENOENT also means that the trash itself is missing.
      if (errnoOf(error) !== 'ENOENT' || existsSync(folder)) throw error;
    });
  }

  /** What still takes space. */
  async contents(): Promise<PoolReport['freeing']> {
    const items = await readdir(this.path);
    const count = items.length;
    if (count === 0) return undefined;
    // An item that is half removed has no known size.
    const sizes =
      count > FEW_FILES ? [NaN] : await Promise.all(items.map((item) => this.sizeOf(item).catch(() => NaN)));
    const bytes = sizes.reduce((sum, size) => sum + size);
    return Number.isNaN(bytes) ? { count } : { count, bytes };
  }

  /** Removes what was put here under that name, or else everything that no other call is removing. */
  async empty(call: Call, name?: string): Promise<void> {
    const items = readdirSync(this.path).filter((item) =>
      name === undefined ? !this.removing.has(item) : item.startsWith(`${name}.`),
    );
    const failures: unknown[] = [];
    for (const item of items) {
      this.removing.add(item);
      await this.remove(item, call).catch((error: unknown) => failures.push(error));
      this.removing.delete(item);
    }
    if (failures.length > 0) throw failures[0];
  }

  private async sizeOf(item: string): Promise<number> {
    const data = await lstat(join(this.path, item, 'data'));
    return data.isFile() ? data.size : (readRecord(join(this.path, item))?.size ?? NaN);
  }

  private async remove(item: string, call: Call): Promise<void> {
    const folder = join(realpathSync.native(this.path), item);
    // `rm --one-file-system` would walk into a bind mount from the same filesystem.
    const inside = this.mounter
      .table()
      .all(folder)
      .find(({ path }) => isWithin(path, folder));
    if (inside) throw new InUse(`Something is mounted at ${inside.path}, so ${folder} was not removed. Unmount it.`);
    if (await removeFew(folder, { left: FEW_FILES }).catch(() => false)) return;
    const subject = item.replace(/(?<=.)\..*/, '');
    await this.jobs.run({ kind: 'free', subject }, call, (job) =>
      // Unlike `fs.rm`, `rm` copes with any depth and any number of files, and can be stopped.
      this.executor.run(['rm', '--recursive', '--force', '--one-file-system', '--', folder], job),
    );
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

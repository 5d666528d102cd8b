import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { inject } from '../backend/inject.js';
import { HawserError, InUse, messageOf, toHawserError } from '../errors.js';
import { Database } from '../store/database.js';
import { tryLock } from './file-lock.js';
import { Machine } from './machine.js';
import { StateDir } from './state-dir.js';

/** This process's claim on the data folder. Replace it only to simulate a node that has no disk. */
export abstract class DataFolder {
  /** Makes the folders, and keeps other processes with the same role out. `stateful` also opens the database. */
  abstract open(stateful: boolean): Promise<void>;
  abstract close(): Promise<void>;
}

export class LockedDataFolder implements DataFolder {
  private readonly unlocks: (() => Promise<void>)[] = [];

  constructor(
    @inject(StateDir) private readonly state: StateDir,
    @inject(Machine) private readonly machine: Machine,
    @inject(Database) private readonly database: Database,
  ) {}

  async open(stateful: boolean): Promise<void> {
    const { path } = this.state;
    const { role, dataDir } = this.machine;
    try {
      for (const folder of [path, dataDir]) await mkdir(folder, { recursive: true, mode: 0o700 });
      if (!stateful) return;
      for (const half of role === 'all' ? ['node', 'controller'] : [role]) {
        const unlock = await tryLock(join(path, `${half}.lock`));
        if (!unlock) throw new InUse(`Another Hawser is using ${path}. Stop it, or choose another data folder.`);
        this.unlocks.push(unlock);
      }
      await this.database.reserve();
    } catch (cause) {
      if (cause instanceof HawserError) throw cause;
      const message = `Hawser cannot keep its state in ${path} (${messageOf(cause)}). Choose another data folder.`;
      throw new HawserError(toHawserError(cause).code, message, { cause });
    }
  }

  async close(): Promise<void> {
    await this.database.close();
    for (const unlock of this.unlocks.splice(0)) await unlock();
  }
}

import { join } from 'node:path';
import { inject } from '../backend/inject.js';
import { HawserError, InUse, messageOf, toHawserError } from '../errors.js';
import { Logger } from '../log.js';
import { Database } from '../store/database.js';
import { Loop } from '../util/loop.js';
import { sleep } from '../util/time.js';
import { tryLock } from './file-lock.js';
import { makeFolders } from './folders.js';
import { Machine } from './machine.js';
import { StateDir } from './state-dir.js';

/** The data folder, locked for this process. Replace it only to simulate a node that has no disk. */
export abstract class DataFolder {
  /** Whether a Hawser had used it before `open`. */
  abstract readonly reused?: boolean;
  /** Why the database cannot be written, as last seen. */
  abstract readonly problem?: string;
  /** Makes the folders, and keeps other processes with the same role out. Opens the database, unless it goes unused. */
  abstract open(database: 'unused' | 'alone' | 'shared'): Promise<void>;
  /** Keeps `problem` up to date until the signal aborts. */
  abstract watch?(signal: AbortSignal): Promise<void>;
  abstract close(): Promise<void>;
}

const WATCH_MS = 5000;

export class LockedDataFolder implements DataFolder {
  private readonly unlocks: (() => Promise<void>)[] = [];
  reused = false;

  constructor(
    @inject(StateDir) private readonly state: StateDir,
    @inject(Machine) private readonly machine: Machine,
    @inject(Database) private readonly database: Database,
    @inject(Logger) private readonly log: Logger,
  ) {}

  get problem(): string | undefined {
    return this.database.problem;
  }

  async open(database: 'unused' | 'alone' | 'shared'): Promise<void> {
    const { path } = this.state;
    const { role, dataDir } = this.machine;
    try {
      for (const folder of [path, dataDir]) if (!(await makeFolders(folder, 0o700))) this.reused = true;
      if (database === 'unused') return;
      for (const part of role === 'all' ? ['node', 'controller'] : [role]) {
        const unlock = await tryLock(join(path, `${part}.lock`));
        if (!unlock) throw new InUse(`Another Hawser is using ${path}. Stop it, or choose another data folder.`);
        this.unlocks.push(unlock);
      }
      await this.database.open(database === 'alone');
    } catch (cause) {
      if (cause instanceof HawserError) throw cause;
      // Do not suggest another data folder if this one may hold volumes.
      const remedy = this.reused ? 'Check that disk, and the rights on the folder.' : 'Choose another data folder.';
      const message = `Hawser cannot keep its state in ${path} (${messageOf(cause)}). ${remedy}`;
      throw new HawserError(toHawserError(cause).code, message, { cause });
    }
  }

  async watch(signal: AbortSignal): Promise<void> {
    // Without a lock, the database is not open.
    if (this.unlocks.length === 0) return;
    await sleep(WATCH_MS, signal);
    const settings = { name: 'probing the state file', log: this.log, intervalMs: WATCH_MS };
    await new Loop(settings, () => this.database.probe()).run(signal);
  }

  async close(): Promise<void> {
    await this.database.close();
    for (const unlock of this.unlocks.splice(0)) await unlock();
  }
}

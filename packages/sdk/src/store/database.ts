import { open as openFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import type * as Lmdb from 'lmdb';
import { inject } from '../backend/inject.js';
import { NoSpace, Unavailable, messageOf } from '../errors.js';
import { keepFromChildren, systemCall } from '../host/libc.js';
import { StateDir } from '../host/state-dir.js';

export type Key = string[];

/** Kept allocated beyond the file's end, so that on a full disk volumes can still be unmounted and deleted. */
const RESERVE_BYTES = 8 * 2 ** 20;
const FALLOC_FL_KEEP_SIZE = 1;

/** The one LMDB file that has a node's notes and, with the embedded store, its ledger. Opened when first used. */
export class Database {
  private opened: Lmdb.RootDatabase<unknown, Key> | undefined;
  private readonly path: string;

  constructor(@inject(StateDir) state: StateDir) {
    this.path = join(state.path, 'state.mdb');
  }

  private get lmdb(): Lmdb.RootDatabase<unknown, Key> {
    if (this.opened) return this.opened;
    const { open } = createRequire(import.meta.url)('lmdb') as typeof Lmdb;
    // With `overlappingSync`, a commit would resolve before it is on the disk.
    this.opened = open<unknown, Key>({ path: this.path, encoding: 'json', overlappingSync: false });
    // LMDB lets every command and helper inherit the file, open for writing.
    keepFromChildren(this.path);
    return this.opened;
  }

  /** Sets space aside, where the filesystem can and has any. */
  async reserve(): Promise<void> {
    this.lmdb.resetReadTxn();
    const file = await openFile(this.path, 'r+');
    try {
      const { size } = await file.stat();
      await systemCall('fallocate', file.fd, FALLOC_FL_KEEP_SIZE, 0, size + RESERVE_BYTES).catch(() => undefined);
    } finally {
      await file.close();
    }
  }

  /** Has later reads see what other processes have committed. */
  refresh(): void {
    this.lmdb.resetReadTxn();
  }

  get(key: Key): unknown {
    return this.lmdb.get(key);
  }

  /** Everything whose key begins with these parts. */
  *range(prefix: Key): Iterable<{ key: Key; value: unknown }> {
    for (const entry of this.lmdb.getRange({ start: prefix })) {
      if (prefix.some((part, index) => entry.key[index] !== part)) return;
      yield entry;
    }
  }

  /** Runs `work` atomically, and resolves once its writes are durable. Transactions of one moment share a commit. */
  async transaction<T>(work: (writer: Writer) => T): Promise<T> {
    const { lmdb } = this;
    try {
      return await lmdb.childTransaction(() =>
        work({
          put: (key, value) => lmdb.putSync(key, value),
          remove: (key) => lmdb.removeSync(key),
        }),
      );
    } catch (thrown) {
      const cause = await commitErrorOf(thrown);
      const message = `Hawser cannot write its state to ${this.path}: ${messageOf(cause)}.`;
      throw /No space|quota/i.test(message)
        ? new NoSpace(`${message} Free some space on that disk.`, { cause })
        : new Unavailable(message, { cause });
    }
  }

  async close(): Promise<void> {
    await this.opened?.close();
  }
}

export interface Writer {
  put(key: Key, value: unknown): void;
  remove(key: Key): void;
}

/** lmdb gives the reason for a failed commit in a second promise, which must not be left unhandled. */
function commitErrorOf(thrown: unknown): Promise<unknown> {
  const pending = typeof thrown === 'object' && thrown !== null && 'commitError' in thrown && thrown.commitError;
  return Promise.resolve(pending).then(
    () => thrown,
    (reason: unknown) => reason,
  );
}

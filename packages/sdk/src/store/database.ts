import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, statSync } from 'node:fs';
import { open as openFile, readFile, rm, writeFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import type * as Lmdb from 'lmdb';
import { inject } from '../backend/inject.js';
import { HawserError, NoSpace, Unavailable, messageOf } from '../errors.js';
import { keepFromChildren, systemCall } from '../host/libc.js';
import { StateDir } from '../host/state-dir.js';
import { FileGuard, damaged, prepareForBtrfs } from './state-file.js';

export type Key = string[];

/** Kept allocated beyond the file's end, so that on a full disk volumes can still be unmounted and deleted. */
const RESERVE_BYTES = 8 * 2 ** 20;
const FALLOC_FL_KEEP_SIZE = 1;

/**
 * With `overlappingSync`, a commit would resolve before it is on the disk. With `eventTurnBatching`, a failed commit
 * also rejects a promise that nobody can catch.
 */
const OPTIONS = { encoding: 'json', overlappingSync: false, eventTurnBatching: false } as const;

/** Reads every record, in a process that may crash. */
const READ_ALL = `
  const [lmdb, path] = process.argv.slice(1);
  const database = require(lmdb).open({ path, ...${JSON.stringify(OPTIONS)} });
  Array.from(database.getRange());
  database.putSync(['probe'], 0);`;

/** The one LMDB file that has a node's journal and, with the embedded store, its ledger. Opened when first used. */
export class Database {
  private opened: { lmdb: Lmdb.RootDatabase<unknown, Key>; guard: FileGuard } | undefined;
  private afterClosing: (() => Promise<void>) | undefined;
  private closed = false;
  private readonly path: string;
  /** Why it cannot be written, as last seen. */
  problem: string | undefined;

  constructor(@inject(StateDir) state: StateDir) {
    this.path = join(state.path, 'state.mdb');
  }

  private get lmdb(): Lmdb.RootDatabase<unknown, Key> {
    if (!this.opened) {
      const { open } = createRequire(import.meta.url)('lmdb') as typeof Lmdb;
      this.opened = { lmdb: open<unknown, Key>({ path: this.path, ...OPTIONS }), guard: new FileGuard(this.path) };
      // LMDB lets every command and helper inherit the file, open for writing.
      keepFromChildren(this.path);
    }
    return this.opened.lmdb;
  }

  /** Opens the file, or says what is wrong with it. `alone` promises that no other process has it open. */
  async open(alone: boolean): Promise<void> {
    if (alone) this.afterClosing = await prepareForBtrfs(this.path);
    // Starting a process takes as long as all the rest of a start, so a file that was closed cleanly is not verified.
    const marker = `${this.path}-closed`;
    const atClose = await readFile(marker, 'utf8').catch(() => '');
    if (existsSync(this.path) && atClose !== this.fingerprint()) await this.verify();
    await rm(marker, { force: true });
    this.refresh();
    await this.reserve();
  }

  /** Checks whether a write would work. It writes only if the last one failed. */
  async probe(): Promise<void> {
    if (this.problem !== undefined) {
      await this.transaction((writer) => writer.put(['probe'], Date.now())).catch(() => undefined);
      return;
    }
    try {
      this.opened?.guard.check();
      // An ext4 that has stopped still opens a file for writing, and fails only the flush.
      const file = await openFile(this.path, 'r+');
      await file.datasync().finally(() => file.close());
    } catch (error) {
      this.fail(error);
    }
  }

  /** Has later reads see what other processes have committed. */
  refresh(): void {
    const { lmdb } = this;
    try {
      this.opened?.guard.check();
    } catch (error) {
      throw this.fail(error);
    }
    lmdb.resetReadTxn();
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
    this.refresh();
    const { lmdb } = this;
    try {
      const result = await lmdb.childTransaction(() =>
        work({
          put: (key, value) => lmdb.putSync(key, value),
          remove: (key) => lmdb.removeSync(key),
        }),
      );
      this.problem = undefined;
      return result;
    } catch (thrown) {
      throw this.fail(await commitErrorOf(thrown));
    }
  }

  async close(): Promise<void> {
    const { opened, afterClosing } = this;
    this.afterClosing = undefined;
    if (opened && !this.closed) {
      this.closed = true;
      if (this.problem === undefined) await this.probe();
      await opened.lmdb.close();
      opened.guard.close();
      // Without this marker, the next start only takes longer.
      if (this.problem === undefined) await writeFile(`${this.path}-closed`, this.fingerprint()).catch(() => undefined);
    }
    await afterClosing?.();
  }

  private fingerprint(): string {
    const { ino, size, ctimeNs } = statSync(this.path, { bigint: true });
    return `${ino} ${size} ${ctimeNs}`;
  }

  private async verify(): Promise<void> {
    const lmdb = createRequire(import.meta.url).resolve('lmdb');
    const child = spawn(process.execPath, ['-e', READ_ALL, lmdb, this.path], { stdio: ['ignore', 'ignore', 'pipe'] });
    const [stderr] = await Promise.all([text(child.stderr), once(child, 'exit')]);
    const reason = /MDB_(?:INVALID|CORRUPTED|PAGE_NOTFOUND|VERSION_MISMATCH).*|SyntaxError.*/.exec(stderr)?.[0];
    // Any other failure, such as a full disk, is no sign of damage, and shows again when the file is used.
    if (reason !== undefined || ['SIGBUS', 'SIGSEGV', 'SIGABRT', 'SIGFPE'].includes(child.signalCode ?? '')) {
      throw damaged(this.path, reason ?? 'reading it crashes, as when it was cut short or overwritten');
    }
  }

  /** Sets space aside, where the filesystem can and has any. */
  private async reserve(): Promise<void> {
    const file = await openFile(this.path, 'r+');
    try {
      const { size } = await file.stat();
      await systemCall('fallocate', file.fd, FALLOC_FL_KEEP_SIZE, 0, size + RESERVE_BYTES).catch(() => undefined);
    } finally {
      await file.close();
    }
  }

  private fail(cause: unknown): HawserError {
    const message = `Hawser cannot write its state to ${this.path}: ${messageOf(cause)}.`;
    const error =
      cause instanceof HawserError
        ? new Unavailable(cause.message, { cause })
        : /No space|quota/i.test(message)
          ? new NoSpace(`${message} Free some space on that disk.`, { cause })
          : new Unavailable(`${message} Check that disk, and the node's kernel log.`, { cause });
    this.problem = error.message;
    return error;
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

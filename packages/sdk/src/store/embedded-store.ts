import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { z } from 'zod';
import { inject } from '../backend/inject.js';
import type { Collection, Entry, Query, Store, Write } from '../contracts/store.js';
import { digest } from '../util/digest.js';
import { tryLock } from '../host/file-lock.js';
import { StateDir } from '../host/state-dir.js';
import { sleep } from '../util/time.js';
import { Database } from './database.js';

const rowSchema = z.object({ value: z.unknown(), revision: z.string(), tags: z.array(z.string()) });
type Row = z.infer<typeof rowSchema>;

interface Watcher {
  readonly query: Query;
  readonly listener: (key: string, entry: Entry | undefined) => void;
}

const CAMPAIGN_MS = 500;

/**
 * The store of one machine. Several processes may share it, and their writes exclude each other, but a watch sees only
 * the changes of its own process. Records are `['record', collection, key]`, found by `['tag', collection, tag, key]`.
 */
export class EmbeddedStore implements Store {
  readonly shared = false;
  private readonly watchers = new Set<Watcher>();

  constructor(
    @inject(Database) private readonly database: Database,
    @inject(StateDir) private readonly state: StateDir,
  ) {}

  async get(collection: Collection, key: string, signal: AbortSignal): Promise<Entry | undefined> {
    return (await this.list({ collection, key }, signal))[0];
  }

  async put(collection: Collection, write: Write, signal: AbortSignal): Promise<string | undefined> {
    const row = { value: write.value, revision: randomUUID(), tags: [...write.tags] };
    return (await this.swap(collection, write.key, write.expected, row, signal)) ? row.revision : undefined;
  }

  delete(collection: Collection, key: string, expected: string, signal: AbortSignal): Promise<boolean> {
    return this.swap(collection, key, expected, undefined, signal);
  }

  list(query: Query, signal: AbortSignal): Promise<Entry[]> {
    return Promise.resolve().then(() => {
      signal.throwIfAborted();
      return this.select(query);
    });
  }

  watch(query: Query, listener: Watcher['listener'], signal: AbortSignal): Promise<void> {
    return Promise.resolve().then(() => {
      if (signal.aborted) return;
      const watcher = { query, listener };
      this.watchers.add(watcher);
      signal.addEventListener('abort', () => this.watchers.delete(watcher), { once: true });
      for (const entry of this.select(query)) listener(entry.key, entry);
    });
  }

  async lead(
    name: string,
    _candidate: string,
    work: (signal: AbortSignal) => Promise<void>,
    signal: AbortSignal,
  ): Promise<void> {
    while (!signal.aborted) {
      const unlock = await tryLock(join(this.state.path, `lease-${digest(name, 16)}.lock`));
      if (unlock) await work(signal).finally(unlock);
      await sleep(CAMPAIGN_MS, signal).catch(() => undefined);
    }
  }

  close(): Promise<void> {
    return this.database.close();
  }

  private select(query: Query): Entry[] {
    const { collection, key, tag } = query;
    this.database.refresh();
    const prefix = tag === undefined ? ['record', collection] : ['tag', collection, tag];
    const keys = key === undefined ? Array.from(this.database.range(prefix), (row) => row.key.at(-1) ?? '') : [key];
    return keys.flatMap((found) => {
      const row = this.read(collection, found);
      return row && matches(query, collection, found, row) ? [entryOf(found, row)] : [];
    });
  }

  private read(collection: Collection, key: string): Row | undefined {
    return rowSchema.optional().parse(this.database.get(['record', collection, key]));
  }

  private async swap(
    collection: Collection,
    key: string,
    expected: string | undefined,
    next: Row | undefined,
    signal: AbortSignal,
  ): Promise<boolean> {
    signal.throwIfAborted();
    const swapped = await this.database.transaction((writer) => {
      const previous = this.read(collection, key);
      if (previous?.revision !== expected) return undefined;
      for (const tag of previous?.tags ?? []) writer.remove(['tag', collection, tag, key]);
      for (const tag of next?.tags ?? []) writer.put(['tag', collection, tag, key], true);
      if (next) writer.put(['record', collection, key], next);
      else writer.remove(['record', collection, key]);
      return { previous };
    });
    if (!swapped) return false;
    for (const { query, listener } of this.watchers) {
      if (next && matches(query, collection, key, next)) listener(key, entryOf(key, next));
      else if (swapped.previous && matches(query, collection, key, swapped.previous)) listener(key, undefined);
    }
    return true;
  }
}

function matches(query: Query, collection: Collection, key: string, row: Row): boolean {
  return (
    query.collection === collection &&
    (query.key ?? key) === key &&
    (query.tag === undefined || row.tags.includes(query.tag))
  );
}

function entryOf(key: string, { value, revision }: Row): Entry {
  return { key, value, revision };
}

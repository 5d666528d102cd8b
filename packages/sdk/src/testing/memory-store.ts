import type { Entry, RecordTable, Store, Write } from '../contracts/store.js';
import { abortable } from '../util/time.js';

interface Row extends Entry {
  readonly tags: readonly string[];
}

interface Filter {
  readonly key?: string;
  readonly tag?: string;
}

type Listener = (key: string, entry: Entry | undefined) => void;

export class MemoryTable implements RecordTable {
  private readonly rows = new Map<string, Row>();
  private readonly watchers = new Set<{ filter: Filter; listener: Listener }>();
  private revision = 0;

  select(filter: Filter = {}): Entry[] {
    return [...this.rows.values()].filter((row) => matches(filter, row));
  }

  get(key: string): Promise<Entry | undefined> {
    return Promise.resolve(this.rows.get(key));
  }

  list(tag: string): Promise<Entry[]> {
    return Promise.resolve(this.select({ tag }));
  }

  put({ key, value, tags, expected }: Write): Promise<string | undefined> {
    const row = { key, tags, value: JSON.parse(JSON.stringify(value)) as unknown, revision: String(++this.revision) };
    return Promise.resolve(this.swap(key, expected, row) ? row.revision : undefined);
  }

  delete(key: string, expected: string): Promise<boolean> {
    return Promise.resolve(this.swap(key, expected, undefined));
  }

  watch(filter: Filter, listener: Listener, signal: AbortSignal): Promise<void> {
    if (signal.aborted) return Promise.resolve();
    const watcher = { filter, listener };
    this.watchers.add(watcher);
    signal.addEventListener('abort', () => this.watchers.delete(watcher), { once: true });
    for (const entry of this.select(filter)) listener(entry.key, entry);
    return Promise.resolve();
  }

  private swap(key: string, expected: string | undefined, next: Row | undefined): boolean {
    const previous = this.rows.get(key);
    if (previous?.revision !== expected) return false;
    if (next) this.rows.set(key, next);
    else this.rows.delete(key);
    for (const { filter, listener } of [...this.watchers]) {
      if (next && matches(filter, next)) listener(key, next);
      else if (previous && matches(filter, previous)) listener(key, undefined);
    }
    return true;
  }
}

/** The records of one run. They outlast each of its engines. */
export class MemoryStore {
  readonly labels: MemoryTable = new MemoryTable();
  private readonly collections = {
    holds: new MemoryTable(),
    nodes: new MemoryTable(),
    tasks: new MemoryTable(),
    heartbeats: new MemoryTable(),
  };

  /** An engine that is alone is spared the heartbeats and elections of a shared store. Only one engine ever leads. */
  connect(shared: boolean): Store {
    const { collections, labels } = this;
    return {
      shared,
      labels,
      get: (collection, key) => collections[collection].get(key),
      put: (collection, write) => collections[collection].put(write),
      delete: (collection, key, expected) => collections[collection].delete(key, expected),
      list: (query) => Promise.resolve(collections[query.collection].select(query)),
      watch: (query, listener, signal) => collections[query.collection].watch(query, listener, signal),
      async lead(_name, _candidate, work, signal) {
        if (!signal.aborted) await work(signal);
        await abortable(new Promise(() => undefined), signal).catch(() => undefined);
      },
      close: () => Promise.resolve(),
    };
  }
}

function matches({ key, tag }: Filter, row: Row): boolean {
  return (key ?? row.key) === row.key && (tag === undefined || row.tags.includes(tag));
}

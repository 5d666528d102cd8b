import { abortable } from '../../src/index.js';

/** Shared records in memory. Each process gets a view through `connect`, where its faults are injected. */
export class MemoryRecords {
  readonly rows = new Map();
  /** A store that was written for the first release has none. */
  hasPlacements = true;
  private readonly watchers = new Set();
  private readonly leases = new Map();
  private revision = 0;
  private readonly lateEvents = [];
  private lagging;

  /** Holds back what watchers would hear of a collection, until the function that this returns is called. */
  lag(collection) {
    this.lagging = collection;
    return () => {
      this.lagging = undefined;
      for (const tell of this.lateEvents.splice(0)) tell();
    };
  }

  values(collection) {
    return this.select({ collection }).map(({ value }) => value);
  }

  select(query) {
    return [...this.rows.values()].filter((row) => matches(query, row)).map(entryOf);
  }

  /** Writes whatever is there, as someone with an editor would. */
  force(collection, key, value, tags = []) {
    const id = `${collection} ${key}`;
    const before = this.rows.get(id);
    const after = value && { collection, key, text: JSON.stringify(value), tags, revision: String(++this.revision) };
    if (after) this.rows.set(id, after);
    else this.rows.delete(id);
    for (const { query, listener } of [...this.watchers]) {
      const tell = () => {
        if (after && matches(query, after)) listener(key, entryOf(after));
        else if (before && matches(query, before)) listener(key, undefined);
      };
      if (collection === this.lagging) this.lateEvents.push(tell);
      else tell();
    }
    return after?.revision;
  }

  /** `around(name, effect)` runs each request, and may fail it before or after it takes effect. */
  connect(around = async (_name, effect) => effect()) {
    const isAt = (collection, key, expected) => this.rows.get(`${collection} ${key}`)?.revision === expected;
    const request = (name, signal, effect) => abortable(around(name, effect), signal);
    const store = {
      shared: true,
      get: (collection, key, signal) => request(`get ${collection}`, signal, () => this.select({ collection, key })[0]),
      list: (query, signal) => request(`list ${query.collection}`, signal, () => this.select(query)),
      put: (collection, { key, value, tags, expected }, signal) =>
        request(`put ${collection}`, signal, () =>
          isAt(collection, key, expected) ? this.force(collection, key, value, tags) : undefined,
        ),
      delete: (collection, key, expected, signal) =>
        request(`delete ${collection}`, signal, () => {
          const found = isAt(collection, key, expected);
          if (found) this.force(collection, key, undefined);
          return found;
        }),
      watch: async (query, listener, signal) => {
        const watcher = { query, listener };
        this.watchers.add(watcher);
        signal.addEventListener('abort', () => this.watchers.delete(watcher));
        for (const entry of this.select(query)) listener(entry.key, entry);
      },
      lead: (name, _candidate, work, signal) => {
        const term = Promise.resolve(this.leases.get(name)).then(() => (signal.aborted ? undefined : work(signal)));
        this.leases.set(name, term);
        return abortable(term, signal).catch(() => undefined);
      },
      close: async () => undefined,
    };
    const placements = {
      get: (key, signal) => store.get('placements', key, signal),
      put: (write, signal) => store.put('placements', write, signal),
      delete: (key, expected, signal) => store.delete('placements', key, expected, signal),
      list: (tag, signal) => store.list({ collection: 'placements', tag }, signal),
    };
    return this.hasPlacements ? { ...store, placements } : store;
  }
}

function matches({ collection, key, tag }, row) {
  return row.collection === collection && (key ?? row.key) === row.key && (!tag || row.tags.includes(tag));
}

function entryOf({ key, text, revision }) {
  return { key, value: JSON.parse(text), revision };
}

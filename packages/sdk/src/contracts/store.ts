/** Anything that survives `JSON.stringify`. */
export type Json = string | number | boolean | null | readonly Json[] | { readonly [key: string]: Json | undefined };

/** The kinds of record that Hawser shares between nodes. */
export type Collection = 'holds' | 'nodes' | 'tasks' | 'heartbeats';

/** A record's content. Every one carries the version of its format. */
export interface StoredValue {
  readonly version: number;
}

/** A record as it was read. */
export interface Entry {
  readonly key: string;
  /** Parse it before use: it may come from a newer Hawser, or from someone's editor. */
  readonly value: unknown;
  /** Changes with each write, and never recurs, even after the record was deleted. */
  readonly revision: string;
}

/** A compare-and-swap. */
export interface Write {
  /** Any text of up to 1,000 bytes. A store that allows less hashes it. */
  readonly key: string;
  /** Plain JSON. */
  readonly value: StoredValue;
  /** Words of up to 40 characters from `a-z0-9-`, by which a query finds the record. They replace its earlier ones. */
  readonly tags: readonly string[];
  /** The revision that the record must have now, or `undefined` if it must not exist. */
  readonly expected: string | undefined;
}

/** Selects a whole collection, the records with one tag, or one record. Its cost must depend on those alone. */
export interface Query {
  readonly collection: Collection;
  readonly tag?: string;
  readonly key?: string;
}

/** One collection of records. A store implements it, with the meaning that {@link Store} gives these methods. */
export interface RecordTable {
  get(key: string, signal: AbortSignal): Promise<Entry | undefined>;
  put(write: Write, signal: AbortSignal): Promise<string | undefined>;
  delete(key: string, expected: string, signal: AbortSignal): Promise<boolean>;
  /** The records with this tag. */
  list(tag: string, signal: AbortSignal): Promise<Entry[]>;
}

/**
 * Where one back end's nodes agree. Outsiders implement it. Reads are never served from a cache, and writes are durable when they resolve. A
 * store that cannot be reached throws `Unavailable`, at the latest when the signal aborts; a write that throws may
 * still have happened.
 */
export interface Store {
  /** Whether other machines see the same records. */
  readonly shared: boolean;

  /** Where controllers record which node has each `node`-scope volume. Without it, they use the `tasks` collection. */
  readonly placements?: RecordTable;

  /** The labels of a back end that leaves them to the engine. Without it, they go into the `tasks` collection. */
  readonly labels?: RecordTable;

  get(collection: Collection, key: string, signal: AbortSignal): Promise<Entry | undefined>;

  /** Returns the new revision, or `undefined` if the record was not as expected. */
  put(collection: Collection, write: Write, signal: AbortSignal): Promise<string | undefined>;

  /** Returns `false` if the record is gone or has another revision. */
  delete(collection: Collection, key: string, expected: string, signal: AbortSignal): Promise<boolean>;

  list(query: Query, signal: AbortSignal): Promise<Entry[]>;

  /**
   * Reports each record that matches, resolves, and then reports changes until the signal aborts: `undefined` for a
   * record that was deleted or no longer matches. It reconnects by itself, also at the start, and may skip states
   * but never the latest.
   */
  watch(query: Query, listener: (key: string, entry: Entry | undefined) => void, signal: AbortSignal): Promise<void>;

  /**
   * Campaigns for the lease `name` until the signal aborts, and runs `work` whenever it has it. The signal of `work` aborts
   * before anyone else can win the lease. Once `work` has ended, the lease is given up at once.
   */
  lead(
    name: string,
    candidate: string,
    work: (signal: AbortSignal) => Promise<void>,
    signal: AbortSignal,
  ): Promise<void>;

  /** Ends its connections. Whoever opened the store closes it. */
  close(): Promise<void>;
}

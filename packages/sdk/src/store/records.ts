import { z } from 'zod';
import type { Collection, Entry, RecordTable, Store, StoredValue } from '../contracts/store.js';
import { digest } from '../util/digest.js';
import { Refused, messageOf } from '../errors.js';
import type { Logger } from '../log.js';

/** How one kind of record is read and found. */
export interface RecordSchema<T extends StoredValue> {
  /** Make a large one with `z.lazy`: building it costs start-up time and memory, and many processes never need it. */
  readonly schema: z.ZodType<T>;
  /** The newest version that the schema reads, if it is not the first. */
  readonly version?: number;
  tags(record: T): string[];
}

/** A kind of record that is kept in one of the store's collections. */
export interface RecordFormat<T extends StoredValue> extends RecordSchema<T> {
  readonly collection: Collection;
}

/** The version of every format that has not changed since the first release. */
export const FORMAT_VERSION = 1;

/** The time limit for one round of background work on the store. */
export const ROUND_MS = 30_000;

const versioned = z.object({ version: z.number() });

/** Reads a stored value, or refuses it: what is not understood must not be acted on or overwritten. */
export function parseRecord<T>(schema: z.ZodType<T>, value: unknown, what: string, newest = FORMAT_VERSION): T {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  refuseIfNewer(value, what, newest);
  const [issue] = result.error.issues;
  throw new Refused(
    `${what} is damaged at "${issue?.path.join('.') ?? ''}", and is left alone. Restore or remove it.`,
    {
      cause: result.error,
    },
  );
}

export function refuseIfNewer(value: unknown, what: string, newest = FORMAT_VERSION): void {
  const version = versioned.safeParse(value).data?.version ?? 0;
  if (version <= newest) return;
  throw new Refused(`${what} was written by a newer Hawser (format ${version}), and is left alone. Upgrade this one.`);
}

/** In a listing, one thing that cannot be understood is logged and left out, so that it hides no other. */
export function unlessUnreadable<T>(log: Logger, read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    log.warn(messageOf(error));
    return undefined;
  }
}

/** The records of one format, parsed when they are read and tagged when they are written. */
export class Records<T extends StoredValue> {
  constructor(
    readonly table: RecordTable,
    private readonly format: RecordSchema<T>,
  ) {}

  static in<T extends StoredValue>(store: Store, format: RecordFormat<T>): Records<T> {
    const { collection } = format;
    const table: RecordTable = {
      get: (key, signal) => store.get(collection, key, signal),
      put: (write, signal) => store.put(collection, write, signal),
      delete: (key, expected, signal) => store.delete(collection, key, expected, signal),
      list: (tag, signal) => store.list({ collection, tag }, signal),
    };
    return new Records(table, format);
  }

  async get(key: string, signal: AbortSignal): Promise<T | undefined> {
    const entry = await this.table.get(key, signal);
    return entry && this.parse(entry);
  }

  /** Returns the revision, or `undefined` if the key is taken. */
  create(key: string, value: T, signal: AbortSignal): Promise<string | undefined> {
    return this.table.put({ key, value, tags: this.format.tags(value), expected: undefined }, signal);
  }

  /** Leaves out what cannot be parsed. */
  async tagged(tag: string, signal: AbortSignal): Promise<(Entry & { readonly value: T })[]> {
    return (await this.table.list(tag, signal)).flatMap((entry) => {
      const value = this.format.schema.safeParse(entry.value).data;
      return value ? { ...entry, value } : [];
    });
  }

  /**
   * Applies `change` by compare-and-swap, repeating it until no other write comes between, and returns the outcome.
   * `undefined` stands for no record, and returning the record as it was given writes nothing. `lastSeen` saves the
   * first read, for a change that always writes.
   */
  async update(
    key: string,
    change: (record: T | undefined) => T | undefined,
    signal: AbortSignal,
    lastSeen?: Entry,
  ): Promise<T | undefined> {
    const { format, table } = this;
    for (let guess = lastSeen; ; guess = undefined) {
      signal.throwIfAborted();
      const entry = guess ?? (await table.get(key, signal));
      const before = entry && this.parse(entry);
      const after = change(before);
      if (after === before) return after;
      const done = after
        ? await table.put({ key, value: after, tags: format.tags(after), expected: entry?.revision }, signal)
        : entry && (await table.delete(key, entry.revision, signal));
      if (done) return after;
    }
  }

  private parse({ key, value }: Entry): T {
    return parseRecord(this.format.schema, value, `The record of ${key}`, this.format.version);
  }
}

export function nodeTag(node: string): string {
  return `node-${digest(node, 24)}`;
}

export function handleTag(handle: string): string {
  return `handle-${digest(handle, 24)}`;
}

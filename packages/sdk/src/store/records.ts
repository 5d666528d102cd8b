import { z } from 'zod';
import type { Collection, Store, StoredValue } from '../contracts/store.js';
import { digest } from '../util/digest.js';
import { Refused, messageOf } from '../errors.js';
import type { Logger } from '../log.js';

/** How one kind of record is read and found. */
export interface RecordFormat<T extends StoredValue> {
  readonly collection: Collection;
  readonly schema: z.ZodType<T>;
  tags(record: T): string[];
}

/** The version of every format that this Hawser writes. */
export const FORMAT_VERSION = 1;

/** The time limit for one round of background work on the store. */
export const ROUND_MS = 30_000;

const versioned = z.object({ version: z.number() });

/** Reads a stored value, or refuses it: what is not understood must not be acted on or overwritten. */
export function parseRecord<T>(schema: z.ZodType<T>, value: unknown, what: string): T {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  refuseIfNewer(value, what);
  const [issue] = result.error.issues;
  throw new Refused(
    `${what} is damaged at "${issue?.path.join('.') ?? ''}", and is left alone. Restore or remove it.`,
    {
      cause: result.error,
    },
  );
}

export function refuseIfNewer(value: unknown, what: string): void {
  const version = versioned.safeParse(value).data?.version ?? 0;
  if (version <= FORMAT_VERSION) return;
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

export async function readRecord<T extends StoredValue>(
  store: Store,
  format: RecordFormat<T>,
  key: string,
  signal: AbortSignal,
): Promise<T | undefined> {
  const entry = await store.get(format.collection, key, signal);
  return entry && parseRecord(format.schema, entry.value, `The record of ${key}`);
}

/**
 * Applies `change` by compare-and-swap, again and again until nobody else was quicker, and returns the outcome.
 * `undefined` stands for no record. Returning the record as it was given writes nothing.
 */
export async function updateRecord<T extends StoredValue>(
  store: Store,
  format: RecordFormat<T>,
  key: string,
  change: (record: T | undefined) => T | undefined,
  signal: AbortSignal,
): Promise<T | undefined> {
  const { collection } = format;
  for (;;) {
    signal.throwIfAborted();
    const entry = await store.get(collection, key, signal);
    const before = entry && parseRecord(format.schema, entry.value, `The record of ${key}`);
    const after = change(before);
    if (after === before) return after;
    const done = after
      ? await store.put(collection, { key, value: after, tags: format.tags(after), expected: entry?.revision }, signal)
      : entry && (await store.delete(collection, key, entry.revision, signal));
    if (done) return after;
  }
}

export function nodeTag(node: string): string {
  return `node-${digest(node, 24)}`;
}

export function handleTag(handle: string): string {
  return `handle-${digest(handle, 24)}`;
}

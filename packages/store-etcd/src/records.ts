import { z } from '@hawser/sdk';
import type { Collection, Entry, Query, RecordTable, Write } from '@hawser/sdk/store';
import type { ICompare, IKeyValue, IRequestOp } from 'etcd3';
import type { Etcd, Range } from './etcd.js';

/** The sdk's collections, and those behind `Store.placements` and `Store.labels`. */
type CollectionName = Collection | 'placements' | 'labels';

type RecordQuery = Omit<Query, 'collection'> & { readonly collection: CollectionName };

const rowSchema = z.object({ value: z.unknown(), tags: z.array(z.string()) });
type Row = z.infer<typeof rowSchema>;

const PAGE_SIZE = 500;

/** etcd allows a transaction 128 operations by default, counted along its deepest branch. */
const BATCH = 64;

/**
 * One back end's records. `COLLECTION/records/KEY` holds `{ value, tags }`, and its modification revision is the
 * record's. Every write also touches an empty `COLLECTION/tags/TAG/KEY` for each tag, in the same transaction, so a
 * query by tag reads and watches a range that holds nothing else.
 */
export class Records {
  constructor(
    private readonly etcd: Etcd,
    private readonly root: string,
  ) {}

  table(collection: CollectionName): RecordTable {
    return {
      get: async (key, signal) => (await this.list({ collection, key }, signal)).entries[0],
      put: (write, signal) => this.compareAndSwap(collection, write.key, write.expected, write, signal),
      delete: async (key, expected, signal) =>
        (await this.compareAndSwap(collection, key, expected, undefined, signal)) !== undefined,
      list: async (tag, signal) => (await this.list({ collection, tag }, signal)).entries,
    };
  }

  /** The keys that change whenever the query's result does. */
  rangeOf({ collection, key, tag }: RecordQuery): Range {
    const folder = this.folder(collection, tag);
    if (key !== undefined) return { key: Buffer.from(folder + key) };
    // "0" is the byte after "/".
    return { key: Buffer.from(folder), range_end: Buffer.from(`${folder.slice(0, -1)}0`) };
  }

  recordKeyOf({ collection, tag }: RecordQuery, kv: IKeyValue): string {
    return kv.key.toString().slice(this.folder(collection, tag).length);
  }

  /** Everything that matches at one revision, and that revision. */
  async list(query: RecordQuery, signal: AbortSignal): Promise<{ entries: Entry[]; revision: string }> {
    const range = this.rangeOf(query);
    const entries: Entry[] = [];
    let revision: string | undefined;
    for (let { key } = range; ;) {
      const page = await this.etcd.range({ ...range, key, limit: PAGE_SIZE, revision }, signal);
      revision ??= page.header.revision;
      entries.push(...(await this.resolve(query, page.kvs, signal)));
      const last = page.kvs.at(-1);
      if (!page.more || !last) return { entries, revision };
      key = Buffer.concat([last.key, Buffer.of(0)]);
    }
  }

  /** The records behind keys of the query's range. Those found by tag are read again, and may have lost the tag since. */
  async resolve(query: RecordQuery, kvs: readonly IKeyValue[], signal: AbortSignal): Promise<Entry[]> {
    const { collection, tag } = query;
    const entryOf = (kv: IKeyValue, { value }: Row): Entry => ({
      key: this.recordKeyOf({ collection }, kv),
      value,
      revision: kv.mod_revision,
    });
    if (tag === undefined) return kvs.map((kv) => entryOf(kv, parseRow(kv)));
    const entries: Entry[] = [];
    for (const batch of batches(kvs)) {
      const success = batch.map((kv) => ({
        request_range: this.rangeOf({ collection, key: this.recordKeyOf(query, kv) }),
      }));
      const { responses } = await this.etcd.read({ success }, signal);
      for (const kv of responses.flatMap((response) => response.response_range.kvs)) {
        const row = parseRow(kv);
        if (row.tags.includes(tag) || row.tags === UNREADABLE) entries.push(entryOf(kv, row));
      }
    }
    return entries;
  }

  /** Writes a record, or without `next` deletes it. Returns the revision, or `undefined` if it was not as expected. */
  private async compareAndSwap(
    collection: CollectionName,
    key: string,
    expected: string | undefined,
    next: Pick<Write, 'value' | 'tags'> | undefined,
    signal: AbortSignal,
  ): Promise<string | undefined> {
    const at = (tag?: string): Range => this.rangeOf({ collection, key, tag });
    // This read finds the earlier tags, and a server that is up: unlike the write, it can be tried on each in turn.
    const [before] = (await this.etcd.range(at(), signal)).kvs;
    if (before?.mod_revision !== expected) return undefined;
    const tags = new Set(next?.tags);
    const dropped = (before ? parseRow(before).tags : []).filter((tag) => !tags.has(tag));
    const operations: IRequestOp[] = [
      next
        ? { request_put: { ...at(), value: Buffer.from(JSON.stringify({ value: next.value, tags: [...tags] })) } }
        : { request_delete_range: at() },
      ...[...tags].map((tag) => ({ request_put: at(tag) })),
      ...dropped.map((tag) => ({ request_delete_range: at(tag) })),
    ];
    const compare: ICompare[] = [{ ...at(), target: 'Mod', result: 'Equal', mod_revision: expected ?? 0 }];
    const success = batches(operations).map((batch) => ({ request_txn: { success: batch } }));
    const { succeeded, header } = await this.etcd.write({ compare, success }, signal);
    return succeeded ? header.revision : undefined;
  }

  private folder(collection: CollectionName, tag: string | undefined): string {
    return `${this.root}/${collection}/${tag === undefined ? 'records' : `tags/${tag}`}/`;
  }
}

const UNREADABLE: string[] = [];

/** A value that cannot be parsed is returned as text, so that the record's reader reports it. */
function parseRow(kv: IKeyValue): Row {
  const text = kv.value.toString();
  try {
    return rowSchema.parse(JSON.parse(text));
  } catch {
    return { value: text, tags: UNREADABLE };
  }
}

function batches<T>(items: readonly T[]): T[][] {
  return Array.from({ length: Math.ceil(items.length / BATCH) }, (_, n) => items.slice(n * BATCH, (n + 1) * BATCH));
}

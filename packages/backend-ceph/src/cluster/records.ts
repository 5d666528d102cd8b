import { type Call, Refused, Unavailable, z } from '@hawser/sdk';
import { failedWith, isWriteConflict } from '../native/ceph-error.js';
import { type Change, type Pool, change } from '../native/pool.js';

const VERSION = 1;
const versioned = z.object({ version: z.number() });
const PAGE = 512;

export const strings = z.record(z.string(), z.string());

export function serialize(value: object): string {
  return JSON.stringify({ version: VERSION, ...value });
}

export function deserialize<T>(text: string, schema: z.ZodType<T>, what: string): T {
  const value: unknown = JSON.parse(text);
  const { version } = versioned.parse(value);
  if (version !== VERSION)
    throw new Refused(`${what} was written by a newer Hawser (format ${version}). Upgrade this one.`);
  return schema.parse(value);
}

/** A record as it was read. Replacing or removing it fails if somebody else has changed it since. */
export interface Stored<T> {
  readonly name: string;
  readonly value: T;
  readonly text: string;
}

/** A draft, a subvolume or a snapshot that a call has left unfinished. */
export interface UnfinishedItem {
  readonly name: string;
  /** Unique to the item, and changes when somebody makes progress on it. */
  readonly fingerprint: string;
  discard(): Promise<void>;
}

/** Named records in the omap of one RADOS object, for metadata that Ceph has no place for. */
export class OmapRecords<T extends object> {
  private readonly prefix: string;
  private readonly requireObject: Change;

  /** An object that `isBorrowed` is another program's. It is never created, and Hawser's keys in it have a prefix. */
  constructor(
    readonly pool: Pool,
    private readonly object: string,
    private readonly schema: z.ZodType<T>,
    { isBorrowed = false } = {},
  ) {
    this.prefix = isBorrowed ? 'hawser.' : '';
    this.requireObject = isBorrowed ? change.mustExist : change.create;
  }

  async get(name: string, call: Call): Promise<Stored<T> | undefined> {
    const key = this.prefix + name;
    const text = (await this.pool.readOmap(this.object, { after: '', prefix: key, limit: 1 }, call)).get(key);
    return text === undefined ? undefined : this.read(name, text);
  }

  async *all(call: Call): AsyncIterable<Stored<T>> {
    for (let after = ''; ;) {
      const page = await this.pool.readOmap(this.object, { after, prefix: this.prefix, limit: PAGE }, call);
      if (page.size === 0) return;
      for (const [key, text] of page) yield this.read((after = key).slice(this.prefix.length), text);
    }
  }

  /** Like `all`, but yields nothing from a pool that the user's rights do not cover. */
  async *allIfPermitted(call: Call): AsyncIterable<Stored<T>> {
    try {
      yield* this.all(call);
    } catch (error) {
      if (!failedWith(error, 'EPERM')) throw error;
    }
  }

  /** The object stays when its last record goes. */
  wereEverUsed(call: Call): Promise<boolean> {
    return this.pool.stat(this.object, call);
  }

  add(name: string, value: T, call: Call): Promise<Stored<T>> {
    return this.replace({ name, text: '' }, value, call);
  }

  async addIfMissing(name: string, value: T, call: Call): Promise<void> {
    await this.add(name, value, call).catch((error: unknown) => {
      if (!isWriteConflict(error)) throw error;
    });
  }

  async replace(old: Pick<Stored<T>, 'name' | 'text'>, value: T, call: Call): Promise<Stored<T>> {
    const text = serialize(value);
    await this.swap(old, change.setKey(this.prefix + old.name, text), call);
    return { name: old.name, value, text };
  }

  /** Writes the record whatever was there. */
  set(name: string, value: T, call: Call): Promise<void> {
    return this.pool.write(this.object, [change.setKey(this.prefix + name, serialize(value))], call);
  }

  async remove(old: Stored<T>, call: Call): Promise<void> {
    await this.swap(old, change.removeKey(this.prefix + old.name), call).catch(async (error: unknown) => {
      if (await this.get(old.name, call)) throw error;
    });
  }

  private read(name: string, text: string): Stored<T> {
    return { name, text, value: deserialize(text, this.schema, `The record of ${this.pool.path(name)}`) };
  }

  private async swap({ name, text }: Pick<Stored<T>, 'name' | 'text'>, wanted: Change, call: Call): Promise<void> {
    await this.pool
      .write(this.object, [this.requireObject, change.expectKey(this.prefix + name, text), wanted], call)
      .catch((cause: unknown) => {
        if (!failedWith(cause, 'ECANCELED', 'ENOENT')) throw cause;
        throw new Unavailable(`Another Hawser is working on ${name} at this moment. Try again.`, { cause });
      });
  }
}

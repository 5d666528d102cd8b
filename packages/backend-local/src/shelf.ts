import { randomUUID } from 'node:crypto';
import { mkdir, readdir, rename } from 'node:fs/promises';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { AlreadyExists, type Call, Machine, NotFound, cleanUp, errnoOf, inject, messageOf } from '@hawser/sdk';
import { flushFolder } from './files.js';
import { type EntryRecord, readRecord, replaceRecord, writeRecord } from './record.js';
import { Trash } from './trash.js';

const NAME = /^[a-z][a-z0-9-]{0,39}$/;

/** A volume or a snapshot. */
export interface Entry extends EntryRecord {
  readonly name: string;
  /** The path of its image file or directory. */
  readonly data: string;
}

type Description = Pick<EntryRecord, 'type' | 'size' | 'labels'>;

/**
 * A folder of entries, each a folder with a record and the data. An entry comes and goes by one rename, so it is whole
 * or absent wherever a crash falls. There is no index: a call costs the same however many entries there are.
 */
export class Shelf {
  private readonly path: string;

  constructor(
    root: string,
    private readonly noun: 'volume' | 'snapshot',
    private readonly building: string,
    private readonly trash: Trash,
  ) {
    this.path = join(root, `${noun}s`);
  }

  async prepare(): Promise<void> {
    for (const folder of [this.path, this.building, this.trash.path]) {
      await mkdir(folder, { recursive: true, mode: 0o700 });
    }
  }

  /** Where the entry's data is or would be, if that is a name that an entry can have. */
  dataOf(name: string): string | undefined {
    return NAME.test(name) ? join(this.path, name, 'data') : undefined;
  }

  find(name: string): Entry | undefined {
    const data = this.dataOf(name);
    if (data === undefined) return undefined;
    const record = readRecord(join(this.path, name));
    return record && { ...record, name, data };
  }

  get(name: string): Entry {
    const entry = this.find(name);
    if (!entry) throw new NotFound(`There is no ${this.noun} ${name} in ${this.path}.`);
    return entry;
  }

  async *list(call: Call): AsyncIterable<Entry> {
    for (const name of await readdir(this.path)) {
      // Other calls must not wait for ten thousand look-ups.
      await setImmediate();
      call.signal.throwIfAborted();
      try {
        const entry = this.find(name);
        if (entry) yield entry;
      } catch (error) {
        call.log.warn(`A ${this.noun} was left out of a listing.`, { error: messageOf(error) });
      }
    }
  }

  /** Builds an entry aside and moves it into place. `fill` makes the data, durably, at the path that it is given. */
  async add(name: string, what: Description, fill: (data: string) => Promise<void>, call: Call): Promise<Entry> {
    // The name is new each time, since a `cp` that outlived a killed Hawser may still be writing to the last one.
    const draft = join(this.building, `${name}.${randomUUID()}`);
    const record = { version: 1, ...what, createdAt: new Date().toISOString() } as const;
    await mkdir(draft, 0o700);
    try {
      await fill(join(draft, 'data'));
      await writeRecord(draft, record);
      await flushFolder(draft);
      await rename(draft, join(this.path, name));
    } catch (cause) {
      await cleanUp(call, async (late) => {
        await this.trash.put(draft, name);
        await this.trash.empty(late, name);
      });
      if (errnoOf(cause) !== 'ENOTEMPTY') throw cause;
      if (!this.find(name)) {
        const folder = join(this.path, name);
        throw new AlreadyExists(`${folder} exists and was not made by Hawser. Choose another name.`, { cause });
      }
    }
    await flushFolder(this.path);
    return this.get(name);
  }

  update(entry: Entry, change: Partial<Description>): Promise<void> {
    const { version, type, size, createdAt, labels } = entry;
    return replaceRecord(join(this.path, entry.name), { version, type, size, createdAt, labels, ...change });
  }

  /** Also finishes a removal that was cut short. `check` may refuse, by throwing. */
  async remove(name: string, call: Call, check?: (entry: Entry) => Promise<void>): Promise<void> {
    const entry = this.find(name);
    if (entry) {
      await check?.(entry);
      await this.trash.put(join(this.path, name), name);
      await flushFolder(this.path);
    }
    await this.trash.empty(call, name);
  }
}

/** Everything that the back end keeps. Volumes of both types share one shelf, and so one set of names. */
export class Shelves {
  readonly volumes: Shelf;
  readonly snapshots: Shelf;
  /** Where entries are built. */
  readonly building: string;

  constructor(@inject(Machine) { dataDir }: Machine, @inject(Trash) trash: Trash) {
    this.building = join(dataDir, 'building');
    this.volumes = new Shelf(dataDir, 'volume', this.building, trash);
    this.snapshots = new Shelf(dataDir, 'snapshot', this.building, trash);
  }
}

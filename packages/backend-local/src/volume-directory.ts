import { randomUUID } from 'node:crypto';
import { statSync } from 'node:fs';
import { mkdir, readdir, rename } from 'node:fs/promises';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import {
  AlreadyExists,
  type Call,
  HawserError,
  Machine,
  NotFound,
  Refused,
  errnoOf,
  inject,
  toHawserError,
  tryLock,
} from '@hawser/sdk';
import { cleanUp, sleep } from '@hawser/sdk/util';
import { DataDisk } from './data-disk.js';
import { flushFolder } from './files.js';
import { type EntryRecord, readRecord, replaceRecord, writeRecord } from './record.js';
import { Trash } from './trash.js';

const NAME = /^[a-z][a-z0-9-]{0,39}$/;

const LOCK_RETRY_MS = 5;

/**
 * A mount of the origin may be waiting for an aborted copy to end. After this long, the rest of the draft stays in the
 * trash.
 */
const DISCARD_AFTER_ABORT_MS = 2000;

/** A volume or a snapshot. */
export interface Entry extends EntryRecord {
  readonly name: string;
  /** The path of its image file or directory. */
  readonly data: string;
}

type Description = Pick<EntryRecord, 'type' | 'size' | 'labels'>;

/**
 * The folder `volumes` or `snapshots`. Each entry in it is a folder with a record and the data. One rename adds or
 * removes an entry, so a crash leaves it complete or absent. There is no index: a call costs the same however many
 * entries there are.
 */
export class VolumeDirectory {
  private readonly path: string;

  constructor(
    root: string,
    private readonly noun: 'volume' | 'snapshot',
    private readonly building: string,
    private readonly trash: Trash,
    private readonly disk: DataDisk,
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
    if (record) return { ...record, name, data };
    this.requirePresent();
    return undefined;
  }

  get(name: string): Entry {
    const entry = this.find(name);
    if (!entry) throw new NotFound(`There is no ${this.noun} ${name} in ${this.path}.`);
    return entry;
  }

  async *list(call: Call): AsyncIterable<Entry> {
    this.requirePresent();
    for (const name of await readdir(this.path)) {
      // Other calls must not wait for ten thousand look-ups.
      await setImmediate();
      call.signal.throwIfAborted();
      try {
        const entry = this.find(name);
        if (entry) yield entry;
      } catch (error) {
        // One damaged record must not hide the others, but a failing disk must not look like an empty one.
        if (!(error instanceof Refused)) throw error;
        call.log.warn(`A ${this.noun} was left out of a listing.`, { error: error.message });
      }
    }
  }

  /** Builds an entry as a draft and moves it into place. `fill` makes the data, durably, at the path that it is given. */
  async add(name: string, what: Description, fill: (data: string) => Promise<void>, call: Call): Promise<Entry> {
    // The name is new each time, since a `cp` that outlived a killed Hawser may still be writing to the last one.
    const draft = join(this.building, `${name}.${randomUUID()}`);
    const record = { version: 1, ...what, createdAt: new Date().toISOString() } as const;
    await mkdir(draft, 0o700).catch((cause: unknown) => {
      const { code, message } = toHawserError(cause);
      const advice = code === 'NoSpace' ? 'Free space on its disk.' : 'See "hawser doctor".';
      throw new HawserError(code, `The ${this.noun} ${name} cannot be made in ${this.path} (${message}). ${advice}`, {
        cause,
      });
    });
    try {
      await fill(join(draft, 'data'));
      await writeRecord(draft, record);
      await flushFolder(draft);
      call.signal.throwIfAborted();
      await rename(draft, join(this.path, name));
    } catch (cause) {
      const discard = async (cleanUpCall: Call): Promise<void> => {
        await this.trash.put(draft, name);
        await this.trash.empty(cleanUpCall, name);
      };
      await cleanUp(call, discard, call.signal.aborted ? DISCARD_AFTER_ABORT_MS : undefined);
      // XFS says EEXIST when the name is taken, and the others ENOTEMPTY.
      if (errnoOf(cause) !== 'ENOTEMPTY' && errnoOf(cause) !== 'EEXIST') throw cause;
      if (!this.find(name)) {
        const folder = join(this.path, name);
        throw new AlreadyExists(`${folder} exists and was not made by Hawser. Choose another name.`, { cause });
      }
    }
    await flushFolder(this.path);
    return this.get(name);
  }

  /** The entry that an earlier attempt added. That attempt may have been killed before it flushed the folder. */
  async findDurable(name: string): Promise<Entry | undefined> {
    const entry = this.find(name);
    if (entry) await flushFolder(this.path);
    return entry;
  }

  /** Gives `change` the entry as it is now, and keeps every other change out meanwhile, in any process. */
  async locked<T>(name: string, call: Call, change: (entry: Entry) => Promise<T>): Promise<T> {
    for (;;) {
      this.get(name);
      const unlock = await tryLock(join(this.path, name, 'lock'));
      if (!unlock) {
        await call.step(`waiting for another change to ${name}`, () => sleep(LOCK_RETRY_MS, call.signal));
        continue;
      }
      try {
        call.signal.throwIfAborted();
        return await change(this.get(name));
      } finally {
        await unlock();
      }
    }
  }

  /** Call it only inside `locked`. */
  update(entry: Entry, change: Partial<Description>): Promise<void> {
    const { version, type, size, createdAt, labels } = entry;
    return replaceRecord(join(this.path, entry.name), { version, type, size, createdAt, labels, ...change });
  }

  /** Also finishes a removal that was interrupted. `check` may refuse, by throwing. */
  async remove(name: string, call: Call, check?: (entry: Entry) => Promise<void>): Promise<void> {
    const entry = this.find(name);
    if (entry) {
      await check?.(entry);
      await this.trash.put(join(this.path, name), name);
      await flushFolder(this.path);
    }
    await this.trash.empty(call, name);
  }

  /** Throws if the disk or this folder is missing, which would make every entry look deleted. */
  private requirePresent(): void {
    this.disk.requirePresent();
    statSync(this.path);
  }
}

/** Everything that the back end keeps. Volumes of both types share one folder, and so one set of names. */
export class DataDirectories {
  readonly volumes: VolumeDirectory;
  readonly snapshots: VolumeDirectory;
  /** Where entries are built. */
  readonly building: string;

  constructor(@inject(Machine) { dataDir }: Machine, @inject(Trash) trash: Trash, @inject(DataDisk) disk: DataDisk) {
    this.building = join(dataDir, 'building');
    this.volumes = new VolumeDirectory(dataDir, 'volume', this.building, trash, disk);
    this.snapshots = new VolumeDirectory(dataDir, 'snapshot', this.building, trash, disk);
  }
}

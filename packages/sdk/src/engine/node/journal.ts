import { randomUUID } from 'node:crypto';
import { z } from 'zod';
import { inject } from '../../backend/inject.js';
import { messageOf } from '../../errors.js';
import type { Logger } from '../../log.js';
import { Database } from '../../store/database.js';
import { readRecord } from './record-migration.js';
import type { AttachmentRecord } from './record.js';

/** Where a node's journal is kept. Replace it only to simulate a node: a write must survive a power cut once it resolves. */
export abstract class JournalStorage {
  abstract load(): Iterable<[key: string, value: unknown]>;
  /** `undefined` removes the key. */
  abstract write(key: string, value: unknown): Promise<void>;
}

export class DatabaseJournalStorage implements JournalStorage {
  constructor(@inject(Database) private readonly database: Database) {}

  load(): [string, unknown][] {
    this.database.refresh();
    return Array.from(this.database.range(['note']), ({ key, value }) => [key[1] ?? '', value]);
  }

  write(key: string, value: unknown): Promise<void> {
    return this.database.transaction((writer) => {
      if (value === undefined) writer.remove(['note', key]);
      else writer.put(['note', key], value);
    });
  }
}

const ID_KEY = 'id';
const ID_SCHEMA = z.string().optional();
const LOST_KEY = 'lost';
const KEY_PREFIX = 'volume ';
const FORMATTING_PREFIX = 'formatting ';

/** An mkfs that was cut short is retried within minutes. After this long, the volume has been deleted or used elsewhere. */
const FORMATTING_MS = 24 * 3600_000;

/** This node's attachments, by volume and by path. One process has the journal at a time, so reads come from memory. */
export class AttachmentJournal {
  private readonly records = new Map<string, AttachmentRecord>();
  private readonly keysByPath = new Map<string, string>();
  /** When mkfs began, by volume. */
  private readonly formatting = new Map<string, number>();

  private constructor(
    private readonly storage: JournalStorage,
    private readonly id: string,
    /** The records were lost since the machine booted, so a volume that has none may be attached all the same. */
    readonly incomplete: boolean,
    private readonly log: Logger,
  ) {}

  /** `reused` says that the data folder has been used before, so that an empty storage must have been lost. */
  static async open(storage: JournalStorage, bootId: string, reused: boolean, log: Logger): Promise<AttachmentJournal> {
    const stored = new Map(storage.load());
    const lost = reused && !stored.has(ID_KEY);
    if (lost) await storage.write(LOST_KEY, bootId);
    const id = ID_SCHEMA.parse(stored.get(ID_KEY)) ?? randomUUID().slice(0, 8);
    if (!stored.has(ID_KEY)) await storage.write(ID_KEY, id);
    const journal = new AttachmentJournal(storage, id, lost || stored.get(LOST_KEY) === bootId, log);
    for (const [key, value] of stored) {
      if (key.startsWith(FORMATTING_PREFIX)) {
        const volume = key.slice(FORMATTING_PREFIX.length);
        journal.formatting.set(volume, Number(value));
        if (!journal.isFormatting(volume)) await journal.setFormatting(volume, false);
      }
      if (!key.startsWith(KEY_PREFIX)) continue;
      const record = readRecord(value, `This node's record of ${key}`);
      journal.index(record.key, record);
    }
    return journal;
  }

  newToken(): string {
    return `${this.id}.${randomUUID()}`;
  }

  /** A record is removed only after its attachment, so a token from this journal with no record has no attachment. */
  issued(token: string): boolean {
    return token.startsWith(`${this.id}.`);
  }

  all(): AttachmentRecord[] {
    return [...this.records.values()];
  }

  get(key: string): AttachmentRecord | undefined {
    return this.records.get(key);
  }

  /** The record that has a stage or a target at this path. */
  at(path: string): AttachmentRecord | undefined {
    const key = this.keysByPath.get(path);
    return key === undefined ? undefined : this.records.get(key);
  }

  async save(record: AttachmentRecord): Promise<AttachmentRecord> {
    await this.storage.write(KEY_PREFIX + record.key, record);
    this.index(record.key, record);
    return record;
  }

  /** For a step that undoes something, which must go on even if the write fails. */
  async saveBestEffort(record: AttachmentRecord): Promise<AttachmentRecord> {
    await this.writeBestEffort(record.key, record);
    return record;
  }

  remove(key: string): Promise<void> {
    return this.writeBestEffort(key, undefined);
  }

  /** Whether this node has begun mkfs on a volume whose labels are in the store, and has not seen it end. */
  isFormatting(key: string): boolean {
    return Date.now() - (this.formatting.get(key) ?? -Infinity) < FORMATTING_MS;
  }

  async setFormatting(key: string, begins: boolean): Promise<void> {
    if (!begins && !this.formatting.has(key)) return;
    const now = Date.now();
    await this.storage.write(FORMATTING_PREFIX + key, begins ? now : undefined);
    if (begins) this.formatting.set(key, now);
    else this.formatting.delete(key);
  }

  /** A failed disk must not keep volumes mounted. A record that lists too much is harmless: the janitor corrects it. */
  private async writeBestEffort(key: string, record: AttachmentRecord | undefined): Promise<void> {
    await this.storage.write(KEY_PREFIX + key, record).catch((error: unknown) => {
      this.log.warn('An unmount goes on without being recorded.', { key, error: messageOf(error) });
    });
    this.index(key, record);
  }

  private index(key: string, record: AttachmentRecord | undefined): void {
    for (const path of pathsOf(this.records.get(key))) this.keysByPath.delete(path);
    for (const path of pathsOf(record)) this.keysByPath.set(path, key);
    if (record) this.records.set(key, record);
    else this.records.delete(key);
  }
}

function pathsOf(record: AttachmentRecord | undefined): string[] {
  return record ? [...record.stages, ...record.targets].map(({ path }) => path) : [];
}

import { randomUUID } from 'node:crypto';
import { z } from 'zod';
import { inject } from '../../backend/inject.js';
import { messageOf } from '../../errors.js';
import type { Logger } from '../../log.js';
import { Database } from '../../store/database.js';
import { parseRecord } from '../../store/records.js';
import { type Note, noteSchema } from './record.js';

/** Where a node's notes last. Replace it only to simulate a node: a write must survive a power cut once it resolves. */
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
const LOST_KEY = 'lost';
const NOTE_PREFIX = 'volume ';

/** This node's notes, by volume and by path. One process has them at a time, so reads come from memory. */
export class AttachmentJournal {
  private readonly notes = new Map<string, Note>();
  private readonly keysByPath = new Map<string, string>();

  private constructor(
    private readonly storage: JournalStorage,
    private readonly id: string,
    /** The notes were lost since the machine booted, so a volume that has none may be attached all the same. */
    readonly incomplete: boolean,
    private readonly log: Logger,
  ) {}

  /** `reused` says that the data folder has been used before, so that an empty storage must have been lost. */
  static async open(storage: JournalStorage, bootId: string, reused: boolean, log: Logger): Promise<AttachmentJournal> {
    const stored = new Map(storage.load());
    const lost = reused && !stored.has(ID_KEY);
    if (lost) await storage.write(LOST_KEY, bootId);
    const id = z.string().optional().parse(stored.get(ID_KEY)) ?? randomUUID().slice(0, 8);
    if (!stored.has(ID_KEY)) await storage.write(ID_KEY, id);
    const journal = new AttachmentJournal(storage, id, lost || stored.get(LOST_KEY) === bootId, log);
    for (const [key, value] of stored) {
      if (!key.startsWith(NOTE_PREFIX)) continue;
      const note = parseRecord(noteSchema, value, `This node's note on ${key}`);
      journal.index(note.key, note);
    }
    return journal;
  }

  newToken(): string {
    return `${this.id}.${randomUUID()}`;
  }

  /** A note goes only after its attachment, so a token from here that has no note has no attachment either. */
  issued(token: string): boolean {
    return token.startsWith(`${this.id}.`);
  }

  all(): Note[] {
    return [...this.notes.values()];
  }

  get(key: string): Note | undefined {
    return this.notes.get(key);
  }

  /** The note that has a stage or a target at this path. */
  at(path: string): Note | undefined {
    const key = this.keysByPath.get(path);
    return key === undefined ? undefined : this.notes.get(key);
  }

  async save(note: Note): Promise<Note> {
    await this.storage.write(NOTE_PREFIX + note.key, note);
    this.index(note.key, note);
    return note;
  }

  /** For a step that undoes something. */
  async saveUndone(note: Note): Promise<Note> {
    await this.undo(note.key, note);
    return note;
  }

  remove(key: string): Promise<void> {
    return this.undo(key, undefined);
  }

  /** A failed disk must not keep volumes mounted. A note that claims too much is harmless: the janitor corrects it. */
  private async undo(key: string, note: Note | undefined): Promise<void> {
    await this.storage.write(NOTE_PREFIX + key, note).catch((error: unknown) => {
      this.log.warn('An unmount goes on without being recorded.', { key, error: messageOf(error) });
    });
    this.index(key, note);
  }

  private index(key: string, note: Note | undefined): void {
    for (const path of pathsOf(this.notes.get(key))) this.keysByPath.delete(path);
    for (const path of pathsOf(note)) this.keysByPath.set(path, key);
    if (note) this.notes.set(key, note);
    else this.notes.delete(key);
  }
}

function pathsOf(note: Note | undefined): string[] {
  return note ? [...note.stages, ...note.targets].map(({ path }) => path) : [];
}

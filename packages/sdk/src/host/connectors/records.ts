import { open, readFile, readdir, rename, rm, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { z } from 'zod';
import { undefinedIfMissing } from '../../errors.js';
import { FORMAT_VERSION, parseRecord } from '../../store/records.js';
import { digest } from '../../util/digest.js';
import { makeFolders } from '../folders.js';
import { diskSchema } from './disk-schema.js';

/** A volume that this node has begun to connect. */
export const connectionSchema = z.lazy(() =>
  z.object({
    version: z.literal(FORMAT_VERSION),
    bootId: z.string(),
    ref: z.string(),
    /** With no CHAP account, and with the address that its portal had. */
    disk: diskSchema,
    readOnly: z.boolean(),
    /** Set before anyone is told of the device. */
    device: z.object({ name: z.string().regex(/^\w+$/), instance: z.string() }).optional(),
  }),
);

export type Connection = z.infer<typeof connectionSchema>;

/** A login of Hawser's own. It outlasts its volumes if someone else still uses the session. */
export const loginSchema = z.lazy(() =>
  z.object({
    version: z.literal(FORMAT_VERSION),
    bootId: z.string(),
    target: z.string(),
    /** In milliseconds since boot. */
    startedAt: z.number(),
    /** The instance of the session, once it is known to have come about. */
    session: z.string().optional(),
  }),
);

export type Login = z.infer<typeof loginSchema>;

/** A file for each record. They are not in the database, since they must outlive its loss. */
export class RecordFiles<T> {
  constructor(
    private readonly folder: string,
    private readonly schema: z.ZodType<T>,
  ) {}

  get(key: string): Promise<T | undefined> {
    return this.read(this.fileOf(key));
  }

  async all(): Promise<T[]> {
    const names = (await readdir(this.folder).catch(undefinedIfMissing)) ?? [];
    const files = names.filter((name) => name.endsWith('.json')).map((name) => join(this.folder, name));
    return (await Promise.all(files.map((file) => this.read(file)))).filter((record) => record !== undefined);
  }

  /** A crash leaves the old record or the new one, whole. */
  async put(key: string, record: T): Promise<void> {
    const file = this.fileOf(key);
    if (await makeFolders(this.folder, 0o700)) await flushFolder(dirname(this.folder));
    await writeFile(`${file}.new`, `${JSON.stringify(record)}\n`, { mode: 0o600, flush: true });
    await rename(`${file}.new`, file);
    await flushFolder(this.folder);
  }

  /** It needs no flush: a record that comes back after a power cut is of another boot. */
  async remove(key: string): Promise<void> {
    for (const suffix of ['.new', '']) await rm(`${this.fileOf(key)}${suffix}`, { force: true });
  }

  private fileOf(key: string): string {
    return join(this.folder, `${digest(key, 32)}.json`);
  }

  private async read(file: string): Promise<T | undefined> {
    const text = await readFile(file, 'utf8').catch(undefinedIfMissing);
    return text === undefined ? undefined : parseRecord(this.schema, parseJson(text), file);
  }
}

function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined; // The schema refuses it, with the file's name.
  }
}

async function flushFolder(path: string): Promise<void> {
  const folder = await open(path, 'r');
  await folder.sync().finally(() => folder.close());
}

import { readFileSync } from 'node:fs';
import { rename } from 'node:fs/promises';
import { join } from 'node:path';
import { Refused, errnoOf, z } from '@hawser/sdk';
import { withFsync, flushFolder } from './files.js';

const RECORD_FILE = 'record.json';

export const volumeType = z.enum(['image', 'directory']);
export type VolumeType = z.infer<typeof volumeType>;

const schema = z.object({
  version: z.literal(1),
  type: volumeType,
  size: z.number(),
  createdAt: z.iso.datetime(),
  labels: z.record(z.string(), z.string()),
});

/** What is known of a volume or snapshot besides its data. */
export type EntryRecord = z.infer<typeof schema>;

export function readRecord(folder: string): EntryRecord | undefined {
  const path = join(folder, RECORD_FILE);
  let text: string;
  try {
    text = readFileSync(path, 'utf8');
  } catch (error) {
    if (errnoOf(error) === 'ENOENT') return undefined;
    throw error;
  }
  try {
    return schema.parse(JSON.parse(text));
  } catch (cause) {
    throw new Refused(
      `${path} is damaged or was written by a newer Hawser, so its data is left alone. Restore the file, or upgrade.`,
      { cause },
    );
  }
}

/** Not atomic, so use it only in a folder that nobody else can see yet. */
export function writeRecord(folder: string, record: EntryRecord, name = RECORD_FILE): Promise<void> {
  return withFsync(join(folder, name), 'w', (file) => file.writeFile(`${JSON.stringify(record)}\n`));
}

/** A crash leaves the old record or the new one, whole. */
export async function replaceRecord(folder: string, record: EntryRecord): Promise<void> {
  const draft = `${RECORD_FILE}.new`;
  await writeRecord(folder, record, draft);
  await rename(join(folder, draft), join(folder, RECORD_FILE));
  await flushFolder(folder);
}

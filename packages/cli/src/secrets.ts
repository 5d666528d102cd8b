import { readFile } from 'node:fs/promises';
import { InvalidArgument, type Secrets, messageOf } from '@hawser/sdk';
import { readPath } from './paths.js';

/** Secrets come from files, because any user of the machine can read a command line. */
export async function readSecrets(files: Readonly<Record<string, string>>): Promise<Secrets> {
  const entries = Object.entries(files).map(async ([key, file]) => {
    try {
      return [key, (await readFile(file.startsWith('~/') ? readPath(file) : file, 'utf8')).trim()] as const;
    } catch (cause) {
      // The system's message has the path, which may be the secret itself, given by mistake.
      const reason = messageOf(cause).split(':')[0] ?? '';
      throw new InvalidArgument(
        `The secret "${key}" cannot be read (${reason}). Give the path of a file that holds it.`,
      );
    }
  });
  return Object.fromEntries(await Promise.all(entries));
}

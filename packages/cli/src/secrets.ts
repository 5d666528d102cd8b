import { isUtf8 } from 'node:buffer';
import { readFile } from 'node:fs/promises';
import { InvalidArgument, type Secrets, messageOf } from '@hawser/sdk';
import { readPath } from './paths.js';

/** These are not trimmed, since a Kubernetes Secret that is made from the same file must open the same volume. */
const PASSPHRASES = ['encryptionPassphrase', 'previousEncryptionPassphrase'];

/** Secrets come from files, because any user of the machine can read a command line. */
export async function readSecrets(files: Readonly<Record<string, string>>): Promise<Secrets> {
  const entries = Object.entries(files).map(async ([key, file]) => {
    const bytes = await readSecret(key, file);
    if (!PASSPHRASES.includes(key)) return [key, bytes.toString().trim()] as const;
    if (isUtf8(bytes)) return [key, bytes.toString()] as const;
    throw new InvalidArgument(`The secret "${key}" is not UTF-8 text. Save it as that, and random bytes as base64.`);
  });
  return Object.fromEntries(await Promise.all(entries));
}

async function readSecret(key: string, file: string): Promise<Buffer> {
  try {
    return await readFile(file.startsWith('~/') ? readPath(file) : file);
  } catch (cause) {
    // The system's message has the path, which may be the secret itself, given by mistake.
    const reason = messageOf(cause).split(':')[0] ?? '';
    throw new InvalidArgument(`The secret "${key}" cannot be read (${reason}). Give the path of a file that holds it.`);
  }
}

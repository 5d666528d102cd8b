import { readFile, realpath } from 'node:fs/promises';
import { basename } from 'node:path';
import { undefinedIfMissing } from '@hawser/sdk';

/** Where udev's link for a zvol leads. */
export function linkedDevice(name: string): Promise<string | undefined> {
  return realpath(`/dev/zvol/${name}`).catch(undefinedIfMissing);
}

export async function isReadOnly(device: string): Promise<boolean> {
  return (await readFile(`/sys/block/${basename(device)}/ro`, 'utf8').catch(undefinedIfMissing))?.trim() === '1';
}

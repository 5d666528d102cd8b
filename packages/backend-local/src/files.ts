import { type FileHandle, open } from 'node:fs/promises';
import { errnoOf } from '@hawser/sdk';

/** Opens a file or folder, lets `change` at it, and resolves once it would survive a power cut. */
export async function durably(path: string, flags = 'r', change?: (file: FileHandle) => Promise<void>): Promise<void> {
  const file = await open(path, flags, 0o600);
  try {
    await change?.(file);
    await file.sync();
  } finally {
    await file.close();
  }
}

/** For `catch`: a missing file is an answer, and any other failure is not. */
export function ifMissing(error: unknown): undefined {
  if (errnoOf(error) === 'ENOENT') return undefined;
  throw error;
}

export function isWithin(path: string, folder: string): boolean {
  return folder === '/' || `${path}/`.startsWith(`${folder}/`);
}

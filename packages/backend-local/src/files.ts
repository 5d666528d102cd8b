import { closeSync, fsync, openSync } from 'node:fs';
import { type FileHandle, open } from 'node:fs/promises';
import { promisify } from 'node:util';

// This back end looks things up in the data folder synchronously, as the engine's database does: handing such a call to
// a thread costs several times more than making it. A change can wait for the disk's journal, and so takes a thread.

const flush = promisify(fsync);

/** Opens a file or device, runs `change` on it, and resolves once it would survive a power cut. */
export async function withFsync(
  path: string,
  flags = 'r',
  change?: (file: FileHandle) => Promise<void>,
): Promise<void> {
  const file = await open(path, flags, 0o600);
  try {
    await change?.(file);
    await file.sync();
  } finally {
    await file.close();
  }
}

/** Never shrinks the file. */
export async function growTo(file: FileHandle, size: number): Promise<void> {
  if ((await file.stat()).size < size) await file.truncate(size);
}

/** Resolves once the names in a folder would survive a power cut. */
export async function flushFolder(path: string): Promise<void> {
  const folder = openSync(path, 'r');
  await flush(folder).finally(() => closeSync(folder));
}

export function isWithin(path: string, folder: string): boolean {
  return folder === '/' || `${path}/`.startsWith(`${folder}/`);
}

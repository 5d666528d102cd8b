import { mkdir } from 'node:fs/promises';
import { dirname } from 'node:path';
import { errnoOf } from '../errors.js';

/** Returns `false` if the path exists. Node's own recursive `mkdir` reports a full or read-only disk as `ENOENT`. */
export async function makeFolders(path: string, mode: number): Promise<boolean> {
  try {
    await mkdir(path, mode).catch(async (error: unknown) => {
      if (errnoOf(error) !== 'ENOENT') throw error;
      await makeFolders(dirname(path), mode);
      await mkdir(path, mode);
    });
    return true;
  } catch (error) {
    if (errnoOf(error) === 'EEXIST') return false;
    throw error;
  }
}

/** Whether `path` is `folder`, or lies below it. */
export function isWithin(path: string, folder: string): boolean {
  return folder === '/' || `${path}/`.startsWith(`${folder}/`);
}

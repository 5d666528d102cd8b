import { readFileSync } from 'node:fs';
import { errnoOf } from '@hawser/sdk';

/**
 * Reads a small local file that may be missing, such as a key of a mounted ConfigMap. It is read for each call, so that
 * a change counts at once, and that is cheaper here than on another thread.
 */
export function readIfPresent(path: string | undefined): string {
  try {
    return path === undefined ? '' : readFileSync(path, 'utf8').trim();
  } catch (error) {
    // sysfs says ENODEV or ENXIO of a device that is going away, and /proc says ESRCH of such a process.
    if (['ENOENT', 'ENODEV', 'ENXIO', 'ESRCH'].includes(errnoOf(error) ?? '')) return '';
    throw error;
  }
}

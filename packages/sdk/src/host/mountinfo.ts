import { openSync, readFileSync } from 'node:fs';
import { hasChanged } from './libc.js';
import { MountTable } from './mount-table.js';

const PATH = '/proc/self/mountinfo';

/** The kernel announces each mount, unmount and remount, but not a filesystem that goes read-only after an error. */
const MAX_AGE_MS = 1000;

let watched: number | undefined;
let last: { table: MountTable; at: number } | undefined;

/** Reading the table takes time in proportion to the node's mounts, so it is read again only if they have changed. */
export function currentMountTable(maxAgeMs: number = MAX_AGE_MS): MountTable {
  watched ??= openSync(PATH, 'r');
  if (hasChanged(watched) || !last || performance.now() - last.at >= maxAgeMs) {
    // poll() reports a change only once, so drop the cache before a read that may fail.
    last = undefined;
    last = { at: performance.now(), table: new MountTable(readFileSync(PATH, 'utf8')) };
  }
  return last.table;
}

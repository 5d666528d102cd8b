import { randomUUID } from 'node:crypto';
import { closeSync, fstatSync, openSync, readSync, statSync } from 'node:fs';
import { open, readFile, readlink, rename, rm, statfs, symlink, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import { Refused, undefinedIfMissing } from '../errors.js';
import { systemCall } from '../host/libc.js';

// LMDB maps its files into memory, where a fault of the disk is a SIGBUS and not an error. This keeps that from happening.

const BTRFS = 0x9123683e;
const [FS_IOC_GETFLAGS, FS_IOC_SETFLAGS, FS_NOCOW_FL] = [0x80086601, 0x40086602, 0x00800000];
const LOCK_PREFIX = '/dev/shm/hawser-lmdb-';

/** Notices that the file was removed, cut short or wiped while it is open. */
export class FileGuard {
  private readonly fd: number;
  private size = 0;

  constructor(private readonly path: string) {
    this.fd = openSync(path, 'r');
  }

  check(): void {
    const { size, ino } = fstatSync(this.fd);
    if (statSync(this.path, { throwIfNoEntry: false })?.ino !== ino)
      throw damaged(this.path, 'it was removed or replaced');
    if (size < this.size) throw damaged(this.path, 'it was cut short');
    this.size = size;
    const header = Buffer.alloc(64);
    readSync(this.fd, header, 0, header.length, 0);
    if (header.every((byte) => byte === 0)) throw damaged(this.path, 'it was overwritten');
  }

  close(): void {
    closeSync(this.fd);
  }
}

export function damaged(path: string, reason: string, cause?: unknown): Refused {
  return new Refused(
    `Hawser's state file ${path} is damaged: ${reason}. It holds no volume's data. Move it aside if it is there, and start ` +
      'Hawser again with the same data folder: volumes that are mounted stay so, and can be unmounted as usual.',
    { cause },
  );
}

/**
 * On btrfs even an overwrite needs free space. So that a full disk can still be emptied, the database is made a file
 * that is overwritten in place, and its lock table, which is written through memory, moves to `/dev/shm`. No other
 * process may have the database open. Returns what to do once it has been closed.
 */
export async function prepareForBtrfs(path: string): Promise<(() => Promise<void>) | undefined> {
  if ((await statfs(dirname(path))).type !== BTRFS) return undefined;
  const lock = `${path}-lock`;
  const removeLock = async (): Promise<void> => {
    const target = await readlink(lock).catch(() => '');
    if (target.startsWith(LOCK_PREFIX)) await rm(target, { force: true });
    await rm(lock, { force: true });
  };
  await removeLock();
  await symlink(`${LOCK_PREFIX}${randomUUID()}`, lock);

  if (((await flagsOf(path).catch(undefinedIfMissing)) ?? 0) & FS_NOCOW_FL) return removeLock;
  // The flag can be set only on an empty file.
  const draft = `${path}.new`;
  try {
    await writeFile(draft, '', { mode: 0o600 });
    await flagsOf(draft, FS_NOCOW_FL);
    await writeFile(draft, (await readFile(path).catch(undefinedIfMissing)) ?? '', { flush: true });
    await rename(draft, path);
  } catch {
    // There is no room for the copy now. The next start tries again.
    await rm(draft, { force: true });
  }
  return removeLock;
}

async function flagsOf(path: string, adding = 0): Promise<number> {
  const file = await open(path, 'r');
  try {
    const flags = new Int32Array(2);
    await systemCall('ioctl', file.fd, FS_IOC_GETFLAGS, flags);
    const [before = 0] = flags;
    if (adding) await systemCall('ioctl', file.fd, FS_IOC_SETFLAGS, Int32Array.of(before | adding, 0));
    return before;
  } finally {
    await file.close();
  }
}

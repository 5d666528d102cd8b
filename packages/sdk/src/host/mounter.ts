import { lstat, mkdir, open, realpath, rmdir, statfs, unlink } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import type { Call } from '../contracts/call.js';
import { HawserError, InUse, InvalidArgument, Refused, errnoOf, messageOf, toHawserError } from '../errors.js';
import { waitUntil } from '../time.js';
import { systemCall } from './libc.js';
import { MS, toMountArguments } from './mount-flags.js';
import type { MountTable } from './mount-table.js';
import { currentMountTable } from './mountinfo.js';

/** How much of something there is. */
export interface Amount {
  readonly total: number;
  readonly used: number;
  readonly available: number;
}

/** Mounts, and the folders that they sit on. Inject it. */
export abstract class Mounter {
  /** Reads the kernel's mount table. */
  abstract table(): MountTable;
  /** The path as the mount table would give it. Only its parent is touched. */
  abstract canonical(path: string): Promise<string>;
  /** Makes a folder to mount on, or an empty file for a device, unless it exists. */
  abstract makeMountPoint(path: string, type: 'folder' | 'file'): Promise<void>;
  /** Removes an empty folder or file. Anything that holds data stays, and is an error. */
  abstract removeMountPoint(path: string): Promise<void>;
  /** Mounts by system call: no `mount.TYPE` program runs, and the options appear on no command line. */
  abstract mount(from: string, path: string, type: string, options: readonly string[], call: Call): Promise<void>;
  /** Shows `from` at `path` too. Of the options, those of a single mount apply, such as `ro` and `noexec`. */
  abstract bind(from: string, path: string, options: readonly string[], call: Call): Promise<void>;
  /** Unmounts whatever is at `path`, never lazily. Throws `InUse` if it stays busy. */
  abstract unmount(path: string, call: Call): Promise<void>;
  /** Asks the filesystem at `path`, which can hang if it is broken. */
  abstract usage(path: string): Promise<{ bytes: Amount; inodes: Amount }>;
}

const UMOUNT_NOFOLLOW = 8;

/** A `statfs` or a process that is just starting keeps a mount busy for a moment. */
const BUSY_MS = 1000;

export class KernelMounter implements Mounter {
  table(): MountTable {
    return currentMountTable();
  }

  async canonical(path: string): Promise<string> {
    try {
      return join(await realpath(dirname(path)), basename(path));
    } catch (error) {
      if (errnoOf(error) !== 'ENOENT') throw error;
      return join(await this.canonical(dirname(path)), basename(path));
    }
  }

  async makeMountPoint(path: string, type: 'folder' | 'file'): Promise<void> {
    const makeFolder = (folder: string): Promise<string | undefined> => mkdir(folder, { recursive: true, mode: 0o750 });
    try {
      if (type === 'file') {
        await makeFolder(dirname(path));
        await (await open(path, 'wx', 0o600)).close();
        return;
      }
      if (await makeFolder(path)) return;
    } catch (error) {
      if (errnoOf(error) !== 'EEXIST') throw error;
    }
    const found = await lstat(path);
    if (type === 'folder' ? !found.isDirectory() : !found.isFile()) {
      throw new InvalidArgument(`${path} exists and is not a plain ${type}, so nothing can be mounted on it.`);
    }
  }

  async removeMountPoint(path: string): Promise<void> {
    try {
      await rmdir(path).catch(async (error: unknown) => {
        const found = errnoOf(error) === 'ENOTDIR' ? await lstat(path) : undefined;
        if (!found?.isFile() || found.size > 0) throw error;
        await unlink(path);
      });
    } catch (cause) {
      if (errnoOf(cause) === 'ENOENT') return;
      if (errnoOf(cause) !== 'ENOTEMPTY' && errnoOf(cause) !== 'ENOTDIR') throw cause;
      throw new Refused(`${path} holds data that is on no volume, so it was not removed. Move the data away.`, {
        cause,
      });
    }
  }

  mount(from: string, path: string, type: string, options: readonly string[], call: Call): Promise<void> {
    const { bits, data } = toMountArguments(options);
    return explained(`mounting ${from} as ${type}`, call, () => systemCall('mount', from, path, type, bits, data));
  }

  bind(from: string, path: string, options: readonly string[], call: Call): Promise<void> {
    return explained(`binding ${from} to ${path}`, call, async () => {
      await systemCall('mount', from, path, null, MS.BIND, null);
      const { bits } = toMountArguments(options);
      if (bits === 0) return;
      try {
        // A bind ignores its flags, and a remount replaces the ones that it inherited.
        const inherited = toMountArguments(this.table().at(path)?.options ?? []).bits;
        await systemCall('mount', null, path, null, MS.REMOUNT | MS.BIND | inherited | bits, null);
      } catch (error) {
        await systemCall('umount2', path, UMOUNT_NOFOLLOW);
        throw error;
      }
    });
  }

  unmount(path: string, call: Call): Promise<void> {
    return explained(`unmounting ${path}`, call, async () => {
      if (await waitUntil(() => unmountAll(path), BUSY_MS, call.signal)) return;
      throw new InUse(`${path} is busy. Stop the processes that \`fuser -vm ${path}\` lists, and try again.`);
    });
  }

  async usage(path: string): Promise<{ bytes: Amount; inodes: Amount }> {
    const { bsize, blocks, bfree, bavail, files, ffree } = await statfs(path);
    // CephFS does not count free inodes, and says so with the largest number.
    const freeInodes = ffree > files ? 0 : ffree;
    return {
      bytes: { total: blocks * bsize, used: (blocks - bfree) * bsize, available: bavail * bsize },
      inodes: { total: files, used: files - freeInodes, available: freeInodes },
    };
  }
}

/** Takes off every mount that is stacked at `path`. Returns `false` if one is busy. */
async function unmountAll(path: string): Promise<boolean> {
  try {
    for (;;) await systemCall('umount2', path, UMOUNT_NOFOLLOW);
  } catch (error) {
    const code = errnoOf(error);
    if (code === 'EINVAL' || code === 'ENOENT') return true;
    if (code === 'EBUSY') return false;
    throw error;
  }
}

async function explained(doing: string, call: Call, work: () => Promise<void>): Promise<void> {
  try {
    await call.step(doing, work);
  } catch (cause) {
    if (cause instanceof HawserError) throw cause;
    const message = `The kernel refused ${doing}: ${messageOf(cause)}.`;
    throw new HawserError(toHawserError(cause).code, message, { cause });
  }
}

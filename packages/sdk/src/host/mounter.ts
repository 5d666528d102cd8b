import { chmod, chown, lstat, open, realpath, rmdir, unlink } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { inject } from '../backend/inject.js';
import type { Call } from '../contracts/call.js';
import { HawserError, InUse, InvalidArgument, Refused, errnoOf, messageOf, toHawserError } from '../errors.js';
import { waitUntil } from '../util/time.js';
import { Executor } from './executor.js';
import { makeFolders } from './folders.js';
import { systemCall } from './libc.js';
import { MS, toMountArguments } from './mount-flags.js';
import type { MountTable } from './mount-table.js';
import { currentMountTable } from './mountinfo.js';
import { unmountByCommand, waitsForServer } from './unmount-command.js';
import { type Amount, answersAtOnce, usageByCommand, usageOf } from './usage.js';

/** Mounts, and the folders that they sit on. Inject it. */
export abstract class Mounter {
  /** Reads the kernel's mount table. A filesystem's own options may be a second old, unless `maxAgeMs` is less. */
  abstract table(maxAgeMs?: number): MountTable;
  /** The path as the mount table would give it. Only its parent is touched. */
  abstract canonical(path: string): Promise<string>;
  /** Makes a folder to mount on, or an empty file for a device, unless it exists. */
  abstract makeMountPoint(path: string, type: 'folder' | 'file'): Promise<void>;
  /** Removes an empty folder or file. Anything that holds data stays, and is an error. */
  abstract removeMountPoint(path: string): Promise<void>;
  /**
   * Replaces an empty folder or file with one like it, which detaches what other mount namespaces still have mounted on
   * it.
   */
  renewMountPoint?(path: string): Promise<void>;
  /** Mounts by system call: no `mount.TYPE` program runs, and the options appear on no command line. */
  abstract mount(from: string, path: string, type: string, options: readonly string[], call: Call): Promise<void>;
  /** Shows `from` at `path` too. Of the options, those of a single mount apply, such as `ro` and `noexec`. */
  abstract bind(from: string, path: string, options: readonly string[], call: Call): Promise<void>;
  /** Unmounts whatever is at `path`, never lazily. Throws `InUse` if it stays busy. */
  abstract unmount(path: string, call: Call): Promise<void>;
  /** Asks the filesystem at `path`, which can hang if it is broken, until the call aborts. No limit on inodes reads 0. */
  abstract usage(path: string, call?: Call): Promise<{ bytes: Amount; inodes: Amount }>;
  /**
   * Tests the journal of an ext filesystem, with a change that has no effect. It throws if that fails, and waits while
   * it is frozen.
   */
  tryJournal?(path: string): Promise<void>;
}

const UMOUNT_NOFOLLOW = 8;

/** A `statfs` or a process that is just starting keeps a mount busy for a moment. */
const BUSY_MS = 1000;

export class KernelMounter implements Mounter {
  constructor(@inject(Executor) private readonly executor: Executor) {}

  table(maxAgeMs?: number): MountTable {
    return currentMountTable(maxAgeMs);
  }

  async canonical(path: string): Promise<string> {
    try {
      return join(await realpath(dirname(path)), basename(path));
    } catch (error) {
      if (!isAbsent(error)) throw error;
      return join(await this.canonical(dirname(path)), basename(path));
    }
  }

  async makeMountPoint(path: string, type: 'folder' | 'file'): Promise<void> {
    try {
      if (type === 'file') {
        await makeFolders(dirname(path), 0o750);
        await (await open(path, 'wx', 0o600)).close();
        return;
      }
      if (await makeFolders(path, 0o750)) return;
    } catch (cause) {
      if (errnoOf(cause) !== 'EEXIST') {
        const code = isAbsent(cause) ? 'InvalidArgument' : toHawserError(cause).code;
        throw new HawserError(code, `The mount point ${path} cannot be made: ${messageOf(cause)}`, { cause });
      }
    }
    const found = await lstat(path);
    if (type === 'folder' ? !found.isDirectory() : !found.isFile()) {
      throw new InvalidArgument(`${path} exists and is not a plain ${type}, so nothing can be mounted on it.`);
    }
  }

  async removeMountPoint(path: string): Promise<void> {
    try {
      await rmdir(path);
    } catch (cause) {
      if (errnoOf(cause) !== 'ENOTEMPTY' && !isAbsent(cause)) throw cause;
      const found = await lstat(path).catch((error: unknown) => {
        if (!isAbsent(error)) throw error;
      });
      if (!found) return;
      if (found.isFile() && found.size === 0) return unlink(path);
      throw new Refused(`${path} holds data that is on no volume, so it was not removed. Move the data away.`, {
        cause,
      });
    }
  }

  async renewMountPoint(path: string): Promise<void> {
    const found = await lstat(path);
    await this.removeMountPoint(path);
    await this.makeMountPoint(path, found.isFile() ? 'file' : 'folder');
    await chown(path, found.uid, found.gid);
    await chmod(path, found.mode);
  }

  mount(from: string, path: string, type: string, options: readonly string[], call: Call): Promise<void> {
    const { bits, data } = toMountArguments(options);
    return kernelStep(`mounting ${from} as ${type}`, call, () => systemCall('mount', from, path, type, bits, data));
  }

  bind(from: string, path: string, options: readonly string[], call: Call): Promise<void> {
    return kernelStep(`binding ${from} to ${path}`, call, async () => {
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
    return kernelStep(`unmounting ${path}`, call, async () => {
      const remote = waitsForServer(this.table().at(path)?.type ?? '');
      const attempt = (): Promise<boolean> => (remote ? unmountByCommand(this.executor, path, call) : unmountAll(path));
      if (await waitUntil(attempt, BUSY_MS, call.signal)) return;
      throw new InUse(`${path} is busy. Stop the processes that \`fuser -vm ${path}\` lists, and try again.`);
    });
  }

  usage(path: string, call?: Call): Promise<{ bytes: Amount; inodes: Amount }> {
    const mayHang = call && !answersAtOnce(this.table().containing(path)?.type ?? '');
    return mayHang ? usageByCommand(this.executor, path, call) : usageOf(path);
  }

  async tryJournal(path: string): Promise<void> {
    await systemCall('removexattr', path, 'trusted.hawser.absent').catch((error: unknown) => {
      if (errnoOf(error) === 'EROFS' || errnoOf(error) === 'EIO') throw error;
    });
  }
}

/** Whether an error says that nothing is at a path, or that nothing could be. */
function isAbsent(error: unknown): boolean {
  return ['ENOENT', 'ENOTDIR', 'ENAMETOOLONG', 'ELOOP'].includes(errnoOf(error) ?? '');
}

/** Unmounts every mount that is stacked at `path`. Returns `false` if one is busy. */
async function unmountAll(path: string): Promise<boolean> {
  try {
    for (;;) await systemCall('umount2', path, UMOUNT_NOFOLLOW);
  } catch (error) {
    const code = errnoOf(error);
    if (code === 'EINVAL' || isAbsent(error)) return true;
    if (code === 'EBUSY') return false;
    throw error;
  }
}

async function kernelStep(doing: string, call: Call, work: () => Promise<void>): Promise<void> {
  try {
    await call.step(doing, work);
  } catch (cause) {
    if (cause instanceof HawserError) throw cause;
    const message = `The kernel refused ${doing}: ${messageOf(cause)}.`;
    throw new HawserError(toHawserError(cause).code, message, { cause });
  }
}

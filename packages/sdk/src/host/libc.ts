import { constants, readdirSync, readlinkSync, realpathSync } from 'node:fs';
import { createRequire } from 'node:module';
import { getSystemErrorMap } from 'node:util';
import type koffi from 'koffi';
import { errnoOf } from '../errors.js';

// The system calls that Node lacks. A bind mount and its unmount take 0.1 ms this way, and 6.7 ms by spawning `mount`.

type Koffi = typeof koffi;
type Argument = string | number | Int32Array | null;

const SIGNATURES = {
  mount: 'int mount(const char *source, const char *target, const char *type, unsigned long flags, const char *data)',
  umount2: 'int umount2(const char *target, int flags)',
  flock: 'int flock(int fd, int operation)',
  fallocate: 'int fallocate(int fd, int mode, int64_t offset, int64_t length)',
  fcntl: 'int fcntl(int fd, int command, long argument)',
  ioctl: 'int ioctl(int fd, unsigned long request, void *argument)',
  getxattr: 'int64_t getxattr(const char *path, const char *name, void *value, size_t size)',
  removexattr: 'int removexattr(const char *path, const char *name)',
  statx: 'int statx(int folder, const char *path, int flags, unsigned int mask, void *result)',
  lseek: 'int64_t lseek(int fd, int64_t offset, int whence)',
  poll: 'int poll(void *fds, unsigned long count, int timeout)',
} as const;

type Name = keyof typeof SIGNATURES;

type Bound = ReturnType<ReturnType<Koffi['load']>['func']>;

let loaded: Koffi | undefined;
const bound = new Map<Name, Bound>();

function ffi(): Koffi {
  return (loaded ??= createRequire(import.meta.url)('koffi') as Koffi);
}

function bind(name: Name): Bound {
  const func = bound.get(name) ?? ffi().load(null).func(SIGNATURES[name]);
  bound.set(name, func);
  return func;
}

/** Makes the call on a thread of libuv's pool, since it can block. It fails as Node's own calls do, with a `code`. */
export function systemCall(name: Name, ...args: Argument[]): Promise<void> {
  return new Promise((resolve, reject) => {
    bind(name).async(...args, (error: Error | null, result: number) => {
      if (error) reject(error);
      else if (result >= 0) resolve();
      else reject(systemError(ffi().errno()));
    });
  });
}

const WHENCE = { data: 3, hole: 4 } as const;

/** Where the next data or the next hole of a file begins, at `offset` or after. `undefined` if no data follows. */
export function seek(fd: number, offset: number, what: keyof typeof WHENCE): Promise<number | undefined> {
  return new Promise((resolve, reject) => {
    bind('lseek').async(fd, offset, WHENCE[what], (error: Error | null, result: number) => {
      const failure = error ?? (result < 0 ? systemError(ffi().errno()) : undefined);
      if (!failure) resolve(result);
      else if (errnoOf(failure) === 'ENXIO') resolve(undefined);
      else reject(failure);
    });
  });
}

const POLLPRI = 2;

/** Whether a file of /proc says that it has changed since this was last asked. A failed poll() counts as a change. */
export function hasChanged(fd: number): boolean {
  // A `struct pollfd`: the descriptor, then two shorts, of which the first has the events.
  return bind('poll')(new Int32Array([fd, POLLPRI]), 1, 0) !== 0;
}

const [AT_FDCWD, AT_STATX_DONT_SYNC, STATX_TYPE] = [-100, 0x4000, 1];

/**
 * The number of the block device that a path leads to, if it does. Unlike `stat`, it asks no file server about the file.
 * It may ask about the folders on the way, which a link in `/proc/PID/fd` has none of.
 */
export function blockDeviceAt(path: string): string | undefined {
  // A `struct statx`, which has the mode in the low half of word 7, and the device in words 32 and 33.
  const result = new Int32Array(64);
  if (bind('statx')(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_TYPE, result) !== 0) return undefined;
  return ((result[7] ?? 0) & constants.S_IFMT) === constants.S_IFBLK ? `${result[32]}:${result[33]}` : undefined;
}

const [F_SETFD, FD_CLOEXEC] = [2, 1];

/** Keeps child processes from inheriting a file that native code has opened. Node's own files never are. */
export function keepFromChildren(path: string): void {
  const file = realpathSync(path);
  for (const fd of readdirSync('/proc/self/fd')) {
    try {
      if (readlinkSync(`/proc/self/fd/${fd}`) === file) bind('fcntl')(Number(fd), F_SETFD, FD_CLOEXEC);
    } catch (error) {
      // Some have been closed since, the listing's own among them.
      if (errnoOf(error) !== 'ENOENT') throw error;
    }
  }
}

/** Node builds this map again on each call, and each unmount ends on an error. */
let systemErrors: ReturnType<typeof getSystemErrorMap> | undefined;

function systemError(errno: number): Error {
  systemErrors ??= getSystemErrorMap();
  const [code, description] = systemErrors.get(-errno) ?? [`errno ${errno}`, `error number ${errno}`];
  return Object.assign(new Error(description), { code });
}

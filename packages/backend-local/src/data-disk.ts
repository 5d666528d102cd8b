import { type BigIntStats, existsSync, statSync } from 'node:fs';
import { mkdir, open, readFile, realpath, stat } from 'node:fs/promises';
import { join } from 'node:path';
import {
  type AttachmentFault,
  Machine,
  MountTable,
  Refused,
  Unavailable,
  errnoOf,
  inject,
  messageOf,
  undefinedIfMissing,
} from '@hawser/sdk';
import { digest } from '@hawser/sdk/util';
import { isWithin } from './files.js';

/** Where `statx` is forbidden, Node gives the change time as the birth time. /proc never has a real one. */
const HAS_BIRTH_TIMES = statSync('/proc').birthtimeMs === 0;

/** An empty file, which is opened for writing to learn whether the filesystem still takes writes. */
export const PROBE_FILE = 'probe';

export const REPAIR_ADVICE =
  "See the kernel's log. Unmount each volume by its path, stop Hawser, unmount the disk and repair it, then mount it and start Hawser.";
export const MOUNT_ADVICE = 'Mount it, or remove its line.';

/** The filesystem that the data folder is on, and whether it is still the one that Hawser started with. */
export class DataDisk {
  /**
   * Made from the inode and birth time of the `volumes` folder. Both move with the disk, and no copy of the files can
   * have the same birth time. A filesystem that keeps no birth times has no id.
   */
  id: string | undefined;
  private readonly path: string;
  private readonly volumesFolder: string;
  private identity: string | undefined;
  private probing: Promise<AttachmentFault | undefined> | undefined;

  constructor(@inject(Machine) { dataDir }: Machine) {
    this.path = dataDir;
    this.volumesFolder = join(dataDir, 'volumes');
  }

  async open(): Promise<void> {
    const absence = await unmountedDisk(this.path);
    if (absence !== undefined) throw new Refused(`${absence} ${MOUNT_ADVICE}`);
    await mkdir(this.volumesFolder, { recursive: true, mode: 0o700 });
    const folder = await stat(this.volumesFolder, { bigint: true });
    this.identity = identityOf(folder);
    if (hasBirthTime(folder)) this.id = digest(`${folder.ino} ${folder.birthtimeNs}`, 32);
    await this.fault();
  }

  /** Throws if the disk is not there. Call it before concluding that a missing file does not exist. */
  requirePresent(): void {
    const absence = this.absence(statSync(this.volumesFolder, { bigint: true, throwIfNoEntry: false }));
    if (absence !== undefined) throw new Unavailable(absence);
  }

  /** Why a write would fail. It writes nothing, and a disk that hangs takes only one thread however often it is asked. */
  fault(): Promise<AttachmentFault | undefined> {
    return (this.probing ??= this.probe().finally(() => (this.probing = undefined)));
  }

  private async probe(): Promise<AttachmentFault | undefined> {
    try {
      const absence = this.absence(await stat(this.volumesFolder, { bigint: true }).catch(undefinedIfMissing));
      if (absence !== undefined) return { state: 'stuck', problem: absence };
      // The mount table does not show that XFS has shut down, nor ext4 before Linux 6.15. Both refuse this open.
      await (await open(join(this.path, PROBE_FILE), 'a', 0o600)).close();
      return undefined;
    } catch (error) {
      // A full disk is not a failed one. This happens only until the file has been made once.
      if (errnoOf(error) === 'ENOSPC' || errnoOf(error) === 'EDQUOT') return undefined;
      return { state: 'dead', problem: `${describeFailure(this.path, error)} ${REPAIR_ADVICE}` };
    }
  }

  private absence(folder: BigIntStats | undefined): string | undefined {
    if (folder && identityOf(folder) === this.identity) return undefined;
    return (
      `${this.volumesFolder} is ${folder ? 'not the folder that Hawser started with' : 'gone'}. Its disk may have been ` +
      'unmounted, or covered by another mount. Put it back, and restart Hawser.'
    );
  }
}

/**
 * Returns a message if the folder's disk is not mounted. A new, empty pool in its place would answer that no volume
 * exists.
 */
export async function unmountedDisk(path: string): Promise<string | undefined> {
  if (existsSync(join(path, 'volumes'))) return undefined;
  // Process 1 has the machine's own files and mounts, also from a pod with `hostPID`. Only root may read them.
  const read = (file: string): Promise<string> => readFile(file, 'utf8').catch(() => '');
  const [fstab, mountinfo] = await Promise.all([read('/proc/1/root/etc/fstab'), read('/proc/1/mountinfo')]);
  const real = await realpath(path).catch(() => path);
  const point = mountinfo === '' ? undefined : unmountedAbove(real, fstab, new MountTable(mountinfo));
  return point && `/etc/fstab has a filesystem for ${point}, which would hold ${path}, but it is not mounted.`;
}

/** The mount point in `fstab` that is above `path` and has nothing mounted on it. */
export function unmountedAbove(path: string, fstab: string, table: MountTable): string | undefined {
  return [...fstab.matchAll(/^[ \t]*[^#\s]\S*[ \t]+(\/\S+?)\/*[ \t]/gm)]
    .map(([, point = '']) => point.replaceAll('\\040', ' '))
    .find((point) => isWithin(path, point) && !table.at(point));
}

export function describeFailure(path: string, error: unknown): string {
  if (errnoOf(error) === 'EROFS') return `The filesystem of ${path} is read-only, as after a disk error.`;
  if (errnoOf(error) === 'EIO') return `The filesystem of ${path} has shut down, or its disk has failed.`;
  return `${path} cannot be written to (${messageOf(error)}).`;
}

/** Distinguishes a file from one that has replaced it. A device's number can change when its disk is plugged in again. */
export function identityOf(file: BigIntStats): string {
  return hasBirthTime(file) ? String(file.birthtimeNs) : `${file.dev} ${file.ino}`;
}

function hasBirthTime(file: BigIntStats): boolean {
  return HAS_BIRTH_TIMES && file.birthtimeNs > 0n;
}

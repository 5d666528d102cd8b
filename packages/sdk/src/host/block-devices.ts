import { readFile, realpath, stat } from 'node:fs/promises';
import { Refused, undefinedIfMissing } from '../errors.js';

/** A block device as the kernel has it now. */
export interface BlockDevice {
  /** As the mount table writes it: `7:3`. */
  readonly number: string;
  /** In bytes. */
  readonly size: number;
  /** Changes when the number is reused for another disk. Empty before Linux 5.15. */
  readonly sequence: string;
  /** Its node, with symbolic links resolved. */
  readonly path?: string;
  /** The requests that it is working on, and those that it has ever finished. */
  readonly requests?: { readonly inFlight: number; readonly done: number };
}

/** Describes block devices from sysfs, so that a dead device cannot hang the reader. Inject it. */
export abstract class BlockDevices {
  /** Returns `undefined` if there is no such device. */
  abstract inspect(path: string): Promise<BlockDevice | undefined>;
}

const ZVOL_MAJOR = '230:';

export class SysfsBlockDevices implements BlockDevices {
  async inspect(path: string): Promise<BlockDevice | undefined> {
    const node = await stat(path, { bigint: true }).catch(undefinedIfMissing);
    if (!node) return undefined;
    if (!node.isBlockDevice()) throw new Refused(`${path} is not a block device.`);
    const number = deviceNumber(node.rdev);
    const [sectors, sequence = '', counters = ''] = await Promise.all(
      ['size', 'diskseq', 'stat'].map((name) =>
        readFile(`/sys/dev/block/${number}/${name}`, 'utf8').catch(undefinedIfMissing),
      ),
    );
    if (sectors === undefined) return undefined;
    // A zvol gets a new diskseq whenever it grows. Its folder in sysfs gets a new inode only when it is recreated.
    // This is here, and not in the ZFS back end, because back ends compiled against the release rely on it.
    const folder = number.startsWith(ZVOL_MAJOR) ? await stat(`/sys/dev/block/${number}`, { bigint: true }) : undefined;
    const counter = (column: number): number => Number(counters.trim().split(/\s+/)[column] ?? 0);
    return {
      number,
      size: Number(sectors) * 512,
      sequence: folder?.ino.toString() ?? sequence.trim(),
      path: await realpath(path),
      // Reads, writes, discards and flushes, in the columns of the kernel's Documentation/block/stat.rst.
      requests: { inFlight: counter(8), done: counter(0) + counter(4) + counter(11) + counter(15) },
    };
  }
}

/** Writes a `dev_t` as `major:minor`. */
export function deviceNumber(device: bigint): string {
  return `${(device >> 8n) & 0xfffn}:${(device & 0xffn) | ((device >> 12n) & 0xfff00n)}`;
}

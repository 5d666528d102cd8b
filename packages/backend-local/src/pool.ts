import { type StatsFs, statfsSync } from 'node:fs';
import { statfs } from 'node:fs/promises';
import {
  Machine,
  NoSpace,
  type NodeInventory,
  type NodeReport,
  type PoolReport,
  formatSize,
  inject,
} from '@hawser/sdk';
import { DataDisk, describeFailure } from './data-disk.js';
import { Trash } from './trash.js';

export const POOL = 'local';

/**
 * Images are sparse, so a filesystem that fills up gives their pods I/O errors. With less than this free, the pool is
 * degraded.
 */
const LOW_SHARE = 0.02;
const LOW_BYTES = 2 ** 30;
const LOW_INODES = 1000;

/** The one pool: the filesystem that the data folder is on. */
export class LocalPool implements NodeInventory {
  constructor(
    @inject(Machine) private readonly machine: Machine,
    @inject(DataDisk) private readonly disk: DataDisk,
    @inject(Trash) private readonly trash: Trash,
  ) {}

  async describe(): Promise<NodeReport> {
    const { dataDir } = this.machine;
    const failed = (problem: string): NodeReport => ({
      pools: [{ name: POOL, id: this.disk.id, size: 0, free: 0, health: 'failed', problem }],
    });
    const fault = await this.disk.fault();
    if (fault) return failed(fault.problem);
    try {
      const [space, freeing] = await Promise.all([statfs(dataDir), this.trash.contents()]);
      const { bsize, blocks, bfree, bavail } = space;
      const problem = shortage(dataDir, space);
      const pool: PoolReport = {
        ...{ name: POOL, id: this.disk.id, size: blocks * bsize, free: bavail * bsize, used: (blocks - bfree) * bsize },
        ...(problem === undefined ? { health: 'healthy' } : { health: 'degraded', problem }),
        ...(freeing && { freeing }),
      };
      return { pools: [pool] };
    } catch (error) {
      return failed(describeFailure(dataDir, error));
    }
  }

  /** Volumes take space as they are written, so together they may exceed the pool. One alone may not. */
  requireFits(name: string, size: number): void {
    const { dataDir } = this.machine;
    const { bsize, blocks } = statfsSync(dataDir);
    if (size <= blocks * bsize) return;
    throw new NoSpace(
      `Volume ${name} cannot have ${formatSize(size)}: the whole filesystem of ${dataDir} has ` +
        `${formatSize(blocks * bsize)}. Ask for less, or put the data folder on a larger disk.`,
    );
  }
}

/** What the filesystem is about to run out of, if anything. */
export function shortage(path: string, space: StatsFs): string | undefined {
  const { bsize, blocks, bavail, ffree } = space;
  if (bavail * bsize < Math.min(blocks * bsize * LOW_SHARE, LOW_BYTES)) {
    return `Only ${formatSize(bavail * bsize)} is free under ${path}, and writes will soon fail.`;
  }
  return lacksInodes(space) ? `Only ${ffree} more files can be made under ${path}.` : undefined;
}

/** btrfs has no fixed number of inodes, and reports none at all. */
export function lacksInodes({ files, ffree }: StatsFs): boolean {
  return ffree < Math.min(files * LOW_SHARE, LOW_INODES);
}

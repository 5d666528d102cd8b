import { statfsSync } from 'node:fs';
import { statfs } from 'node:fs/promises';
import { Machine, NoSpace, type NodeInventory, type NodeReport, formatSize, inject } from '@hawser/sdk';

export const POOL = 'local';

/** Images are sparse, so a filesystem that fills up gives their pods I/O errors. This much room is the last warning. */
const LOW_SHARE = 0.02;
const LOW_BYTES = 2 ** 30;

/** The one pool: the filesystem that the data folder is on. */
export class LocalPool implements NodeInventory {
  constructor(@inject(Machine) private readonly machine: Machine) {}

  async describe(): Promise<NodeReport> {
    const { bsize, blocks, bfree, bavail } = await statfs(this.machine.dataDir);
    const pool = { name: POOL, size: blocks * bsize, free: bavail * bsize, used: (blocks - bfree) * bsize };
    if (pool.free >= Math.min(pool.size * LOW_SHARE, LOW_BYTES)) return { pools: [{ ...pool, health: 'healthy' }] };
    const problem = `only ${formatSize(pool.free)} is free under ${this.machine.dataDir}, and writes will soon fail.`;
    return { pools: [{ ...pool, health: 'degraded', problem }] };
  }

  /** Volumes take space as they are written, so together they may exceed the pool. One alone may not. */
  admit(name: string, size: number): void {
    const { dataDir } = this.machine;
    const { bsize, blocks } = statfsSync(dataDir);
    if (size <= blocks * bsize) return;
    throw new NoSpace(
      `Volume ${name} cannot have ${formatSize(size)}: the whole filesystem of ${dataDir} has ` +
        `${formatSize(blocks * bsize)}. Ask for less, or put the data folder on a larger disk.`,
    );
  }
}

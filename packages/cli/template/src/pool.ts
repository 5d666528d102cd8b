import { appendFile, statfs } from 'node:fs/promises';
import { join } from 'node:path';
import { Machine, type NodeInventory, type NodeReport, inject, messageOf } from '@hawser/sdk';

export class Pool implements NodeInventory {
  constructor(@inject(Machine) private readonly machine: Machine) {}

  async describe(): Promise<NodeReport> {
    const name = 'default';
    try {
      // Healthy means that a write would work. A filesystem that has stopped after an error still reports its size.
      await appendFile(join(this.machine.dataDir, 'probe'), '');
      const { blocks, bavail, bsize } = await statfs(this.machine.dataDir);
      const pool = { name, size: blocks * bsize, free: bavail * bsize };
      return {
        pools: [bavail > 0 ? { ...pool, health: 'healthy' } : { ...pool, health: 'degraded', problem: 'It is full.' }],
      };
    } catch (error) {
      return { pools: [{ name, size: 0, free: 0, health: 'failed', problem: messageOf(error) }] };
    }
  }
}

import { statfs } from 'node:fs/promises';
import { Machine, type NodeInventory, type NodeReport, inject } from '@hawser/sdk';

export class Pool implements NodeInventory {
  constructor(@inject(Machine) private readonly machine: Machine) {}

  async describe(): Promise<NodeReport> {
    const { blocks, bavail, bsize } = await statfs(this.machine.dataDir);
    return { pools: [{ name: 'default', size: blocks * bsize, free: bavail * bsize, health: 'healthy' }] };
  }
}

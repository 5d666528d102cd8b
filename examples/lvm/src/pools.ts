import { type Call, type NodeInventory, type NodeReport, type PoolReport, inject } from '@hawser/sdk';
import { Lvm, type Row } from './lvm.js';

export class Pools implements NodeInventory {
  constructor(@inject(Lvm) private readonly lvm: Lvm) {}

  async describe(call: Call): Promise<NodeReport> {
    return { pools: (await this.lvm.rows(['--select=segtype=thin-pool'], call)).map(toPool) };
  }
}

function toPool({ vg_name, lv_name, lv_size, data_percent, lv_health_status }: Row): PoolReport {
  return {
    name: `${vg_name}/${lv_name}`,
    size: lv_size,
    free: Math.floor(lv_size * (1 - data_percent / 100)),
    ...(lv_health_status ? { health: 'failed', problem: `LVM says "${lv_health_status}".` } : { health: 'healthy' }),
  };
}

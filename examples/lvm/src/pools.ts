import { type Call, type NodeInventory, type NodeReport, type PoolReport, inject } from '@hawser/sdk';
import { Lvm, type Row } from './lvm.js';

export class Pools implements NodeInventory {
  constructor(@inject(Lvm) private readonly lvm: Lvm) {}

  async describe(call: Call): Promise<NodeReport> {
    return { pools: (await this.lvm.rows(['--select=segtype=thin-pool'], call)).map(toPool) };
  }
}

function toPool({ vg_name, vg_uuid, lv_name, lv_size, data_percent, lv_health_status }: Row): PoolReport {
  const free = Math.floor(lv_size * (1 - Number(data_percent) / 100));
  const pool = { name: `${vg_name}/${lv_name}`, id: `${vg_uuid}/${lv_name}`, size: lv_size, free };
  if (lv_health_status) return { ...pool, health: 'failed', problem: `LVM says "${lv_health_status}".` };
  if (data_percent === '') return { ...pool, health: 'degraded', problem: 'It is not active, so its use is unknown.' };
  return { ...pool, health: 'healthy' };
}

import { type Call, type Capacity, type NodeInventory, type NodeReport, type PoolReport, inject } from '@hawser/sdk';
import { isUsable } from './kstat.js';
import { parentOf, poolOf } from './names.js';
import type { Parameters } from './parameters.js';
import { LABELS } from './properties.js';
import { Zfs } from './zfs.js';

type Rows = readonly (readonly string[])[];

const HEALTH: Readonly<Record<string, PoolReport['health']>> = { ONLINE: 'healthy', DEGRADED: 'degraded' };

export const READ_ONLY = 'It was imported read-only.';
export const FULL = 'It has no space left that is not reserved.';

export class ZfsInventory implements NodeInventory, Capacity<Parameters> {
  constructor(@inject(Zfs) private readonly zfs: Zfs) {}

  async describe(call: Call): Promise<NodeReport> {
    const pools = await this.zfs.rows(['zpool', 'list', '-Hp', '-o', 'name,guid,size,health,readonly,freeing'], call);
    // Reading the datasets of a suspended pool can hang.
    const readable = pools.flatMap(([name = '', , , state = '']) => (isUsable(state) ? [name] : []));
    const columns = `name,used,available,quota,mountpoint,${LABELS}`;
    const list = ['zfs', 'list', '-Hpr', '-t', 'filesystem', '-o', columns, ...readable] as const;
    return { pools: reportPools(pools, readable.length > 0 ? await this.zfs.rows(list, call) : []) };
  }

  /** ZFS's own figure, which allows for the quotas of all ancestors. */
  async available({ poolname }: Parameters, call: Call): Promise<number> {
    return (await this.zfs.find(poolname, call))?.number('available') ?? 0;
  }
}

/** Reports each pool, and after it each parent in it that a quota limits. */
export function reportPools(pools: Rows, filesystems: Rows): PoolReport[] {
  const parents = new Set(filesystems.map(([name = '']) => parentOf(name)));
  // A childless dataset with a legacy mount is some driver's volume, of which there may be thousands.
  const places = filesystems.filter(
    ([name = '', , , quota, mountpoint, labels]) =>
      !name.includes('/') || (Number(quota) > 0 && labels === '-' && (mountpoint !== 'legacy' || parents.has(name))),
  );
  return pools.flatMap(([pool = '', id, rawSize, state = '', readonly, freeingText]): PoolReport[] => {
    const health = HEALTH[state] ?? 'failed';
    const problem = health === 'healthy' ? undefined : `ZFS reports it ${state}. See "zpool status ${pool}".`;
    if (health === 'failed') return [{ name: pool, id, size: Number(rawSize) || 0, free: 0, health, problem }];
    // ZFS reports how much it is still freeing, but not of how many datasets.
    const freeing = Number(freeingText) > 0 ? { count: 1, bytes: Number(freeingText) } : undefined;
    // `zpool list` counts parity and overlooks reservations, so the sizes come from the datasets.
    return places
      .filter(([name = '']) => poolOf(name) === pool)
      .map(([name = '', usedText, freeText]) => {
        const [used, free] = [Number(usedText), Number(freeText)];
        const report = { name, id, size: used + free, used, free, health, problem, ...(name === pool && { freeing }) };
        if (readonly === 'on') return { ...report, free: 0, health: 'degraded', problem: READ_ONLY };
        return free === 0 && problem === undefined ? { ...report, health: 'degraded', problem: FULL } : report;
      });
  });
}

import type { Call } from '../contracts/call.js';
import type { NodeInventory, NodeReport, PoolReport } from '../contracts/node-inventory.js';
import type { Topology } from '../contracts/volume-manager.js';
import { messageOf } from '../errors.js';
import { nodeTopology } from './topology.js';

/** kubelet asks after every mounted volume each minute. One look at the pools serves them all. */
const HEALTH_AGE_MS = 5000;

/** The back end's report on this node, remembered for as long as each use allows. */
export class Inventory {
  private last: { report: NodeReport; at: number } | undefined;

  constructor(
    private readonly inventory: NodeInventory,
    private readonly node: string,
  ) {}

  async report(call: Call, maxAgeMs = 0): Promise<NodeReport> {
    if (this.last && performance.now() - this.last.at < maxAgeMs) return this.last.report;
    const report = await call.step('describing the pools', () => this.inventory.describe(call));
    this.last = { report, at: performance.now() };
    return report;
  }

  /** A node must register with kubelet even while its storage is down, or it could unmount nothing. */
  async topology(call: Call): Promise<Topology> {
    return { ...(await this.orNothing(call, Infinity))?.topology, ...nodeTopology(this.node) };
  }

  /** Returns a function that says what is wrong with a pool, as far as can be told. */
  async problems(call: Call, maxAgeMs = HEALTH_AGE_MS): Promise<(pool: string | undefined) => string | undefined> {
    const pools = (await this.orNothing(call, maxAgeMs))?.pools ?? [];
    return (name) => {
      const pool = name === undefined ? undefined : findPool(pools, name);
      if (!pool || pool.health === 'healthy') return undefined;
      return `Pool ${pool.name} is ${pool.health}${pool.problem === undefined ? '.' : `: ${pool.problem}`}`;
    };
  }

  private orNothing(call: Call, maxAgeMs: number): Promise<NodeReport | undefined> {
    return this.report(call, maxAgeMs).catch((error: unknown) => {
      call.log.warn('The back end could not describe its pools.', { error: messageOf(error) });
      return undefined;
    });
  }
}

/** The pool of that name, or else the nearest one that contains it, as `tank` does `tank/k8s`. */
export function findPool(pools: readonly PoolReport[], name: string): PoolReport | undefined {
  return pools
    .filter((pool) => `${name}/`.startsWith(`${pool.name}/`))
    .sort((a, b) => b.name.length - a.name.length)[0];
}

/** What new volumes can take from the named pool, or from all pools if the back end names none. */
export function freeSpace(pools: readonly PoolReport[], name: string | undefined): number {
  const isOutermost = (pool: PoolReport): boolean => !pools.some((other) => pool.name.startsWith(`${other.name}/`));
  const usable = name === undefined ? pools.filter(isOutermost) : [findPool(pools, name) ?? []].flat();
  return usable.reduce((sum, pool) => sum + (pool.health === 'failed' ? 0 : pool.free), 0);
}

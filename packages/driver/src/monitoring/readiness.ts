import { NodeInventory, backgroundCall, messageOf } from '@hawser/sdk';
import type { Engine } from '@hawser/sdk/engine';
import { pingStore } from '@hawser/sdk/store';
import { abortable, withTimeout } from '@hawser/sdk/util';

const STORE_MS = 3000;
const POOLS_MS = 5000;

/** Says why a driver cannot do its work. */
export class Readiness {
  private describing: Promise<string[]> | undefined;

  constructor(private readonly engine: Engine) {}

  /** What is wrong within this process. */
  processProblems(): string[] {
    const { state, tasks } = this.engine.health();
    return [
      ...(state === undefined ? [] : [state]),
      ...tasks.map(({ name, problem }) => `The task "${name}" has failed, and is being restarted: ${problem}`),
    ];
  }

  /** A dead volume is left out: the driver is needed to repair it, and still serves the other volumes. */
  async problems(): Promise<string[]> {
    const [storeIsUp, pools] = await Promise.all([this.storeIsUp(), this.poolProblems()]);
    return [...this.processProblems(), ...(storeIsUp ? [] : ['The store of holds does not answer.']), ...pools];
  }

  storeIsUp(): Promise<boolean> {
    return withTimeout(STORE_MS, undefined, (signal) => abortable(pingStore(this.engine.store, signal), signal)).then(
      () => true,
      () => false,
    );
  }

  /** Only the node's own pools count. An outage of shared storage would make every pod unready, and halt a rollout. */
  private async poolProblems(): Promise<string[]> {
    const { engine } = this;
    if (engine.scope !== 'node' || !engine.mounts) return [];
    const describe = async (signal: AbortSignal): Promise<string[]> => {
      const { pools } = await engine.resolve(NodeInventory).describe(backgroundCall(engine.log, signal));
      return pools
        .filter(({ health }) => health === 'failed')
        .map(({ name, problem = 'no reason is given.' }) => `Pool ${name} has failed: ${problem}`);
    };
    // A call that hangs on a dead disk keeps its thread, so no second one is made beside it.
    return withTimeout(POOLS_MS, undefined, (signal) =>
      abortable((this.describing ??= describe(signal).finally(() => (this.describing = undefined))), signal),
    ).catch((error: unknown) => [`This node's pools cannot be described: ${messageOf(error)}`]);
  }
}

import { type Finding, NodeInventory, backgroundCall, messageOf } from '@hawser/sdk';
import type { Engine } from '@hawser/sdk/engine';
import { pingStore } from '@hawser/sdk/store';
import { abortable, withTimeout } from '@hawser/sdk/util';
import type { ClusterChecks } from './cluster-checks.js';

const STORE_MS = 3000;
const CHECK_MS = 5000;

/** Says why a driver cannot do its work. */
export class Readiness {
  private readonly setupProblems = oneAtATime('The set-up cannot be checked', async (signal) => {
    const findings = await Promise.all([this.engine.setupFailures(signal), this.cluster.kubelet?.(signal) ?? []]);
    return findings.flat().flatMap(problemOf);
  });

  /** Only the node's own pools count. An outage of shared storage would make every pod unready, and halt a rollout. */
  private readonly poolProblems = oneAtATime("This node's pools cannot be described", async (signal) => {
    const { engine } = this;
    if (engine.scope !== 'node' || !engine.mounts) return [];
    const { pools } = await engine.resolve(NodeInventory).describe(backgroundCall(engine.log, signal));
    return pools
      .filter(({ health }) => health === 'failed')
      .map(({ name, problem = 'no reason is given.' }) => `Pool ${name} has failed: ${problem}`);
  });

  constructor(
    private readonly engine: Engine,
    private readonly cluster: ClusterChecks,
  ) {}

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
    const [setup, storeIsUp, pools] = await Promise.all([this.setupProblems(), this.storeIsUp(), this.poolProblems()]);
    // The set-up comes first, since the rest may only follow from it.
    return [
      ...setup,
      ...this.processProblems(),
      ...(storeIsUp ? [] : ['The store of holds does not answer.']),
      ...pools,
    ];
  }

  storeIsUp(): Promise<boolean> {
    return withTimeout(STORE_MS, undefined, (signal) => abortable(pingStore(this.engine.store, signal), signal)).then(
      () => true,
      () => false,
    );
  }
}

function problemOf({ status, detail, remedy = '' }: Finding): string[] {
  return status === 'failure' ? [`${detail} ${remedy}`.trim()] : [];
}

/** Limits a check's time. One that hangs on a dead disk keeps its thread, so no second one is made beside it. */
function oneAtATime(failure: string, check: (signal: AbortSignal) => Promise<string[]>): () => Promise<string[]> {
  let running: Promise<string[]> | undefined;
  return () =>
    withTimeout(CHECK_MS, undefined, (signal) =>
      abortable((running ??= check(signal).finally(() => (running = undefined))), signal),
    ).catch((error: unknown) => [`${failure}: ${messageOf(error)}`]);
}

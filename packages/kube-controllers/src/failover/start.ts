import { EventRecorder, type KubeClient, connectKube } from '@hawser/kube';
import { InvalidArgument } from '@hawser/sdk';
import type { Engine } from '@hawser/sdk/engine';
import { FailoverController, type FailoverTiming } from './controller.js';
import { KubeOrchestrator } from './kube-orchestrator.js';
import { tcpProber } from './prober.js';
import { canFailOver } from './redundancy.js';

/** How failover runs. */
export interface FailoverOptions {
  /**
   * How long both kubelet and the agent must be silent before their node counts as lost: at least 12. Without it, a node
   * whose heartbeat is late is probed, and gets 15 only if that tells nothing.
   */
  readonly graceSeconds?: number;
  /** How often holds are compared with pods and nodes. 60 by default; 0 switches that off. */
  readonly comparisonSeconds?: number;
  /** By default it makes a connection of its own. One that is passed in stays open after `stop`. */
  readonly client?: KubeClient;
}

/** kubelet renews its Lease every 10 s, and up to 4 % later. With less, a restart of the agent would look like a loss. */
const MIN_GRACE_SECONDS = 12;
const MAX_SECONDS = 86_400;

/**
 * Moves a back end's volumes off lost nodes, until it is stopped. Start it in every controller, leader or not. For a back
 * end that cannot fence, or whose volumes stay on one node, it does nothing.
 */
export async function startFailover(engine: Engine, options: FailoverOptions = {}): Promise<{ stop(): Promise<void> }> {
  const { log } = engine;
  const timing = timingOf(options);
  if (!canFailOver(engine)) return { stop: () => Promise.resolve() };

  const client = options.client ?? (await connectKube());
  const recorder = new EventRecorder(client, { component: engine.driverName, log });
  const prober = options.graceSeconds === undefined ? tcpProber : undefined;
  // Each restart gets a new controller, so that the time in which nothing was watched does not count as silence.
  const task = engine.supervise('failover', (signal) => {
    const orchestrator = new KubeOrchestrator(client, recorder, engine, log);
    return new FailoverController({ engine, orchestrator, prober }, timing).run(signal);
  });
  return {
    stop: async () => {
      await task.stop();
      await recorder.flush();
      if (!options.client) client.close();
    },
  };
}

function timingOf({ graceSeconds = 15, comparisonSeconds = 60 }: FailoverOptions): FailoverTiming {
  if (!(graceSeconds >= MIN_GRACE_SECONDS && graceSeconds <= MAX_SECONDS)) {
    throw new InvalidArgument(
      `A failover grace period of ${graceSeconds} s is refused. Give ${MIN_GRACE_SECONDS} to ${MAX_SECONDS} s: a healthy ` +
        'kubelet is silent for 10 s at a time.',
    );
  }
  if (comparisonSeconds !== 0 && !(comparisonSeconds >= 1 && comparisonSeconds <= MAX_SECONDS)) {
    throw new InvalidArgument(
      `Holds cannot be compared every ${comparisonSeconds} s. Give 1 to ${MAX_SECONDS} s, or 0 to switch that off.`,
    );
  }
  return { graceMs: graceSeconds * 1000, comparisonMs: comparisonSeconds * 1000 };
}

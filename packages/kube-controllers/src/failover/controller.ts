import { messageOf } from '@hawser/sdk';
import type { HoldEvent } from '@hawser/sdk/engine';
import { Loop, sleep, withTimeout } from '@hawser/sdk/util';
import type { FailoverContext } from './context.js';
import { Evacuation } from './evacuation.js';
import { NodeMonitor } from './node-monitor.js';
import { OrphanHoldCollector } from './orphan-hold-collector.js';
import { holdersOn, planFailover, planRecovery } from './plan.js';

/** How long the controller waits. */
export interface FailoverTiming {
  readonly graceMs: number;
  /** 0 switches the comparison off. */
  readonly comparisonMs: number;
}

const CHECK_MS = 1000;
const READ_MS = 5000;
const ACT_MS = 45_000;
/** No change of a pod is reported, so a silent node that still holds a volume is checked this often for force-deleted pods. */
const RECHECK_MS = 3000;
/** How often any other suspect node is checked while nothing about it changes. */
const RESYNC_MS = 30_000;

const REASONS: Partial<Record<HoldEvent['step'], string>> = {
  revoking: 'Fencing',
  fenced: 'Fenced',
  'fence-failed': 'FenceFailed',
};

/** A node that may be lost, or has not recovered yet. */
interface Suspect {
  readonly evacuation: Evacuation;
  dueAt: number;
  work?: Promise<void>;
  /** When this controller first saw the taint. */
  taintedAt?: number;
  eventEmitted?: boolean;
}

/**
 * Moves volumes off lost nodes, and untaints the nodes when they return. Every replica runs it, with no election: each
 * step is safe to take twice, and a leader that was lost along with its node would double the time to recover.
 */
export class FailoverController {
  private readonly suspects = new Map<string, Suspect>();
  private readonly monitor: NodeMonitor;
  private readonly checks: Loop;

  constructor(
    private readonly context: FailoverContext,
    private readonly timing: FailoverTiming,
  ) {
    this.checks = this.loop('looking for lost nodes', CHECK_MS, (signal) => this.checkNodes(signal));
    const onChange = (node: string): void => {
      const suspect = this.suspects.get(node);
      if (suspect) suspect.dueAt = 0;
    };
    this.monitor = new NodeMonitor(context, timing.graceMs, onChange, (node) => {
      onChange(node);
      this.checks.trigger();
    });
  }

  /** Resolves once the signal has aborted and the work under way has ended. */
  async run(signal: AbortSignal): Promise<void> {
    const { engine, orchestrator } = this.context;
    const stopListening = engine.events.on('hold', ({ step, node, handle, message }) => {
      const reason = REASONS[step];
      if (reason) orchestrator.report({ about: { node }, type: 'Warning', reason, message: `${handle}: ${message}` });
    });
    try {
      await this.monitor.watch(signal);
      await Promise.all([this.checks.run(signal), this.timing.comparisonMs > 0 && this.collectOrphans(signal)]);
    } catch (error) {
      if (!signal.aborted) throw error;
    } finally {
      await Promise.all([...this.suspects.values()].flatMap(({ work }) => work ?? []));
      stopListening();
    }
  }

  private async collectOrphans(signal: AbortSignal): Promise<void> {
    const { comparisonMs } = this.timing;
    let podExists: ((uid: string) => boolean) | undefined;
    const watching = this.context.orchestrator.watchPods(signal).then((exists) => (podExists = exists));
    // The watch only saves reads, so one that cannot start must not keep the comparisons from running.
    await Promise.race([watching, sleep(comparisonMs, signal)]);
    const collector = new OrphanHoldCollector(this.context, this.monitor, (uid) => podExists?.(uid) ?? false);
    await this.loop('comparing holds with pods', comparisonMs, () => collector.run(signal)).run(signal);
  }

  /** Logs only the first of several failures in a row, since an outage would otherwise be logged every second. */
  private loop(name: string, intervalMs: number, work: (signal: AbortSignal) => Promise<void>): Loop {
    let failing = false;
    return new Loop({ name, log: this.context.engine.log, intervalMs }, async (signal) => {
      try {
        await work(signal);
        failing = false;
      } catch (error) {
        if (failing) return;
        failing = true;
        throw error;
      }
    });
  }

  private async checkNodes(signal: AbortSignal): Promise<void> {
    const nodes = await withTimeout(READ_MS, signal, (limit) => this.monitor.findSuspects(limit));
    for (const [node, { work }] of this.suspects) if (!work && !nodes.has(node)) this.suspects.delete(node);
    for (const node of nodes) {
      const suspect = this.suspects.get(node) ?? { evacuation: new Evacuation(this.context, node), dueAt: 0 };
      this.suspects.set(node, suspect);
      if (suspect.work || suspect.dueAt > performance.now()) continue;
      suspect.dueAt = performance.now() + RESYNC_MS;
      // Not awaited, so that a fence that hangs delays no other node.
      suspect.work = this.reconcileNode(node, suspect, signal)
        .catch((error: unknown) => {
          suspect.dueAt = 0;
          if (!signal.aborted)
            this.context.engine.log.warn('Failover of a node failed, and will be tried again.', {
              node,
              error: messageOf(error),
            });
        })
        .finally(() => (suspect.work = undefined));
    }
  }

  private async reconcileNode(node: string, suspect: Suspect, signal: AbortSignal): Promise<void> {
    const { engine, orchestrator } = this.context;
    const { liveness } = this.monitor;
    const { holders, pods, state, problem } = await withTimeout(RECHECK_MS + READ_MS, signal, async (limit) => ({
      holders: holdersOn(await engine.holds.list({ node }, { signal: limit }), node),
      pods: await orchestrator.pods(node, limit),
      // Read last, so that the node's state is as fresh as possible when the first step is taken.
      ...(await this.monitor.confirm(node, limit)),
    }));
    const now = performance.now();
    suspect.taintedAt = state?.tainted ? (suspect.taintedAt ?? now) : undefined;
    if (holders.some((holder) => holder.state === 'held')) suspect.dueAt = Math.min(suspect.dueAt, now + RECHECK_MS);
    if (!problem && suspect.taintedAt === undefined) return;

    const plan = problem ? planFailover(problem, holders, pods) : planRecovery(holders, pods);
    const hasWork = plan.fence.length + plan.move.length > 0;
    // Only a heartbeat from after the taint counts, or one replica could undo what another has just begun.
    const isBack = !problem && liveness.heardSince(node, suspect.taintedAt ?? Infinity);
    await withTimeout(ACT_MS, signal, async (limit) => {
      // Taint first, so that no replacement pod is scheduled there, and so that the next controller knows to finish the job.
      if (problem && hasWork && state?.tainted === false) await suspect.evacuation.taint(problem, limit);
      await suspect.evacuation.execute(plan, problem, limit);
      if (isBack && !hasWork && holders.every((holder) => holder.state === 'held'))
        await suspect.evacuation.untaint(limit);
    });
    if (!problem || !hasWork || suspect.eventEmitted) return;
    suspect.eventEmitted = true;
    engine.events.emit('failover', { node, durationMs: liveness.silenceOf(node, performance.now()) });
  }
}

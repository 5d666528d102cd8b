import { messageOf } from '@hawser/sdk';
import type { HoldEvent } from '@hawser/sdk/engine';
import { sleep, withTimeout } from '@hawser/sdk/util';
import { Comparison } from './comparison.js';
import { Evacuation, type Tools } from './evacuation.js';
import { Lookout } from './lookout.js';
import { planFailover, planRecovery, tenantsOf } from './plan.js';

/** How patient the controller is. */
export interface Timing {
  readonly graceMs: number;
  /** 0 switches the comparison off. */
  readonly comparisonMs: number;
}

const SURVEY_MS = 1000;
const READ_MS = 5000;
const ACT_MS = 45_000;
/** Pods are not watched, so a silent node that keeps a volume is asked this often whether one was force-deleted. */
const RECHECK_MS = 3000;
const REST_MS = 30_000;

const REASONS: Partial<Record<HoldEvent['step'], string>> = {
  revoking: 'Fencing',
  fenced: 'Fenced',
  'fence-failed': 'FenceFailed',
};

/** A node that needs attention. */
interface Case {
  readonly evacuation: Evacuation;
  dueAt: number;
  work?: Promise<void>;
  /** When this controller first saw the taint. */
  taintedAt?: number;
  announced?: boolean;
}

/**
 * Moves volumes off lost nodes, and lets those nodes back in. Every replica runs it, with no election: each step is
 * safe to take twice, and a leader that was lost along with its node would double the time to recover.
 */
export class FailoverController {
  private readonly cases = new Map<string, Case>();
  private readonly lookout: Lookout;

  constructor(
    private readonly tools: Tools,
    private readonly timing: Timing,
  ) {
    this.lookout = new Lookout(tools, timing.graceMs, (node) => {
      const open = this.cases.get(node);
      if (open) open.dueAt = 0;
    });
  }

  /** Resolves once the signal has aborted and the work under way has ended. */
  async run(signal: AbortSignal): Promise<void> {
    const { engine, orchestrator } = this.tools;
    const { comparisonMs } = this.timing;
    const comparison = new Comparison(this.tools, this.lookout.liveness);
    const stopListening = engine.events.on('hold', ({ step, node, handle, message }) => {
      const reason = REASONS[step];
      if (reason) orchestrator.report({ about: { node }, type: 'Warning', reason, message: `${handle}: ${message}` });
    });
    try {
      await this.lookout.watch(signal);
      await Promise.all([
        this.repeat('looking for lost nodes', SURVEY_MS, signal, () => this.survey(signal)),
        comparisonMs > 0 &&
          this.repeat('comparing holds with pods', comparisonMs, signal, () => comparison.run(signal)),
      ]);
    } catch (error) {
      if (!signal.aborted) throw error;
    } finally {
      await Promise.all([...this.cases.values()].flatMap(({ work }) => work ?? []));
      stopListening();
    }
  }

  private async repeat(doing: string, ms: number, signal: AbortSignal, work: () => Promise<void>): Promise<never> {
    for (let failing = false; ;) {
      try {
        await work();
        failing = false;
      } catch (error) {
        signal.throwIfAborted();
        if (!failing) this.tools.engine.log.warn(`Failed at ${doing}, and will go on.`, { error: messageOf(error) });
        failing = true;
      }
      await sleep(ms, signal);
    }
  }

  private async survey(signal: AbortSignal): Promise<void> {
    const suspects = await withTimeout(READ_MS, signal, (limit) => this.lookout.survey(limit));
    for (const [node, { work }] of this.cases) if (!work && !suspects.has(node)) this.cases.delete(node);
    for (const node of suspects) {
      const open = this.cases.get(node) ?? { evacuation: new Evacuation(this.tools, node), dueAt: 0 };
      this.cases.set(node, open);
      if (open.work || open.dueAt > performance.now()) continue;
      open.dueAt = performance.now() + REST_MS;
      // Not awaited, so that a fence that hangs holds up no other node.
      open.work = this.attend(node, open, signal)
        .catch((error: unknown) => {
          open.dueAt = 0;
          if (!signal.aborted)
            this.tools.engine.log.warn('Failover will try again.', { node, error: messageOf(error) });
        })
        .finally(() => (open.work = undefined));
    }
  }

  private async attend(node: string, open: Case, signal: AbortSignal): Promise<void> {
    const { engine, orchestrator } = this.tools;
    const { liveness } = this.lookout;
    const { tenants, pods, state, trouble } = await withTimeout(RECHECK_MS + READ_MS, signal, async (limit) => ({
      tenants: tenantsOf(await engine.holds.list({ node }, { signal: limit }), node),
      pods: await orchestrator.pods(node, limit),
      // Last, so that nothing comes between the state and the first step.
      ...(await this.lookout.confirm(node, limit)),
    }));
    const now = performance.now();
    open.taintedAt = state?.tainted ? (open.taintedAt ?? now) : undefined;
    if (tenants.some((tenant) => tenant.state === 'held')) open.dueAt = Math.min(open.dueAt, now + RECHECK_MS);
    if (!trouble && open.taintedAt === undefined) return;

    const plan = trouble ? planFailover(trouble, tenants, pods) : planRecovery(tenants, pods);
    const hasWork = plan.fence.length + plan.move.length > 0;
    // Only a sign of life from after the taint counts, or one replica could undo what another has just begun.
    const isBack = !trouble && liveness.heardSince(node, open.taintedAt ?? Infinity);
    await withTimeout(ACT_MS, signal, async (limit) => {
      // First, so that no replacement is scheduled there, and so that the next controller knows to finish the job.
      if (trouble && hasWork && state?.tainted === false) await open.evacuation.taint(trouble, limit);
      await open.evacuation.carryOut(plan, trouble, limit);
      if (isBack && !hasWork && tenants.every((tenant) => tenant.state === 'held'))
        await open.evacuation.untaint(limit);
    });
    if (!trouble || !hasWork || open.announced) return;
    open.announced = true;
    engine.events.emit('failover', { node, durationMs: liveness.silenceOf(node, performance.now()) });
  }
}

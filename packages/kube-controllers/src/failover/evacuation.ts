import { messageOf } from '@hawser/sdk';
import type { FailoverContext } from './context.js';
import { fence } from './fence.js';
import type { EventReport } from './orchestrator.js';
import type { KeyedHolder, NodeProblem, Plan } from './plan.js';

/**
 * Executes plans for one node, until it has recovered. It remembers only which Events it has reported. Each step follows
 * from the taint, the ledger and the pods, so any controller can continue where another stopped.
 */
export class Evacuation {
  private readonly reportedPods = new Set<string>();

  constructor(
    private readonly context: FailoverContext,
    private readonly node: string,
  ) {}

  async taint(problem: NodeProblem, signal: AbortSignal): Promise<void> {
    if (!(await this.context.orchestrator.setTaint(this.node, true, signal))) return;
    const message = `Node ${this.node} is ${problem}. It takes no new pods until it has dropped its fenced volumes.`;
    this.report({ about: { node: this.node }, type: 'Warning', reason: 'FailoverStarted', message });
  }

  async untaint(signal: AbortSignal): Promise<void> {
    if (!(await this.context.orchestrator.setTaint(this.node, false, signal))) return;
    const message = `Node ${this.node} is back, has no fenced volume left, and takes pods again.`;
    this.report({ about: { node: this.node }, type: 'Normal', reason: 'NodeRecovered', message });
  }

  /** Each pod waits only for its own fences. Throws the first failure, after every other step has been tried. */
  async execute(plan: Plan, problem: NodeProblem | undefined, signal: AbortSignal): Promise<void> {
    const { orchestrator } = this.context;
    // A fenced mount never works again, and kubelet never mounts again for the same pod. So the pod is marked for deletion
    // before the fence. Then it ends even if the node returns and no controller force-deletes it.
    const moves = plan.move.map((move) => ({
      ...move,
      marked: move.pod.terminating ? Promise.resolve(true) : orchestrator.deletePod(move.pod, 'gracefully', signal),
    }));
    const fences = new Map(
      plan.fence.map(({ holder, reason }) => {
        const marks = moves.filter(({ holders }) => holders.includes(holder)).map(({ marked }) => marked);
        return [holder, Promise.all(marks).then(() => fence(this.context, holder, reason, signal))];
      }),
    );
    const deletions = moves.map(async ({ pod, holders, marked }) => {
      await Promise.all([marked, ...holders.flatMap((holder) => fences.get(holder) ?? [])]);
      if (problem && !(await orchestrator.deletePod(pod, 'at once', signal))) return;
      const message = `Deleted pod ${pod.namespace}/${pod.name}, which can no longer write from node ${this.node}.`;
      this.report({ about: { pod }, type: 'Warning', reason: 'FailedOver', message });
      await this.annotate(holders, message, signal);
    });
    const steps = [...fences.values(), ...deletions, ...plan.leave.map((left) => this.reportSkipped(left, signal))];
    await Promise.allSettled(steps);
    await Promise.all(steps);
  }

  private async reportSkipped({ pod, holders, why }: Plan['leave'][number], signal: AbortSignal): Promise<void> {
    if (this.reportedPods.has(pod.uid)) return;
    this.reportedPods.add(pod.uid);
    const message =
      `Pod ${pod.namespace}/${pod.name} stays on the silent node ${this.node}, because ${why}. If the node is down ` +
      'for sure, give it the taint node.kubernetes.io/out-of-service=nodeshutdown:NoExecute.';
    this.report({ about: { pod }, type: 'Warning', reason: 'FailoverSkipped', message });
    await this.annotate(holders, message, signal);
  }

  /** The history is only for people to read, so a failure to write it does not fail the step. */
  private async annotate(holders: readonly KeyedHolder[], message: string, signal: AbortSignal): Promise<void> {
    const { holds, log } = this.context.engine;
    await Promise.all(holders.map(({ key }) => holds.annotate({ key, message }, { signal }))).catch(
      (error: unknown) => {
        log.warn("A failover step could not be written to a volume's history.", {
          step: message,
          error: messageOf(error),
        });
      },
    );
  }

  private report(event: EventReport): void {
    this.context.engine.log.warn(event.message, { node: this.node, reason: event.reason });
    this.context.orchestrator.report(event);
  }
}

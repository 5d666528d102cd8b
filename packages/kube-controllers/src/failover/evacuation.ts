import { messageOf } from '@hawser/sdk';
import type { Engine } from '@hawser/sdk/engine';
import type { Notice, Orchestrator } from './orchestrator.js';
import type { Plan, Tenant, Trouble } from './plan.js';

/** Long enough for a storage system to elect a new leader. A fence that takes longer is started again. */
const FENCE_MS = 30_000;

/** What the steps of a failover work with. */
export interface Tools {
  readonly engine: Engine;
  readonly orchestrator: Orchestrator;
}

/** Takes a volume from its holder. The engine announces each step, and a failure. */
export async function fence(tools: Tools, tenant: Tenant, reason: string, signal: AbortSignal): Promise<void> {
  const { engine, orchestrator } = tools;
  await engine.holds.revoke({ key: tenant.key, token: tenant.token, reason }, { signal, timeoutMs: FENCE_MS });
  if (engine.abilities.grants) await orchestrator.deleteAttachment(tenant.node, tenant.handle, signal);
}

/**
 * Carries out plans for one node, from when it needs attention until it is well again. It remembers only what it has
 * said: each step follows from the taint, the ledger and the pods, so any controller can go on where another stopped.
 */
export class Evacuation {
  private readonly explained = new Set<string>();

  constructor(
    private readonly tools: Tools,
    private readonly node: string,
  ) {}

  async taint(trouble: Trouble, signal: AbortSignal): Promise<void> {
    if (!(await this.tools.orchestrator.setTaint(this.node, true, signal))) return;
    const message = `Node ${this.node} is ${trouble}. It takes no new pods until it has dropped its fenced volumes.`;
    this.say({ about: { node: this.node }, type: 'Warning', reason: 'FailoverStarted', message });
  }

  async untaint(signal: AbortSignal): Promise<void> {
    if (!(await this.tools.orchestrator.setTaint(this.node, false, signal))) return;
    const message = `Node ${this.node} is back, has no fenced volume left, and takes pods again.`;
    this.say({ about: { node: this.node }, type: 'Normal', reason: 'NodeRecovered', message });
  }

  /** Each pod waits for its own fences alone. Throws the first failure, after all else has been tried. */
  async carryOut(plan: Plan, trouble: Trouble | undefined, signal: AbortSignal): Promise<void> {
    const { orchestrator } = this.tools;
    // A fenced mount never works again, and kubelet never mounts anew for the same pod. So the pod is marked for deletion
    // before the fence, which ends it even if the node returns and no controller takes the last step.
    const moves = plan.move.map((move) => ({
      ...move,
      marked: move.pod.terminating ? Promise.resolve(true) : orchestrator.deletePod(move.pod, 'gracefully', signal),
    }));
    const fences = new Map(
      plan.fence.map(({ tenant, reason }) => {
        const marks = moves.filter(({ tenants }) => tenants.includes(tenant)).map(({ marked }) => marked);
        return [tenant, Promise.all(marks).then(() => fence(this.tools, tenant, reason, signal))];
      }),
    );
    const deletions = moves.map(async ({ pod, tenants, marked }) => {
      await Promise.all([marked, ...tenants.flatMap((tenant) => fences.get(tenant) ?? [])]);
      if (trouble && !(await orchestrator.deletePod(pod, 'at once', signal))) return;
      const message = `Deleted pod ${pod.namespace}/${pod.name}, which can no longer write from node ${this.node}.`;
      this.say({ about: { pod }, type: 'Warning', reason: 'FailedOver', message });
      await this.annotate(tenants, message, signal);
    });
    const steps = [...fences.values(), ...deletions, ...plan.leave.map((left) => this.explain(left, signal))];
    await Promise.allSettled(steps);
    await Promise.all(steps);
  }

  private async explain({ pod, tenants, why }: Plan['leave'][number], signal: AbortSignal): Promise<void> {
    if (this.explained.has(pod.uid)) return;
    this.explained.add(pod.uid);
    const message =
      `Pod ${pod.namespace}/${pod.name} stays on the silent node ${this.node}, because ${why}. If the node is down ` +
      'for sure, give it the taint node.kubernetes.io/out-of-service=nodeshutdown:NoExecute.';
    this.say({ about: { pod }, type: 'Warning', reason: 'FailoverSkipped', message });
    await this.annotate(tenants, message, signal);
  }

  /** The history is for people, so a failure to write it fails no step. */
  private async annotate(tenants: readonly Tenant[], message: string, signal: AbortSignal): Promise<void> {
    const { holds, log } = this.tools.engine;
    await Promise.all(tenants.map(({ key }) => holds.annotate({ key, message }, { signal }))).catch(
      (error: unknown) => {
        log.warn("A step is missing from a volume's history.", { step: message, error: messageOf(error) });
      },
    );
  }

  private say(notice: Notice): void {
    this.tools.engine.log.warn(notice.message, { node: this.node, reason: notice.reason });
    this.tools.orchestrator.report(notice);
  }
}

import type { Hold, Holder } from '@hawser/sdk/engine';
import type { FailoverContext } from './context.js';
import { type HeartbeatSource, Liveness } from './liveness.js';
import type { NodeState } from './orchestrator.js';
import { type NodeProblem, podUidsOf } from './plan.js';
import { ProbeScheduler } from './probe-scheduler.js';

/** What is kept of each holder in the cluster. */
export interface HolderSummary extends Pick<Holder, 'node' | 'handle' | 'state' | 'token'> {
  readonly podUids: readonly string[];
}

/** Watches nodes, their heartbeats and their holds. The watches only find suspects: `confirm` decides from fresh reads. */
export class NodeMonitor {
  readonly liveness: Liveness;
  private readonly probes: ProbeScheduler | undefined;
  private readonly nodes = new Map<string, NodeState>();
  private readonly holders = new Map<string, readonly HolderSummary[]>();
  /** Nodes whose deletion was seen. A holder that never had a Node may be a machine outside Kubernetes on the same store. */
  private readonly deleted = new Set<string>();

  constructor(
    private readonly context: FailoverContext,
    graceMs: number,
    private readonly onChange: (node: string) => void,
    onUnreached: (node: string) => void,
  ) {
    this.liveness = new Liveness(graceMs);
    this.probes = context.prober && new ProbeScheduler(context.prober, this.liveness, onUnreached);
  }

  /** Resolves once the initial state is loaded, and watches until the signal aborts. */
  async watch(signal: AbortSignal): Promise<void> {
    const { engine, orchestrator } = this.context;
    const { probes } = this;
    signal.addEventListener('abort', () => probes?.stop(), { once: true });
    await Promise.all([
      probes && engine.nodes.watch((node, info) => probes.onAgent(node, info?.probe), signal),
      orchestrator.watchNodes((node, state) => this.onNode(node, state), signal),
    ]);
    await Promise.all([
      orchestrator.watchLeases((node, revision) => this.onHeartbeat(node, 'kubelet', revision), signal),
      engine.nodes.watchHeartbeats((node, heartbeat) => this.onHeartbeat(node, 'agent', heartbeat), signal),
      engine.holds.watch((key, hold) => this.onHold(key, hold), signal),
    ]);
  }

  /** Returns the nodes that need attention. It first makes a read, because a quiet watch may be a dead connection. */
  async findSuspects(signal: AbortSignal): Promise<Set<string>> {
    const { engine } = this.context;
    const { liveness, nodes } = this;
    await engine.nodes.heartbeat(engine.machine.node, signal).catch((error: unknown) => {
      liveness.readFailed();
      throw error;
    });
    const now = performance.now();
    const flagged = new Map([...nodes].map(([node, state]) => [node, state.tainted || state.outOfService]));
    liveness.tick(flagged, now);

    const suspects = new Set([...nodes.keys()].filter((node) => flagged.get(node) || liveness.isLost(node, now)));
    for (const holders of this.holders.values()) {
      for (const { node, state } of holders) if (!nodes.has(node) && state !== 'fenced') suspects.add(node);
    }
    return suspects;
  }

  /** As the watch last reported them. */
  allHolders(): HolderSummary[] {
    return [...this.holders.values()].flat();
  }

  /** Reads the Node and both of its heartbeats again, and says what is wrong with it, if anything. */
  async confirm(node: string, signal: AbortSignal): Promise<{ state?: NodeState; problem?: NodeProblem }> {
    const { engine, orchestrator } = this.context;
    const [state, lease, heartbeat] = await Promise.all([
      orchestrator.node(node, signal),
      orchestrator.lease(node, signal),
      engine.nodes.heartbeat(node, signal),
    ]);
    this.onHeartbeat(node, 'kubelet', lease);
    this.onHeartbeat(node, 'agent', heartbeat);
    if (state?.outOfService) return { state, problem: 'out of service' };
    const isLost = this.liveness.isLost(node, performance.now());
    if (!state && (isLost || this.deleted.has(node))) return { problem: 'deleted' };
    return { state, problem: isLost ? 'silent' : undefined };
  }

  private onHeartbeat(node: string, source: HeartbeatSource, revision: string | undefined): void {
    const heartbeat = this.liveness.observe(node, source, revision, performance.now());
    if (heartbeat && revision !== undefined) this.probes?.onHeartbeat(node, source);
    if (heartbeat === 'renewed') this.onChange(node);
  }

  private onNode(node: string, state: NodeState | undefined): void {
    this.liveness.setGivenUp(node, state?.unreachable ?? false);
    this.probes?.onNode(node, state);
    if (state) {
      this.nodes.set(node, state);
      this.deleted.delete(node);
    } else {
      this.nodes.delete(node);
      // An autoscaler deletes nodes all day, and only those with holds need to be remembered.
      if (this.allHolders().some((holder) => holder.node === node)) this.deleted.add(node);
      else this.liveness.forget(node);
    }
    this.onChange(node);
  }

  private onHold(key: string, hold: Hold | undefined): void {
    const before = this.holders.get(key) ?? [];
    const after = hold?.holders.filter(({ mode }) => mode !== 'Delete').map(summaryOf) ?? [];
    if (after.length > 0) this.holders.set(key, after);
    else this.holders.delete(key);
    for (const { node } of [...before, ...after]) this.onChange(node);

    // A node lifts its own fence, but has no right to write Events, so that is reported here.
    for (const { node, handle, state, token } of before) {
      if (state === 'held' || after.some((holder) => holder.token === token)) continue;
      const message = `Node ${node} has detached volume ${handle}, and its fence is lifted.`;
      this.context.orchestrator.report({ about: { node }, type: 'Normal', reason: 'Unfenced', message });
    }
  }
}

function summaryOf(holder: Holder): HolderSummary {
  const { node, handle, state, token } = holder;
  return { node, handle, state, token, podUids: podUidsOf(holder) };
}

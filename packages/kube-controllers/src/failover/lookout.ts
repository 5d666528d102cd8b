import type { Hold, Holder } from '@hawser/sdk/engine';
import type { Tools } from './evacuation.js';
import { Liveness, type Voice } from './liveness.js';
import type { NodeState } from './orchestrator.js';
import type { Trouble } from './plan.js';

/** Follows nodes, their signs of life and their holds. What it has watched says where to look; `confirm` decides. */
export class Lookout {
  readonly liveness: Liveness;
  private readonly nodes = new Map<string, NodeState>();
  private readonly holders = new Map<string, readonly Holder[]>();
  /** Nodes that were seen to go. One that never had a Node may be a machine outside Kubernetes that shares the store. */
  private readonly deleted = new Set<string>();

  constructor(
    private readonly tools: Tools,
    graceMs: number,
    private readonly onNews: (node: string) => void,
  ) {
    this.liveness = new Liveness(graceMs);
  }

  /** Resolves once all that there is has been seen, and goes on until the signal aborts. */
  async watch(signal: AbortSignal): Promise<void> {
    const { engine, orchestrator } = this.tools;
    await Promise.all([
      orchestrator.watchNodes((node, state) => this.seeNode(node, state), signal),
      orchestrator.watchLeases((node, revision) => this.hear(node, 'kubelet', revision), signal),
      engine.store.watch({ collection: 'heartbeats' }, (node, it) => this.hear(node, 'agent', it?.revision), signal),
      engine.holds.watch((key, hold) => this.seeHold(key, hold), signal),
    ]);
  }

  /** Proves that the API server answers, which a quiet watch does not, and returns the nodes that need attention. */
  async survey(signal: AbortSignal): Promise<Set<string>> {
    const { store, machine } = this.tools.engine;
    const { liveness, nodes } = this;
    await store.get('heartbeats', machine.node, signal).catch((error: unknown) => {
      liveness.blinded();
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

  /** Reads the Node and both of its signs of life afresh, and says what is wrong with it, if anything. */
  async confirm(node: string, signal: AbortSignal): Promise<{ state?: NodeState; trouble?: Trouble }> {
    const { engine, orchestrator } = this.tools;
    const [state, lease, heartbeat] = await Promise.all([
      orchestrator.node(node, signal),
      orchestrator.lease(node, signal),
      engine.store.get('heartbeats', node, signal),
    ]);
    this.hear(node, 'kubelet', lease);
    this.hear(node, 'agent', heartbeat?.revision);
    if (state?.outOfService) return { state, trouble: 'out of service' };
    const isLost = this.liveness.isLost(node, performance.now());
    if (!state && (isLost || this.deleted.has(node))) return { trouble: 'deleted' };
    return { state, trouble: isLost ? 'silent' : undefined };
  }

  private hear(node: string, voice: Voice, revision: string | undefined): void {
    if (this.liveness.observe(node, voice, revision, performance.now())) this.onNews(node);
  }

  private seeNode(node: string, state: NodeState | undefined): void {
    if (state) {
      this.nodes.set(node, state);
      this.deleted.delete(node);
    } else {
      this.nodes.delete(node);
      // An autoscaler deletes nodes all day, and only those with holds need to be remembered.
      if ([...this.holders.values()].flat().some((holder) => holder.node === node)) this.deleted.add(node);
      else this.liveness.forget(node);
    }
    this.onNews(node);
  }

  private seeHold(key: string, hold: Hold | undefined): void {
    const before = this.holders.get(key) ?? [];
    const after = hold?.holders.filter(({ mode }) => mode !== 'Delete') ?? [];
    if (after.length > 0) this.holders.set(key, after);
    else this.holders.delete(key);
    for (const { node } of [...before, ...after]) this.onNews(node);

    // The node does this by itself, and has no right to write Events.
    for (const { node, handle, state, token } of before) {
      if (state === 'held' || after.some((holder) => holder.token === token)) continue;
      const message = `Node ${node} has detached volume ${handle}, and its fence is lifted.`;
      this.tools.orchestrator.report({ about: { node }, type: 'Normal', reason: 'Unfenced', message });
    }
  }
}

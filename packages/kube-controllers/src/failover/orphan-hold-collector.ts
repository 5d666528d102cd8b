import { messageOf } from '@hawser/sdk';
import type { Hold } from '@hawser/sdk/engine';
import { withTimeout } from '@hawser/sdk/util';
import type { FailoverContext } from './context.js';
import { fence } from './fence.js';
import type { HolderSummary, NodeMonitor } from './node-monitor.js';
import { type KeyedHolder, holdersOn, isOrphan } from './plan.js';

/** A healthy node may still be flushing a volume that its last pod has left. Kubernetes waits as long for an unmount. */
const UNMOUNT_GRACE_MS = 6 * 60_000;

const TIMEOUT_MS = 60_000;

/** The store searches the whole ledger for one node's holds, so from this many nodes on it is read once. */
const MANY_NODES = 10;

/**
 * Compares the ledger with the pods, and fences each hold that no pod has used in two comparisons in a row. The watches
 * only say which nodes to look at: it decides from fresh reads.
 */
export class OrphanHoldCollector {
  /** When each orphan was first found, by token. */
  private orphans = new Map<string, number>();

  constructor(
    private readonly context: FailoverContext,
    private readonly monitor: Pick<NodeMonitor, 'allHolders' | 'liveness'>,
    private readonly podExists: (uid: string) => boolean,
  ) {}

  async run(signal: AbortSignal): Promise<void> {
    const { holds, log } = this.context.engine;
    const earlier = this.orphans;
    this.orphans = new Map();
    if (!this.monitor.liveness.isClusterStable(performance.now())) return;
    const doubtful = this.monitor.allHolders().filter((holder) => this.isDoubtful(holder));
    const nodes = new Set(doubtful.map((holder) => holder.node));
    const all = nodes.size < MANY_NODES ? undefined : await holds.list(undefined, { signal, timeoutMs: TIMEOUT_MS });
    for (const node of nodes) {
      await withTimeout(TIMEOUT_MS, signal, async (limit) =>
        this.compare(node, all ?? (await holds.list({ node }, { signal: limit })), earlier, limit),
      ).catch((error: unknown) => {
        signal.throwIfAborted();
        log.warn("A node's holds could not be checked or released. The next comparison will try again.", {
          node,
          error: messageOf(error),
        });
      });
    }
  }

  /** A mount that was made outside Kubernetes has a path as its UID. */
  private isDoubtful({ state, podUids }: HolderSummary): boolean {
    if (state !== 'held') return state === 'revoking';
    return !podUids.some((uid) => uid.startsWith('/') || this.podExists(uid));
  }

  private async compare(
    node: string,
    holds: readonly Hold[],
    earlier: ReadonlyMap<string, number>,
    signal: AbortSignal,
  ): Promise<void> {
    const { orchestrator } = this.context;
    const { liveness } = this.monitor;
    const holders = holdersOn(holds, node).filter(({ state }) => state !== 'fenced');
    if (holders.length === 0) return;
    const pods = await orchestrator.pods(node, signal);
    const now = performance.now();
    const graceMs = liveness.isHealthy(node, now) ? UNMOUNT_GRACE_MS : 0;
    // A transfer has no pods, needs no kubelet, and may take days.
    const isUnused = (holder: KeyedHolder): boolean =>
      holder.transfer ? liveness.isLost(node, now) : isOrphan(holder, pods);
    const suspects = holders.filter((holder) => holder.state === 'revoking' || isUnused(holder));
    for (const { token } of suspects) this.orphans.set(token, earlier.get(token) ?? now);

    const stale = suspects.filter(({ token, state }) => {
      const since = earlier.get(token);
      return since !== undefined && (state === 'revoking' || now - since >= graceMs);
    });
    const reason = `no pod on node ${node} uses the volume any more.`;
    await Promise.all(stale.map((holder) => fence(this.context, holder, reason, signal)));
  }
}

import { messageOf } from '@hawser/sdk';
import { withTimeout } from '@hawser/sdk/util';
import type { FailoverContext } from './context.js';
import { fence } from './fence.js';
import type { Liveness } from './liveness.js';
import { type KeyedHolder, holdersOn, isOrphan } from './plan.js';

/** A healthy node may still be flushing a volume that its last pod has left. Kubernetes waits as long for an unmount. */
const UNMOUNT_GRACE_MS = 6 * 60_000;

const TIMEOUT_MS = 60_000;

/** Compares the ledger with the pods, and fences each hold that no pod has used in two comparisons in a row. */
export class OrphanHoldCollector {
  /** When each orphan was first found, by token. */
  private orphans = new Map<string, number>();

  constructor(
    private readonly context: FailoverContext,
    private readonly liveness: Liveness,
  ) {}

  async run(signal: AbortSignal): Promise<void> {
    const { holds, log } = this.context.engine;
    const earlier = this.orphans;
    this.orphans = new Map();
    if (!this.liveness.isClusterStable(performance.now())) return;
    const all = await holds.list(undefined, { signal, timeoutMs: TIMEOUT_MS });
    for (const node of new Set(all.flatMap(({ holders }) => holders.map((holder) => holder.node)))) {
      const unfenced = holdersOn(all, node).filter(({ state }) => state !== 'fenced');
      if (unfenced.length === 0) continue;
      await withTimeout(TIMEOUT_MS, signal, (limit) => this.compare(node, unfenced, earlier, limit)).catch(
        (error: unknown) => {
          signal.throwIfAborted();
          log.warn("A node's holds could not be checked or released. The next comparison will try again.", {
            node,
            error: messageOf(error),
          });
        },
      );
    }
  }

  private async compare(
    node: string,
    holders: readonly KeyedHolder[],
    earlier: ReadonlyMap<string, number>,
    signal: AbortSignal,
  ): Promise<void> {
    const pods = await this.context.orchestrator.pods(node, signal);
    const now = performance.now();
    const graceMs = this.liveness.isHealthy(node, now) ? UNMOUNT_GRACE_MS : 0;
    // A transfer has no pods, needs no kubelet, and may take days.
    const isUnused = (holder: KeyedHolder): boolean =>
      holder.transfer ? this.liveness.isLost(node, now) : isOrphan(holder, pods);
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

import { messageOf } from '@hawser/sdk';
import { withTimeout } from '@hawser/sdk/util';
import { type Tools, fence } from './evacuation.js';
import type { Liveness } from './liveness.js';
import { type Tenant, isOrphan, tenantsOf } from './plan.js';

/** A healthy node may still be flushing a volume that its last pod has left. Kubernetes allows an unmount as long. */
const UNMOUNT_PATIENCE_MS = 6 * 60_000;

const NODE_MS = 60_000;

/** Compares the ledger with the pods, and takes back, by fencing, the holds that no pod has accounted for twice running. */
export class Comparison {
  /** When each orphan was first found, by token. */
  private orphans = new Map<string, number>();

  constructor(
    private readonly tools: Tools,
    private readonly liveness: Liveness,
  ) {}

  async run(signal: AbortSignal): Promise<void> {
    const { holds, log } = this.tools.engine;
    const earlier = this.orphans;
    this.orphans = new Map();
    if (!this.liveness.isSteady(performance.now())) return;
    const all = await holds.list(undefined, { signal, timeoutMs: NODE_MS });
    for (const node of new Set(all.flatMap(({ holders }) => holders.map((holder) => holder.node)))) {
      const standing = tenantsOf(all, node).filter(({ state }) => state !== 'fenced');
      if (standing.length === 0) continue;
      await withTimeout(NODE_MS, signal, (limit) => this.compare(node, standing, earlier, limit)).catch(
        (error: unknown) => {
          signal.throwIfAborted();
          log.warn("A node's stale holds are left for the next comparison.", { node, error: messageOf(error) });
        },
      );
    }
  }

  private async compare(
    node: string,
    tenants: readonly Tenant[],
    earlier: ReadonlyMap<string, number>,
    signal: AbortSignal,
  ): Promise<void> {
    const pods = await this.tools.orchestrator.pods(node, signal);
    const now = performance.now();
    const patienceMs = this.liveness.isWell(node, now) ? UNMOUNT_PATIENCE_MS : 0;
    const suspects = tenants.filter((tenant) => tenant.state === 'revoking' || isOrphan(tenant, pods));
    for (const { token } of suspects) this.orphans.set(token, earlier.get(token) ?? now);

    const stale = suspects.filter(({ token, state }) => {
      const since = earlier.get(token);
      return since !== undefined && (state === 'revoking' || now - since >= patienceMs);
    });
    const reason = `no pod on node ${node} uses the volume any more.`;
    await Promise.all(stale.map((tenant) => fence(this.tools, tenant, reason, signal)));
  }
}

import { type Call, backgroundCall, withSignal } from '../../contracts/call.js';
import { messageOf } from '../../errors.js';
import type { Holder } from '../../ledger/hold.js';
import { Loop } from '../../util/loop.js';
import { withTimeout } from '../../util/time.js';
import type { Health } from '../api.js';
import type { NodeWithHealth } from './health.js';
import type { Janitor } from './janitor.js';
import { refreshLimits } from './limiting.js';
import { STORE_WAIT_MS } from './node-core.js';
import type { AttachmentRecord } from './record.js';

const ROUND_MS = 5000;

/** Describing the pools may run a program, so it is done less often than the rest. */
const POOL_AGE_MS = 12_000;

export const FENCED = 'This node was fenced off from the volume. Stop its pods.';

/** Examines this node's volumes every few seconds, and puts what is wrong on their holds, where a controller sees it. It also keeps their I/O limits in place. */
export class Monitor {
  private readonly busy = new Set<string>();

  constructor(
    private readonly node: NodeWithHealth,
    private readonly janitor: Janitor,
  ) {}

  /** Works until the signal aborts. */
  run(signal: AbortSignal): Promise<void> {
    const { log } = this.node;
    const round = (): Promise<void> => this.round(backgroundCall(log, signal));
    return new Loop({ name: 'examining the volumes', log, intervalMs: ROUND_MS }, round).run(signal);
  }

  volumes(): Health['volumes'] {
    return this.attached().map((record) => ({ handle: record.holder.handle, problem: this.problemOf(record) }));
  }

  /** Records what was last found, if that has changed. */
  async report(record: AttachmentRecord, call: Call): Promise<void> {
    const { ledger, journal } = this.node;
    const holder = this.janitor.lastSeen(record);
    // An examination that overlapped the detach saw only that the volume was going.
    const now = journal.get(record.key);
    if (holder?.state !== 'held' || now?.phase !== 'ready') return;
    const { condition, dead } = this.findingOf(record);
    const isKnown = (one: Holder): boolean => one.condition === condition && one.dead === dead;
    if (isKnown(holder)) return;
    await withTimeout(STORE_WAIT_MS, call.signal, (signal) =>
      ledger.changeHolder(record.key, holder.token, withSignal(call, signal), (own) =>
        isKnown(own) ? own : { ...own, condition, dead },
      ),
    );
    call.log[condition ? 'warn' : 'info'](condition ?? 'The volume works again.', { handle: holder.handle });
  }

  private findingOf(record: AttachmentRecord): Pick<Holder, 'condition' | 'dead'> {
    const { health, limiter } = this.node;
    const fault = health.faultOf(record);
    if (fault?.state !== 'dead') return { condition: fault?.problem ?? limiter.problemOf(record) };
    if (record.holder.failover !== 'auto') return { condition: fault.problem, dead: true };
    const remount = health.remountOf(record);
    if (remount?.obstacle === undefined) return { condition: fault.problem, dead: remount && true };
    return { condition: `${fault.problem} It cannot be mounted anew yet: ${remount.obstacle}` };
  }

  private attached(): AttachmentRecord[] {
    return this.node.journal.all().filter(({ phase }) => phase === 'ready');
  }

  private problemOf(record: AttachmentRecord): string | undefined {
    const { health, inventory } = this.node;
    if (this.janitor.isRevoked(record)) return FENCED;
    return health.faultOf(record)?.problem ?? inventory.lastProblem(record.pool);
  }

  private async round(call: Call): Promise<void> {
    const { backend, health, inventory } = this.node;
    const records = this.attached();
    health.keepOnly(records);
    for (const record of records.filter(({ key }) => !this.busy.has(key))) {
      this.busy.add(record.key);
      // Not awaited, so that one stuck volume holds up no other.
      void this.examine(record, call).finally(() => this.busy.delete(record.key));
    }
    // A cluster's pools are the same for all nodes, so each node reads them less often.
    if (records.length > 0) await inventory.problems(call, backend.scope === 'node' ? POOL_AGE_MS : 5 * POOL_AGE_MS);
  }

  private async examine(record: AttachmentRecord, call: Call): Promise<void> {
    try {
      // A fenced filesystem is left alone.
      if (this.janitor.isRevoked(record)) return;
      const { fault } = await this.node.health.examine(record, call, true);
      if (fault?.state === 'dead' && record.holder.failover === 'auto')
        await this.node.health.checkRemount(record, call);
      if (!fault && (await this.node.limiter.isDue(record, this.janitor.lastSeen(record))))
        await refreshLimits(
          this.node,
          { key: record.key, token: record.holder.token },
          { signal: call.signal, timeoutMs: STORE_WAIT_MS },
        );
      await this.report(record, call);
    } catch (error) {
      call.log.debug("A volume's condition was not recorded.", { key: record.key, error: messageOf(error) });
    }
  }
}

import { type Call, withSignal } from '../contracts/call.js';
import type { LeaderHalf } from '../contracts/service.js';
import { messageOf } from '../errors.js';
import { DETACHED_TAG } from '../ledger/hold.js';
import { Records } from '../store/records.js';
import { withTimeout } from '../util/time.js';
import type { Core } from '../engine/core.js';
import { ROUND_MS } from '../store/records.js';
import { NODE_FORMAT, type NodeRecord, TASK_FORMAT, WORK_TAG } from './formats.js';
import type { Membership } from './membership.js';

const SILENT = 'Its agent has gone silent, so these are its last figures.';

const SWEEP_MS = 30_000;

/** How long work is kept once nobody touches it: an outcome that nobody collected, and work that no agent took. */
const KEEP_MS = { ended: 60_000, pending: 24 * 3600_000 };

/** The engine's own leader half. It does what an agent or a task client could not, because it is gone or lacks the right. */
export class Housekeeping implements LeaderHalf {
  readonly watches = [{ collection: 'holds', tag: DETACHED_TAG }] as const;
  readonly intervalMs = SWEEP_MS;
  private seen = new Map<string, number>();
  private sweepDue = 0;
  private liftDue = 0;
  private holdChanges = 0;

  constructor(
    private readonly core: Core,
    private readonly membership: Membership,
  ) {}

  async refresh(_cluster: unknown, call: Call): Promise<void> {
    await withTimeout(ROUND_MS, call.signal, (signal) =>
      Promise.all([
        this.markSilentNodes(signal),
        this.removeForgottenWork(signal),
        this.liftFences(withSignal(call, signal)),
      ]),
    );
  }

  onWatched(): void {
    this.liftDue = 0;
    this.holdChanges++;
  }

  private async markSilentNodes(signal: AbortSignal): Promise<void> {
    const { membership } = this;
    const mark = (record: NodeRecord | undefined): NodeRecord | undefined =>
      record && record.stale !== SILENT ? { ...record, stale: SILENT } : record;
    for (const { node, silent } of membership.members()) {
      if (!silent || membership.record(node)?.stale === SILENT || !(await membership.confirmSilent(node, signal)))
        continue;
      await Records.in(this.core.store, NODE_FORMAT).update(node, mark, signal);
    }
  }

  private async removeForgottenWork(signal: AbortSignal): Promise<void> {
    const { store } = this.core;
    const now = performance.now();
    if (now < this.sweepDue) return;
    this.sweepDue = now + SWEEP_MS;
    const entries = await store.list({ collection: 'tasks', tag: WORK_TAG }, signal);
    this.seen = new Map(entries.map(({ revision }) => [revision, this.seen.get(revision) ?? now]));
    for (const { key, value, revision } of entries) {
      const task = TASK_FORMAT.schema.safeParse(value).data;
      if (task?.kind !== 'work') continue;
      const age = now - (this.seen.get(revision) ?? now);
      if (age >= KEEP_MS[task.state === 'pending' ? 'pending' : 'ended'])
        await store.delete('tasks', key, revision, signal);
    }
  }

  private async liftFences(call: Call): Promise<void> {
    const { fencing, ledger } = this.core;
    // Each change of any node's record is a refresh too, and a large cluster has many of those a second.
    const [now, changes] = [performance.now(), this.holdChanges];
    if (now < this.liftDue) return;
    const holds = await ledger.awaitingLift(call);
    if (holds.length === 0 && changes === this.holdChanges) this.liftDue = now + SWEEP_MS;
    for (const { key, holders } of holds) {
      for (const { token, node } of holders.filter(({ detached }) => detached)) {
        await fencing.lift(key, token, call).catch((error: unknown) => {
          call.log.warn(`The fence of node ${node} could not be lifted yet.`, { key, error: messageOf(error) });
        });
      }
    }
  }
}

import { type Call, backgroundCall, withSignal } from '../../contracts/call.js';
import { Loop } from '../../util/loop.js';
import type { MountTable } from '../../host/mount-table.js';
import type { Holder } from '../../ledger/hold.js';
import { samePods } from '../../ledger/ledger.js';
import { withTimeout } from '../../util/time.js';
import type { Operation } from '../operations/operation.js';
import { detach, dropStage, release, releaseLimitMs } from './detaching.js';
import { isFromEarlierBoot } from './holding.js';
import { type NodeCore, STORE_WAIT_MS, volumeLock } from './node-core.js';
import { type AttachmentRecord, idleStage, podsOf } from './record.js';
import { recoverAll } from './recovery.js';
import { KernelView } from './kernel-view.js';

const SWEEP_MS = 5000;
const TIDY_MS = 60_000;

/**
 * Finishes what this node left undone: clean-ups that failed, holds that outlived a reboot or an outage of the store,
 * and attachments whose hold was revoked. It never takes a mount from a pod.
 */
export class Janitor {
  /** This node's holders as last seen, by volume. They only say where to look: each decision reads the ledger anew. */
  private readonly seen = new Map<string, Holder[]>();
  private readonly busy = new Set<string>();
  private readonly loop: Loop;

  constructor(private readonly node: NodeCore) {
    this.loop = new Loop({ name: 'tidying this node', log: node.log, intervalMs: SWEEP_MS }, () => this.sweep());
  }

  /** Works until the signal aborts. */
  async run(signal: AbortSignal): Promise<void> {
    const { ledger, log, machine } = this.node;
    const watching = ledger.watch(
      { node: machine.node },
      (key, hold) => {
        const own = hold?.holders.filter(({ node, mode }) => node === machine.node && mode !== 'Delete') ?? [];
        if (own.length > 0) this.seen.set(key, own);
        else this.seen.delete(key);
        if (own.some((holder) => holder.state !== 'held' || isFromEarlierBoot(holder, machine))) this.loop.trigger();
      },
      backgroundCall(log, signal),
    );
    await Promise.all([watching, this.loop.run(signal), recoverAll(this.node, signal)]);
  }

  lastSeen({ key, holder }: AttachmentRecord): Holder | undefined {
    return this.seen.get(key)?.find(({ token }) => token === holder.token);
  }

  /** Whether this node's hold was being revoked, or fenced, when it was last seen. */
  isRevoked(record: AttachmentRecord): boolean {
    return (this.lastSeen(record)?.state ?? 'held') !== 'held';
  }

  /** Something has changed that may let a clean-up go ahead. */
  wake(record: AttachmentRecord): void {
    if (this.lastSeen(record)?.state !== 'held') this.loop.trigger();
  }

  private async sweep(): Promise<void> {
    const { journal, mounter, operations } = this.node;
    const keys = new Set([...journal.all().map(({ key }) => key), ...this.seen.keys()]);
    if (keys.size === 0) return;
    const table = mounter.table();
    for (const key of keys) {
      // A transfer has its volume's lock for hours, and cleans up after itself.
      if (journal.get(key)?.holder.transfer && operations.isLocked(volumeLock(key))) continue;
      if (this.busy.has(key) || !(await this.needsTidying(key, table))) continue;
      this.busy.add(key);
      // Not awaited, so that one stuck volume holds up no other. A failure is logged, and the next sweep retries.
      void operations
        .run({ name: 'tidy', subject: key, locks: volumeLock(key) }, { timeoutMs: TIDY_MS }, (op) => this.tidy(key, op))
        .catch(() => undefined)
        .finally(() => this.busy.delete(key));
    }
  }

  private async needsTidying(key: string, table: MountTable): Promise<boolean> {
    const record = this.node.journal.get(key);
    if (this.seen.get(key)?.some((holder) => this.isAbandoned(holder, record))) return true;
    if (!record) return false;
    const kernel = new KernelView(this.node, record, table);
    const live = kernel.liveTargets();
    const holder = this.lastSeen(record);
    if (!holder || !samePods(holder.pods, podsOf(live))) return true;
    const idle = idleStage(record, live) !== undefined;
    if (live.length > 0) return idle;
    return (
      (idle || holder.state !== 'held' || !(await kernel.isIntact())) && (await kernel.unknownMounts()).length === 0
    );
  }

  private async tidy(key: string, operation: Operation): Promise<void> {
    const { fencing, ledger, journal } = this.node;
    const recorded = journal.get(key);
    if (recorded) await this.tidyRecord(recorded, operation);
    for (const holder of (await withStoreTimeout(operation, (call) => ledger.get(key, call)))?.holders ?? []) {
      if (this.isAbandoned(holder, journal.get(key))) await fencing.release(key, holder, operation);
    }
  }

  private async tidyRecord(record: AttachmentRecord, operation: Operation): Promise<void> {
    const { node } = this;
    const kernel = new KernelView(node, record);
    const live = kernel.liveTargets();
    const detachAndRelease = async (): Promise<void> => {
      const detached = await detach(node, record, operation);
      await withStoreTimeout(operation, (call) => release(node, detached, call), releaseLimitMs(record));
    };
    // A mount that was moved or copied keeps the volume, and its hold.
    const hasUnknownMounts = (await kernel.unknownMounts()).length > 0;
    const unused = live.length === 0 && !hasUnknownMounts;
    if (unused && !(await kernel.isIntact())) return detachAndRelease();
    const idle = idleStage(record, live);
    if (idle && (unused || record.stages.length > 1)) return dropStage(node, record, idle, operation);

    const holder = await withStoreTimeout(operation, (call) =>
      node.ledger.holder(record.key, record.holder.token, call),
    );
    if (unused && holder?.state !== 'held') return detachAndRelease();
    // A target whose folder was renamed may get its name back.
    if (live.length < record.targets.length && !hasUnknownMounts)
      await node.journal.saveBestEffort({ ...record, targets: live });
    // Somebody removed the record from under running pods. Putting it back keeps a second writer out.
    if (!holder) await node.ledger.take(record.key, { ...record.holder, pods: podsOf(live) }, operation);
    else await node.ledger.recordPods(record.key, holder.token, podsOf(live), operation);
  }

  /** Whether a holder is this node's, and provably has no attachment. */
  private isAbandoned(holder: Holder, record: AttachmentRecord | undefined): boolean {
    const { machine, journal } = this.node;
    if (holder.node !== machine.node || holder.token === record?.holder.token) return false;
    return isFromEarlierBoot(holder, machine) || journal.issued(holder.token);
  }
}

/** The janitor has the volume's lock, so a store that hangs would block an unmount. */
function withStoreTimeout<T>(call: Call, work: (call: Call) => Promise<T>, limitMs = STORE_WAIT_MS): Promise<T> {
  return withTimeout(limitMs, call.signal, (signal) => work(withSignal(call, signal)));
}

import { type Call, backgroundCall } from '../../contracts/call.js';
import { Loop } from '../../util/loop.js';
import type { MountTable } from '../../host/mount-table.js';
import type { Holder } from '../../ledger/hold.js';
import { samePods } from '../../ledger/ledger.js';
import { withTimeout } from '../../util/time.js';
import type { Operation } from '../operations/operation.js';
import { detach, dropStage, release } from './detaching.js';
import { isFromEarlierBoot } from './holding.js';
import { type NodeCore, STORE_PATIENCE_MS, volumeLock } from './node-core.js';
import { type Note, idleStage, podsOf } from './record.js';
import { recoverAll } from './recovery.js';
import { KernelView } from './kernel-view.js';

const SWEEP_MS = 5000;
const TIDY_MS = 60_000;

/**
 * Finishes what this node left undone: clean-ups that failed, holds that outlived a reboot or an outage of the store,
 * and attachments whose hold was revoked. It never takes a mount from a pod.
 */
export class Janitor {
  /** This node's holders as last heard, by volume. They only say where to look: each decision reads the ledger anew. */
  private readonly heard = new Map<string, Holder[]>();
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
        if (own.length > 0) this.heard.set(key, own);
        else this.heard.delete(key);
        if (own.some((holder) => holder.state !== 'held' || isFromEarlierBoot(holder, machine))) this.loop.trigger();
      },
      backgroundCall(log, signal),
    );
    await Promise.all([watching, this.loop.run(signal), recoverAll(this.node, signal)]);
  }

  lastHeard({ key, holder }: Note): Holder | undefined {
    return this.heard.get(key)?.find(({ token }) => token === holder.token);
  }

  /** Whether the ledger was last heard to be taking the volume from this node, or to have taken it. */
  isRevoked(note: Note): boolean {
    return (this.lastHeard(note)?.state ?? 'held') !== 'held';
  }

  /** Something has changed that may let a clean-up go ahead. */
  nudge(note: Note): void {
    if (this.lastHeard(note)?.state !== 'held') this.loop.trigger();
  }

  private async sweep(): Promise<void> {
    const { journal, mounter, operations } = this.node;
    const keys = new Set([...journal.all().map(({ key }) => key), ...this.heard.keys()]);
    if (keys.size === 0) return;
    const table = mounter.table();
    for (const key of keys) {
      if (this.busy.has(key) || !(await this.looksUntidy(key, table))) continue;
      this.busy.add(key);
      // Not awaited, so that one stuck volume holds up no other. A failure is announced, and the next sweep retries.
      void operations
        .run({ name: 'tidy', subject: key, locks: volumeLock(key) }, { timeoutMs: TIDY_MS }, (op) => this.tidy(key, op))
        .catch(() => undefined)
        .finally(() => this.busy.delete(key));
    }
  }

  private async looksUntidy(key: string, table: MountTable): Promise<boolean> {
    const note = this.node.journal.get(key);
    if (this.heard.get(key)?.some((holder) => this.isAbandoned(holder, note))) return true;
    if (!note) return false;
    const witness = new KernelView(this.node, note, table);
    const live = witness.liveTargets();
    const holder = this.lastHeard(note);
    if (!holder || !samePods(holder.pods, podsOf(live))) return true;
    const idle = idleStage(note, live) !== undefined;
    if (live.length > 0) return idle;
    return (idle || holder.state !== 'held' || !(await witness.isIntact())) && (await witness.strays()).length === 0;
  }

  private async tidy(key: string, operation: Operation): Promise<void> {
    const { fencing, ledger, journal } = this.node;
    const noted = journal.get(key);
    if (noted) await this.tidyNote(noted, operation);
    for (const holder of (await briefly(operation, (call) => ledger.get(key, call)))?.holders ?? []) {
      if (this.isAbandoned(holder, journal.get(key))) await fencing.release(key, holder, operation);
    }
  }

  private async tidyNote(note: Note, operation: Operation): Promise<void> {
    const { node } = this;
    const witness = new KernelView(node, note);
    const live = witness.liveTargets();
    const retire = async (): Promise<void> => {
      const detached = await detach(node, note, operation);
      await briefly(operation, (call) => release(node, detached, call));
    };
    // A mount that was moved or copied keeps the volume, and its hold.
    const hasStrays = (await witness.strays()).length > 0;
    const unused = live.length === 0 && !hasStrays;
    if (unused && !(await witness.isIntact())) return retire();
    const idle = idleStage(note, live);
    if (idle && (unused || note.stages.length > 1)) return dropStage(node, note, idle, operation);

    const holder = await briefly(operation, (call) => node.ledger.holder(note.key, note.holder.token, call));
    if (unused && holder?.state !== 'held') return retire();
    // A target whose folder was renamed may get its name back.
    if (live.length < note.targets.length && !hasStrays) await node.journal.saveUndone({ ...note, targets: live });
    // Somebody removed the record from under running pods. Putting it back keeps a second writer out.
    if (!holder) await node.ledger.take(note.key, { ...note.holder, pods: podsOf(live) }, operation);
    else await node.ledger.recordPods(note.key, holder.token, podsOf(live), operation);
  }

  /** Whether a holder is this node's, and provably has no attachment. */
  private isAbandoned(holder: Holder, note: Note | undefined): boolean {
    const { machine, journal } = this.node;
    if (holder.node !== machine.node || holder.token === note?.holder.token) return false;
    return isFromEarlierBoot(holder, machine) || journal.issued(holder.token);
  }
}

/** The janitor has the volume's turn, so a store that hangs must not keep it from an unmount for long. */
function briefly<T>(call: Call, work: (call: Call) => Promise<T>): Promise<T> {
  return withTimeout(STORE_PATIENCE_MS, call.signal, (signal) => work({ ...call, signal }));
}

import { type Call, backgroundCall } from '../../contracts/call.js';
import { messageOf } from '../../errors.js';
import { Loop } from '../../util/loop.js';
import { withTimeout } from '../../util/time.js';
import type { Health } from '../api.js';
import type { Janitor } from './janitor.js';
import { type NodeCore, STORE_PATIENCE_MS } from './node-core.js';
import type { Note } from './record.js';

const ROUND_MS = 5000;

/** Describing the pools may run a program, so it is done less often than the rest. */
const POOL_AGE_MS = 12_000;

export const FENCED = 'This node was fenced off from the volume. Stop its pods.';

/** Examines this node's volumes every few seconds, and puts what is wrong on their holds, where a controller sees it. */
export class Monitor {
  private readonly busy = new Set<string>();

  constructor(
    private readonly node: NodeCore,
    private readonly janitor: Janitor,
  ) {}

  /** Works until the signal aborts. */
  run(signal: AbortSignal): Promise<void> {
    const { log } = this.node;
    const round = (): Promise<void> => this.round(backgroundCall(log, signal));
    return new Loop({ name: 'examining the volumes', log, intervalMs: ROUND_MS }, round).run(signal);
  }

  volumes(): Health['volumes'] {
    return this.attached().map((note) => ({ handle: note.holder.handle, problem: this.problemOf(note) }));
  }

  /** Records what was last found, if that has changed. */
  async report(note: Note, call: Call): Promise<void> {
    const { health, ledger, journal } = this.node;
    const holder = this.janitor.lastHeard(note);
    // An examination that overlapped the detach saw nothing but that.
    const now = journal.get(note.key);
    if (holder?.state !== 'held' || now?.phase !== 'ready') return;
    const condition = health.faultOf(note)?.problem;
    if (condition === holder.condition) return;
    await withTimeout(STORE_PATIENCE_MS, call.signal, (signal) =>
      ledger.changeHolder(note.key, holder.token, { ...call, signal }, (own) =>
        own.condition === condition ? own : { ...own, condition },
      ),
    );
    call.log[condition ? 'warn' : 'info'](condition ?? 'The volume works again.', { handle: holder.handle });
  }

  private attached(): Note[] {
    return this.node.journal.all().filter(({ phase }) => phase === 'ready');
  }

  private problemOf(note: Note): string | undefined {
    const { health, inventory } = this.node;
    if (this.janitor.isRevoked(note)) return FENCED;
    return health.faultOf(note)?.problem ?? inventory.lastProblem(note.pool);
  }

  private async round(call: Call): Promise<void> {
    const { backend, health, inventory } = this.node;
    const notes = this.attached();
    health.keepOnly(notes);
    for (const note of notes.filter(({ key }) => !this.busy.has(key))) {
      this.busy.add(note.key);
      // Not awaited, so that one stuck volume holds up no other.
      void this.examine(note, call).finally(() => this.busy.delete(note.key));
    }
    // A cluster's pools are the same for all nodes, which must not all keep asking after them.
    if (notes.length > 0) await inventory.problems(call, backend.scope === 'node' ? POOL_AGE_MS : 5 * POOL_AGE_MS);
  }

  private async examine(note: Note, call: Call): Promise<void> {
    try {
      // A fenced filesystem is left alone.
      if (this.janitor.isRevoked(note)) return;
      await this.node.health.examine(note, call, true);
      await this.report(note, call);
    } catch (error) {
      call.log.debug("A volume's condition was not recorded.", { key: note.key, error: messageOf(error) });
    }
  }
}

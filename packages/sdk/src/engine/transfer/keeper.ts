import { randomUUID } from 'node:crypto';
import { type Call, backgroundCall } from '../../contracts/call.js';
import type { Entry } from '../../contracts/store.js';
import { unlessNotFound } from '../../errors.js';
import { Records } from '../../store/records.js';
import { Loop } from '../../util/loop.js';
import { abortable, withTimeout } from '../../util/time.js';
import { type TransferContext, longCaller } from './context.js';
import { answerSend } from './copying.js';
import { Mover, Superseded } from './mover.js';
import {
  BEFORE_SWITCH,
  ENDED,
  MOVE_FORMAT,
  type MoveRecord,
  SCRATCH_FORMAT,
  SEND_FORMAT,
  type ScratchRecord,
} from './records.js';
import { rollBackVolume } from './rollback.js';
import { sweep } from './scratch.js';

/** A record whose process has not touched it for this long, on this process's clock, has lost that process. */
const ABANDONED_MS = 45_000;

/** Time for those who wait for a move to learn how it ended. */
const KEEP_ENDED_MS = 10 * 60_000;

/** Time for a node that was out of the cluster when a transfer ended to come back. */
const KEEP_ABSENT_MS = 7 * 24 * 3600_000;

const LOOK_MS = 5000;
const SWEEP_MS = 10 * 60_000;

interface Seen {
  readonly entry: Entry;
  readonly at: number;
}

/** Work on one record. It is stopped when the record calls for work of another name. */
interface Duty {
  readonly name: string;
  run(call: Call): Promise<unknown>;
}

/** Carries moves on, answers other back ends, and ends what a dead process has left. It stands for its lease only while it has work. */
export class TransferKeeper {
  private readonly seen = new Map<string, Seen>();
  private readonly running = new Map<string, { readonly name: string; readonly stop: AbortController }>();
  private readonly loop: Loop;
  private campaign: AbortController | undefined;
  private term: AbortSignal | undefined;

  constructor(private readonly context: TransferContext) {
    this.loop = new Loop({ name: 'looking after transfers', log: context.log, intervalMs: LOOK_MS }, (signal) => {
      this.look(signal);
      return Promise.resolve();
    });
  }

  run(signal: AbortSignal): Promise<void> {
    return this.loop.run(signal);
  }

  onChange(key: string, entry: Entry | undefined): void {
    if (!entry) this.seen.delete(key);
    else if (entry.revision !== this.seen.get(key)?.entry.revision)
      this.seen.set(key, { entry, at: performance.now() });
    this.loop.trigger();
  }

  private look(stopping: AbortSignal): void {
    const duties = new Map([...this.seen].map(([key, seen]) => [key, this.dutyOf(seen)]));
    for (const [key, { name, stop }] of this.running) {
      // A sweep removes its own record, and then goes on with a rollback.
      if (name !== 'sweep' && duties.get(key)?.name !== name)
        stop.abort(new Superseded('The transfer has gone on, or was cancelled.'));
    }
    const hasWork = this.running.size > 0 || [...duties.values()].some(Boolean);
    if (!hasWork) this.campaign?.abort();
    this.campaign = hasWork ? (this.campaign ?? this.stand(stopping)) : undefined;
    const { term } = this;
    for (const [key, duty] of duties)
      if (duty && term && !term.aborted && !this.running.has(key)) this.start(key, duty, term);
  }

  private stand(stopping: AbortSignal): AbortController {
    const { log, machine, store } = this.context;
    const campaign = new AbortController();
    const lead = (term: AbortSignal): Promise<void> => {
      this.term = term;
      this.loop.trigger();
      return abortable(new Promise<void>(() => undefined), term).catch(() => undefined);
    };
    const candidate = `${machine.node}_${randomUUID().slice(0, 8)}`;
    void new Loop({ name: 'leader election for transfers', log }, (signal) =>
      store.lead('transfers', candidate, lead, signal),
    ).run(AbortSignal.any([stopping, campaign.signal]));
    return campaign;
  }

  private start(key: string, duty: Duty, term: AbortSignal): void {
    const { log, membership } = this.context;
    const stop = new AbortController();
    this.running.set(key, { name: duty.name, stop });
    const attempt = async (signal: AbortSignal): Promise<void> => {
      await abortable(membership.ready(), signal);
      await duty.run(backgroundCall(log, signal));
    };
    void new Loop({ name: `finishing the transfer ${key}`, log }, attempt)
      .runUntilSuccess(AbortSignal.any([term, stop.signal]))
      .finally(() => {
        this.running.delete(key);
        // If the watch is behind, its news starts the next step.
        if (stop.signal.aborted) this.loop.trigger();
      });
  }

  private dutyOf({ entry, at }: Seen): Duty | undefined {
    const { context } = this;
    const { key, value, revision } = entry;
    const ageMs = performance.now() - at;
    const forget = { name: 'forget', run: ({ signal }: Call) => context.store.delete('tasks', key, revision, signal) };

    const scratch = SCRATCH_FORMAT.schema.safeParse(value).data;
    if (scratch?.absent && !this.isAnyBack(scratch.absent)) return ageMs > KEEP_ABSENT_MS ? forget : undefined;
    if (scratch) return ageMs > ABANDONED_MS ? this.sweeping(scratch, entry) : undefined;

    const send = SEND_FORMAT.schema.safeParse(value).data;
    if (send && ageMs > ABANDONED_MS) return forget;
    if (send?.state === 'pending' || send?.state === 'running') {
      const run = async (call: Call): Promise<void> => {
        const now = await Records.in(context.store, SEND_FORMAT).get(key, call.signal);
        if (now?.state === 'pending' || now?.state === 'running') await answerSend(context, key, now, call);
      };
      return { name: 'send', run };
    }

    const move = MOVE_FORMAT.schema.safeParse(value).data;
    if (!move) return undefined;
    if (!this.hasWork(move)) return ageMs > (move.absent ? KEEP_ABSENT_MS : KEEP_ENDED_MS) ? forget : undefined;
    return {
      name: `${move.id} ${move.state === 'undoing' ? 'back' : 'on'}`,
      run: (call) => this.carryOn(key, move.id, call),
    };
  }

  private hasWork({ state, absent = [] }: MoveRecord): boolean {
    return !ENDED.includes(state) || this.isAnyBack(absent);
  }

  private isAnyBack(nodes: readonly string[]): boolean {
    return nodes.some((node) => this.context.membership.record(node));
  }

  private async carryOn(key: string, id: string, call: Call): Promise<void> {
    const { context } = this;
    for (
      let move: MoveRecord | undefined;
      (move = await Records.in(context.store, MOVE_FORMAT).get(key, call.signal));
    ) {
      if (move.id !== id || !this.hasWork(move)) return;
      const mover = new Mover(context, move);
      await (BEFORE_SWITCH.includes(move.state) ? mover.copy(call) : mover.finish(call));
    }
  }

  private sweeping({ id }: ScratchRecord, { key, revision }: Entry): Duty {
    const { context } = this;
    const run = async (call: Call): Promise<void> => {
      // A watch that has fallen behind looks like a dead process.
      const now = await context.store.get('tasks', key, call.signal);
      const record = SCRATCH_FORMAT.schema.safeParse(now?.value).data;
      if (record?.state === 'running' && now?.revision !== revision) return;
      const {
        marked: handle,
        absent,
        rollback,
        state,
      } = (await withTimeout(SWEEP_MS, call.signal, (signal) =>
        sweep(context, id, backgroundCall(call.log, signal)),
      )) ?? {};
      if (handle === undefined || !rollback || state === 'complete') return;
      const caller = longCaller(call);
      // Its own node may be the one that is absent.
      const volume = await context.volumes
        .getVolume({ handle }, caller)
        .catch(absent ? () => undefined : unlessNotFound);
      if (volume?.transfer?.id !== id) return;
      await context.operations.run({ name: 'rollBackVolume', subject: handle }, caller, (operation) =>
        rollBackVolume(context, { handle, ...rollback }, operation),
      );
    };
    return { name: 'sweep', run };
  }
}

import { randomUUID } from 'node:crypto';
import { type Call, withSignal } from '../../contracts/call.js';
import { Refused, Unavailable, messageOf } from '../../errors.js';
import { type Holder, writersOf } from '../../ledger/hold.js';
import { HoldObservation } from '../../ledger/observation.js';
import { cleanUp } from '../../util/clean-up.js';
import { abortable, seconds, withTimeout } from '../../util/time.js';
import type { ControllerCore } from '../core.js';
import { FREEZE_MS, type Held, type NodeWork } from '../node/work.js';
import type { OwnedVolume } from '../volumes/catalog.js';

/** A node that takes longer over a simple question counts as absent. */
const ANSWER_MS = 3000;

/** A freeze would have to write out the same data, with the writers waiting. */
const FLUSH_MS = 30_000;

/** What a snapshot is told of the freeze around it. */
export interface Instant {
  readonly captured?: () => void;
  /** The snapshot is of no use unless it is captured within this time. */
  readonly limitMs?: number;
}

/** One node's use of one volume. */
class Writer {
  private readonly id = randomUUID();
  private readonly node: NodeWork;
  private readonly held: Held;
  private thawing: Promise<boolean> | undefined;

  constructor(
    core: ControllerCore,
    key: string,
    readonly holder: Holder,
    private readonly call: Call,
  ) {
    this.node = core.onNode(holder.node);
    this.held = { key, token: holder.token };
  }

  /** Returns `false` if it has no filesystem that can be frozen. */
  async flush(): Promise<boolean> {
    if (this.holder.state !== 'held')
      throw new Unavailable(`Volume ${this.holder.handle} is being taken from node ${this.holder.node}.`);
    if (!(await this.ask('reached', ANSWER_MS, (call) => this.node.canFreeze(this.held, call)))) return false;
    await this.ask('flushed', FLUSH_MS, (call) => this.node.flush(this.held, call));
    return true;
  }

  async freeze(): Promise<void> {
    await this.ask('frozen', FREEZE_MS, (call) => this.node.freeze({ ...this.held, id: this.id }, call));
  }

  /** Says whether the freeze held. It is sent even if the call was aborted, and a node that does not get it thaws by itself. */
  thaw(): Promise<boolean> {
    return (this.thawing ??= withTimeout(FREEZE_MS, undefined, (signal) =>
      abortable(this.node.thaw({ id: this.id }, withSignal(this.call, signal)), signal),
    ).catch(() => false));
  }

  private ask<T>(what: string, limitMs: number, work: (call: Call) => Promise<T>): Promise<T> {
    const { call, holder } = this;
    return withTimeout(limitMs, call.signal, (signal) => abortable(work(withSignal(call, signal)), signal)).catch(
      (cause: unknown) => {
        call.signal.throwIfAborted();
        throw new Unavailable(
          `Volume ${holder.handle} could not be ${what} on node ${holder.node}. ${messageOf(cause)}`,
          { cause },
        );
      },
    );
  }
}

/** Has the volume's filesystem written out, if its node can be reached. Returns that node's use of it. */
export async function tryFlush(
  core: ControllerCore,
  { key, volume }: OwnedVolume,
  call: Call,
): Promise<Writer | undefined> {
  if (volume.kind !== 'block') return undefined;
  try {
    // Several nodes write only to a raw volume.
    const hold = await withTimeout(ANSWER_MS, call.signal, (signal) => core.ledger.get(key, withSignal(call, signal)));
    const [writer] = writersOf(hold).map((holder) => new Writer(core, key, holder, call));
    return (await writer?.flush()) ? writer : undefined;
  } catch (error) {
    goOnWithout(error, call);
    return undefined;
  }
}

/** Takes a snapshot with the volume frozen if that can be done, and otherwise without. */
export async function tryFrozen<T>(
  core: ControllerCore,
  found: OwnedVolume,
  call: Call,
  take: (instant: Instant) => Promise<T>,
): Promise<T> {
  const writer = await tryFlush(core, found, call);
  if (!writer) return take({});
  try {
    await writer.freeze();
    return await take({ captured: () => void writer.thaw() });
  } catch (error) {
    // Some storage, such as LVM, freezes the filesystem by itself, and fails if it is frozen already.
    goOnWithout(error, call);
  } finally {
    await writer.thaw();
  }
  return take({});
}

/**
 * Runs `take` while nothing is written to these volumes, and throws afterwards if something may have been. `unfrozen` of
 * them may be in a use that cannot be frozen: if all others stand still, the instant of that one's snapshot is theirs too.
 */
export async function whileStill<T>(
  core: ControllerCore,
  keys: readonly string[],
  unfrozen: 0 | 1,
  call: Call,
  take: (instant: Instant) => Promise<T>,
): Promise<T> {
  const observing = keys.map((key) => HoldObservation.begin(core.store, key, call));
  try {
    const holds = await call.step('reading the ledger', () => Promise.all(observing));
    const writers = holds.flatMap(({ key, writers }) => writers.map((holder) => new Writer(core, key, holder, call)));
    const result = await takeFrozen(await flushAll(writers, unfrozen), take);
    if ((await Promise.all(holds.map((hold) => hold.hadNoOtherWriter(call)))).every(Boolean)) return result;
    throw new Unavailable('A volume was mounted or unmounted while the snapshot was taken. Try again.');
  } finally {
    const holds = (await Promise.allSettled(observing)).flatMap((one) => (one.status === 'fulfilled' ? one.value : []));
    await cleanUp(call, (late) => Promise.all(holds.map((hold) => hold.end(late))));
  }
}

/** Returns those that can be frozen. */
async function flushAll(writers: readonly Writer[], unfrozen: number): Promise<Writer[]> {
  const flushed = await Promise.all(writers.map((writer) => writer.flush()));
  const others = [...new Set(writers.filter((_, at) => !flushed[at]).map(({ holder }) => holder.handle))];
  if (others.length <= unfrozen) return writers.filter((_, at) => flushed[at]);
  throw new Refused(
    `Only a filesystem on a block volume can be frozen, and ${others.join(', ')} ${others.length > 1 ? 'are' : 'is'} in another ` +
      `use. Stop the pods that write to ${unfrozen > 0 ? 'all but one of them' : 'it, or use "freeze: try"'}.`,
  );
}

async function takeFrozen<T>(writers: readonly Writer[], take: (instant: Instant) => Promise<T>): Promise<T> {
  const thaw = (): Promise<boolean[]> => Promise.all(writers.map((writer) => writer.thaw()));
  try {
    // A thaw must not overtake its freeze, so each of those ends first.
    const freezes = writers.map((writer) => writer.freeze());
    await Promise.allSettled(freezes);
    await Promise.all(freezes);
    const result = await take({ captured: () => void thaw(), limitMs: writers.length > 0 ? FREEZE_MS : undefined });
    if ((await thaw()).every(Boolean)) return result;
    throw lapsed();
  } finally {
    await thaw();
  }
}

export function lapsed(): Refused {
  return new Refused(
    `A freeze lasts ${seconds(FREEZE_MS)} at most, and ended before the snapshot was taken. Try again, or stop the pods first.`,
  );
}

function goOnWithout(error: unknown, call: Call): void {
  call.signal.throwIfAborted();
  call.log.warn('The copy goes on without a freeze, so it may lack what was not fsynced.', { error: messageOf(error) });
}

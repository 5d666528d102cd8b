import type { Call } from '../contracts/call.js';
import type { Fencer } from '../contracts/fencer.js';
import type { Query, Store } from '../contracts/store.js';
import { InUse, Refused } from '../errors.js';
import type { Events, HoldEvent } from '../events.js';
import { FORMAT_VERSION, Records, handleTag, nodeTag, parseRecord, unlessUnreadable } from '../store/records.js';
import { refusalOf, secondWriter } from './admission.js';
import { DETACHED_TAG, HOLD_FORMAT, type Hold, type Holder, type HoldingPod, tagsOf } from './hold.js';

/** Narrows holds to those of one node, or of one volume. */
export type HoldFilter = { readonly node: string } | { readonly handle: string };

const HISTORY_LENGTH = 20;

/** Who holds which volume. Every change is a compare-and-swap that names a token, and is safe to repeat. */
export class Ledger {
  constructor(
    private readonly store: Store,
    private readonly events: Events,
    private readonly reach: Fencer['reach'] | undefined,
  ) {}

  async get(key: string, call: Call): Promise<Hold | undefined> {
    return ifHeld(
      await call.step('reading the ledger', () => Records.in(this.store, HOLD_FORMAT).get(key, call.signal)),
    );
  }

  async holder(key: string, token: string, call: Call): Promise<Holder | undefined> {
    return (await this.get(key, call))?.holders.find((holder) => holder.token === token);
  }

  /** A record that cannot be read is logged and left out, so that it holds up no other volume. */
  list(filter: HoldFilter | undefined, call: Call): Promise<Hold[]> {
    return this.select(queryOf(filter), call);
  }

  /** The holds that have a fence which may be lifted. */
  awaitingLift(call: Call): Promise<Hold[]> {
    return this.select({ collection: 'holds', tag: DETACHED_TAG }, call);
  }

  /** Watches holds until the call's signal aborts. */
  watch(
    filter: HoldFilter | undefined,
    listener: (key: string, hold: Hold | undefined) => void,
    call: Call,
  ): Promise<void> {
    return this.store.watch(
      queryOf(filter),
      (key, entry) => {
        listener(key, entry && readable(key, entry.value, call));
      },
      call.signal,
    );
  }

  /** Adds the holder, or throws `InUse` naming who is in the way. */
  async take(key: string, candidate: Holder, call: Call): Promise<void> {
    await this.change(key, call, (holders) => {
      const own = holders.find(({ token }) => token === candidate.token);
      if (own?.state === 'held') return holders;
      const refusal = refusalOf(candidate, holders, this.reach);
      if (refusal !== undefined) throw new InUse(refusal);
      if (own) throw lost(own.handle);
      return [...holders, { ...candidate, tags: tagsOf(candidate) }];
    });
    this.emit('taken', candidate, `Node ${candidate.node} holds the volume as ${candidate.mode}.`);
  }

  /** Puts the client on record. Once that has succeeded, any fence of this hold will cut the client off. */
  async recordClient(key: string, holder: Holder, client: string, call: Call): Promise<void> {
    await this.changeHeld(key, holder, call, (own, others) => {
      if (own.client === client) return own;
      if (own.client !== undefined || others.some((other) => other.client === client)) {
        throw new Refused(
          `Client ${client} of volume ${own.handle} is not a new one, so it could not be fenced alone.`,
        );
      }
      return { ...own, client };
    });
  }

  /** Checks that the hold was not revoked, and records the pods that are about to use it. */
  async admitPods(key: string, holder: Holder, pods: readonly HoldingPod[], call: Call): Promise<void> {
    await this.changeHeld(key, holder, call, (own, others) => {
      const refusal = secondWriter(own, pods, others);
      if (refusal !== undefined) throw new InUse(refusal);
      return withPods(own, pods);
    });
  }

  /** Records which pods are left, whatever has become of the hold. */
  async recordPods(key: string, token: string, pods: readonly HoldingPod[], call: Call): Promise<void> {
    await this.changeHolder(key, token, call, (own) => withPods(own, pods));
  }

  /**
   * Gives up a hold whose attachment is known to be gone. One that was revoked stays on record, marked as detached,
   * until its fence is lifted; that holder is returned.
   */
  async release(key: string, holder: Holder, call: Call): Promise<Holder | undefined> {
    const step = `Node ${holder.node} has detached the volume.`;
    const { before, after } = await this.changeHolder(
      key,
      holder.token,
      call,
      (own) => (own.state === 'held' ? undefined : own.detached ? own : { ...own, detached: true }),
      step,
    );
    if (before && before !== after) this.emit(after ? 'detached' : 'released', holder, step);
    return after;
  }

  /** Ends every deletion's hold, once the volume is gone. */
  async endDeletions(key: string, call: Call): Promise<void> {
    await this.change(key, call, (holders) =>
      holders.some(({ mode }) => mode === 'Delete') ? holders.filter(({ mode }) => mode !== 'Delete') : holders,
    );
  }

  /** Adds a line to the history of a volume that is held. */
  async annotate(key: string, message: string, call: Call): Promise<void> {
    await this.change(key, call, (holders) => [...holders], message);
  }

  /** Applies `change` to one holder, if it is still there. `undefined` removes it. `step` goes into the history. */
  async changeHolder(
    key: string,
    token: string,
    call: Call,
    change: (holder: Holder, others: readonly Holder[]) => Holder | undefined,
    step?: string,
  ): Promise<{ before?: Holder; after?: Holder }> {
    let outcome: { before?: Holder; after?: Holder } = {};
    const apply = (holders: readonly Holder[]): readonly Holder[] => {
      const before = holders.find((holder) => holder.token === token);
      const others = holders.filter((holder) => holder !== before);
      const after = before && change(before, others);
      outcome = { before, after };
      if (after === before) return holders;
      return after ? holders.map((holder) => (holder === before ? after : holder)) : others;
    };
    await this.change(key, call, apply, step);
    return outcome;
  }

  emit(step: HoldEvent['step'], { handle, node }: Holder, message: string): void {
    this.events.emit('hold', { step, handle, node, message });
  }

  private async select(query: Query, call: Call): Promise<Hold[]> {
    const entries = await call.step('reading the ledger', () => this.store.list(query, call.signal));
    return entries.flatMap(({ key, value }) => readable(key, value, call) ?? []);
  }

  private async changeHeld(
    key: string,
    { token, handle }: Holder,
    call: Call,
    change: (holder: Holder, others: readonly Holder[]) => Holder,
  ): Promise<void> {
    const { after } = await this.changeHolder(key, token, call, (own, others) =>
      own.state === 'held' ? change(own, others) : own,
    );
    if (after?.state !== 'held') throw lost(handle);
  }

  private async change(
    key: string,
    call: Call,
    change: (holders: readonly Holder[]) => readonly Holder[],
    step?: string,
  ): Promise<void> {
    const apply = (hold: Hold | undefined): Hold | undefined => {
      const holders = change(hold?.holders ?? []);
      if (holders === hold?.holders) return hold;
      if (holders.length === 0) return undefined;
      const history = [...(hold?.history ?? [])];
      if (step !== undefined && step !== history.at(-1)?.message) {
        history.push({ at: new Date().toISOString(), message: step });
      }
      return { ...hold, version: FORMAT_VERSION, key, holders, history: history.slice(-HISTORY_LENGTH) };
    };
    await call.step('updating the ledger', () => Records.in(this.store, HOLD_FORMAT).update(key, apply, call.signal));
  }
}

export function samePods(a: readonly HoldingPod[], b: readonly HoldingPod[]): boolean {
  return a.length === b.length && a.every(({ uid, readOnly }, at) => b[at]?.uid === uid && b[at].readOnly === readOnly);
}

function withPods(holder: Holder, pods: readonly HoldingPod[]): Holder {
  return samePods(holder.pods, pods) ? holder : { ...holder, pods };
}

function lost(handle: string): InUse {
  return new InUse(`This node's hold on volume ${handle} was revoked. Stop its pods here, and it can be mounted anew.`);
}

function queryOf(filter: HoldFilter | undefined): Query {
  return { collection: 'holds', tag: filter && ('node' in filter ? nodeTag(filter.node) : handleTag(filter.handle)) };
}

function readable(key: string, value: unknown, call: Call): Hold | undefined {
  return ifHeld(unlessUnreadable(call.log, () => parseRecord(HOLD_FORMAT.schema, value, `The hold on ${key}`)));
}

/** A record with no holder is a `HoldObservation`'s. */
function ifHeld(hold: Hold | undefined): Hold | undefined {
  return hold?.holders.length ? hold : undefined;
}

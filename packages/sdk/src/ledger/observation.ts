import type { Call } from '../contracts/call.js';
import type { Entry, Store } from '../contracts/store.js';
import { FORMAT_VERSION, Records, parseRecord } from '../store/records.js';
import { HOLD_FORMAT, type Hold, type Holder, writersOf } from './hold.js';

/**
 * Tells whether a volume has had any writer besides those that it had at first. An idle one could be mounted, written to
 * and unmounted between two reads, and a watch may skip that. So it gets a record with no holder, which keeps nobody out,
 * and which any mount changes.
 */
export class HoldObservation {
  readonly writers: readonly Holder[];

  private constructor(
    private readonly store: Store,
    readonly key: string,
    private readonly first: Entry,
  ) {
    this.writers = writersOf(holdIn(first));
  }

  static async begin(store: Store, key: string, { signal }: Call): Promise<HoldObservation> {
    const value = { version: FORMAT_VERSION, key, holders: [], history: [] };
    for (;;) {
      const entry = await store.get('holds', key, signal);
      const revision = entry ? undefined : await Records.in(store, HOLD_FORMAT).create(key, value, signal);
      const first = revision === undefined ? entry : { key, value, revision };
      if (first) return new HoldObservation(store, key, first);
    }
  }

  async hadNoOtherWriter({ signal }: Call): Promise<boolean> {
    const entry = await this.store.get('holds', this.key, signal);
    if (!entry || entry.revision === this.first.revision) return entry !== undefined;
    const [before, now] = [holdIn(this.first).holders, holdIn(entry)];
    const isOld = ({ token }: Holder): boolean => before.some((holder) => holder.token === token);
    // One who has held it all along has kept other writers out.
    return now.holders.some((holder) => holder.state === 'held' && isOld(holder)) && writersOf(now).every(isOld);
  }

  /** If this never runs, the record goes with the volume's next unmount, observation or deletion. */
  async end({ signal }: Call): Promise<void> {
    if (holdIn(this.first).holders.length === 0)
      await this.store.delete('holds', this.key, this.first.revision, signal);
  }
}

function holdIn({ key, value }: Entry): Hold {
  return parseRecord(HOLD_FORMAT.schema, value, `The hold on ${key}`);
}

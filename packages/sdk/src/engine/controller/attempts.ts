import { randomBytes } from 'node:crypto';
import { z } from 'zod';
import type { Call } from '../../contracts/call.js';
import { Unavailable } from '../../errors.js';
import { FORMAT_VERSION, type RecordFormat, Records } from '../../store/records.js';
import { cleanUp } from '../../util/clean-up.js';
import type { SnapshotInfo } from '../api.js';
import type { Core } from '../core.js';
import { isOutcomeKnown } from './retries.js';

// Whether a freeze held is known only after the snapshot exists, and a snapshot cannot be labelled later. So each has its
// attempt in its labels, and the store lists the attempts that have not been confirmed. Their snapshots count for nothing.

interface Attempts {
  readonly version: number;
  readonly kind: 'snapshot-attempts';
  readonly unconfirmed: readonly string[];
  /** The only one that can still be confirmed. */
  readonly latest: string;
  /** When its group was deleted, in milliseconds since 1970. */
  readonly deletedAt?: number;
}

const DELETED_TAG = 'deleted-group';

/** How long a snapshot that got no answer may take to appear. */
const LATE_MS = 24 * 3600_000;

const FORMAT: RecordFormat<Attempts> = {
  collection: 'tasks',
  schema: z.lazy(() =>
    z.looseObject({
      version: z.literal(FORMAT_VERSION),
      kind: z.literal('snapshot-attempts'),
      unconfirmed: z.array(z.string()),
      latest: z.string(),
      deletedAt: z.number().optional(),
    }),
  ),
  tags: ({ deletedAt }) => (deletedAt === undefined ? [] : [DELETED_TAG]),
};

/** One snapshot, or one group. */
export interface SnapshotSet {
  /** Those that exist, of whichever attempt. */
  list(call: Call): Promise<SnapshotInfo[]>;
  remove(snapshot: SnapshotInfo, call: Call): Promise<void>;
}

/** The attempts at one set of snapshots. */
export class SnapshotAttempts {
  private readonly records: Records<Attempts>;
  private readonly key: string;

  constructor(
    { store }: Core,
    id: string,
    private readonly set: SnapshotSet,
  ) {
    this.records = Records.in(store, FORMAT);
    this.key = recordKey(id);
  }

  /**
   * Returns what an earlier attempt has confirmed, or else what `take` does. That calls `effect` around whatever may make
   * a snapshot, and throws if its snapshots are not to be trusted. They are then removed.
   */
  async run(
    call: Call,
    take: (attempt: string, effect: <T>(making: Promise<T>) => Promise<T>) => Promise<SnapshotInfo[]>,
  ): Promise<SnapshotInfo[]> {
    const own = randomBytes(6).toString('hex');
    const begin = (now: Attempts | undefined): Attempts => ({
      version: FORMAT_VERSION,
      kind: 'snapshot-attempts',
      unconfirmed: [...(now?.unconfirmed ?? []), own],
      latest: own,
    });
    const { unconfirmed = [] } = (await this.records.update(this.key, begin, call.signal)) ?? {};
    const state = { mayStillAppear: false, confirming: false };
    const effect = <T>(making: Promise<T>): Promise<T> =>
      making.catch((error: unknown) => {
        if (!isOutcomeKnown(error)) state.mayStillAppear = true;
        throw error;
      });
    try {
      const earlier = await this.sweep(unconfirmed, call);
      const snapshots = earlier.length > 0 ? earlier : await take(own, effect);
      if (earlier.length === 0 && snapshots.some(({ attempt }) => attempt !== own)) throw overtaken();
      state.confirming = true;
      // A member of a group has a name of its attempt's, so one that appears late must still be known as unconfirmed.
      await this.forget(snapshots.some(({ group }) => group) ? [own] : unconfirmed, call, own);
      return snapshots;
    } catch (error) {
      // A confirmation that got no answer may have happened, and the retry will know.
      if (state.confirming) throw error;
      await cleanUp(call, async (late) => {
        await this.sweep(unconfirmed, late);
        if (!state.mayStillAppear) await this.forget([own], late);
      });
      throw error;
    }
  }

  async confirmed(call: Call): Promise<SnapshotInfo[]> {
    const all = await this.set.list(call);
    const { unconfirmed = [] } = (await this.records.get(this.key, call.signal)) ?? {};
    return all.filter(({ attempt = '' }) => !unconfirmed.includes(attempt));
  }

  /** Attempts that were cut short stay on record, since their snapshots may yet appear. A later deletion clears them away. */
  async removeAll(call: Call): Promise<void> {
    const { records, set } = this;
    await records.update(this.key, (now) => now && { ...now, latest: '', deletedAt: Date.now() }, call.signal);
    for (const snapshot of await set.list(call)) await set.remove(snapshot, call);
    for (const { key, value, revision } of await records.tagged(DELETED_TAG, call.signal))
      if (Date.now() - (value.deletedAt ?? Infinity) > LATE_MS) await records.table.delete(key, revision, call.signal);
  }

  /** Removes the snapshots of these attempts, and returns the others. */
  private async sweep(attempts: readonly string[], call: Call): Promise<SnapshotInfo[]> {
    const all = await this.set.list(call);
    const doomed = all.filter(({ attempt = '' }) => attempts.includes(attempt));
    for (const snapshot of doomed) await this.set.remove(snapshot, call);
    return all.filter((snapshot) => !doomed.includes(snapshot));
  }

  private async forget(attempts: readonly string[], call: Call, ifLatest?: string): Promise<void> {
    const change = (now: Attempts | undefined): Attempts | undefined => {
      if (ifLatest !== undefined && now?.latest !== ifLatest) throw overtaken();
      const unconfirmed = now?.unconfirmed.filter((attempt) => !attempts.includes(attempt)) ?? [];
      return now && unconfirmed.length > 0 ? { ...now, unconfirmed } : undefined;
    };
    await this.records.update(this.key, change, call.signal);
  }
}

/** Whether a snapshot counts. `id` is that of its set. */
export async function isConfirmed({ store }: Core, id: string, attempt: string, call: Call): Promise<boolean> {
  return !(await Records.in(store, FORMAT).get(recordKey(id), call.signal))?.unconfirmed.includes(attempt);
}

function recordKey(id: string): string {
  return `snapshot-attempts/${id}`;
}

function overtaken(): Unavailable {
  return new Unavailable('Another attempt at the same snapshot came between. Try again.');
}

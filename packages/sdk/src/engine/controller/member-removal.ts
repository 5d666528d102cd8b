import { z } from 'zod';
import type { Call } from '../../contracts/call.js';
import { FORMAT_VERSION, type RecordFormat, Records } from '../../store/records.js';
import type { Core } from '../core.js';

// A snapshot's key and placement go only after it does. A group's members are found by listing, which no longer shows one
// whose deletion was cut short there, so a record in the store leads the retry to it.

interface Removals {
  readonly version: number;
  readonly kind: 'member-removals';
  readonly handles: readonly string[];
}

const FORMAT: RecordFormat<Removals> = {
  collection: 'tasks',
  schema: z.lazy(() =>
    z.looseObject({
      version: z.literal(FORMAT_VERSION),
      kind: z.literal('member-removals'),
      handles: z.array(z.string()),
    }),
  ),
  tags: () => [],
};

/** Deletes the members of one group. */
export class MemberRemoval {
  private readonly records: Records<Removals>;
  private readonly key: string;

  constructor(
    { store }: Core,
    group: string,
    private readonly deleteSnapshot: (handle: string, call: Call) => Promise<void>,
  ) {
    this.records = Records.in(store, FORMAT);
    this.key = `member-removals/${group}`;
  }

  async remove(handle: string, call: Call): Promise<void> {
    await this.note(handle, true, call);
    await this.deleteSnapshot(handle, call);
    await this.note(handle, false, call);
  }

  /** Finishes the deletions that were cut short. */
  async resume(call: Call): Promise<void> {
    const { handles = [] } = (await this.records.get(this.key, call.signal)) ?? {};
    for (const handle of handles) await this.remove(handle, call);
  }

  private async note(handle: string, isUnderWay: boolean, call: Call): Promise<void> {
    const change = (now: Removals | undefined): Removals | undefined => {
      const handles = [...(now?.handles.filter((other) => other !== handle) ?? []), ...(isUnderWay ? [handle] : [])];
      return handles.length > 0 ? { version: FORMAT_VERSION, kind: 'member-removals', handles } : undefined;
    };
    await this.records.update(this.key, change, call.signal);
  }
}

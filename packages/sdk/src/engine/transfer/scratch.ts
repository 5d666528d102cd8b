import type { Call } from '../../contracts/call.js';
import { Unavailable, toHawserError, unlessNotFound } from '../../errors.js';
import { FORMAT_VERSION, ROUND_MS, Records } from '../../store/records.js';
import { cleanUp } from '../../util/clean-up.js';
import { Loop } from '../../util/loop.js';
import { poll, withTimeout } from '../../util/time.js';
import type { VolumeOrigin } from '../api.js';
import { volumeName } from '../volumes/names.js';
import { type TransferContext, longCaller } from './context.js';
import { SCRATCH_FORMAT, type ScratchRecord, newId, scratchKey } from './records.js';

const BEAT_MS = 10_000;

/** The temporary snapshots and volumes of one transfer. They go when it ends, or later if its process dies. */
export class Scratch {
  readonly id = newId();
  /** What its own snapshot and restore are called. */
  readonly name = scratchName(this.id);
  private readonly made: VolumeOrigin[] = [];
  /** While one is, only a listing can tell what exists. */
  private unanswered = 0;

  private constructor(
    private readonly context: TransferContext,
    private readonly call: Call,
  ) {}

  static async around<T>(
    context: TransferContext,
    summary: string,
    call: Call,
    work: (scratch: Scratch) => Promise<T>,
  ): Promise<T> {
    const scratch = new Scratch(context, call);
    const { id } = scratch;
    const records = Records.in(context.store, SCRATCH_FORMAT);
    const nodes = context.router && context.membership.members().map(({ node }) => node);
    await records.create(
      scratchKey(id),
      { version: FORMAT_VERSION, kind: 'scratch', id, summary, state: 'running', beat: 0, nodes },
      call.signal,
    );
    const beat = (record: ScratchRecord | undefined): ScratchRecord | undefined =>
      record?.state === 'running' ? { ...record, beat: record.beat + 1 } : record;
    const ended = new AbortController();
    void new Loop({ name: `recording ${summary}`, log: call.log, intervalMs: BEAT_MS }, async (signal) => {
      await withTimeout(ROUND_MS, signal, (limited) => records.update(scratchKey(id), beat, limited));
    }).run(ended.signal);
    try {
      return await work(scratch);
    } finally {
      ended.abort();
      // What a process that is stopping leaves is finished by the next.
      if (!context.operations.draining)
        await cleanUp(call, (late) => sweep(context, id, late, scratch.unanswered > 0 ? undefined : scratch.made));
    }
  }

  /** Makes something that is removed at the end, unless it has lost its mark by then. */
  async make<T extends { readonly handle: string }>(kind: VolumeOrigin['kind'], create: () => Promise<T>): Promise<T> {
    this.unanswered += 1;
    const made = await create().catch((error: unknown) => {
      if (toHawserError(error).nothingCreated) this.unanswered -= 1;
      throw error;
    });
    this.unanswered -= 1;
    this.made.push({ kind, handle: made.handle });
    return made;
  }

  /** Throws if a sweep has taken this transfer for dead. */
  async record(change: Partial<Pick<ScratchRecord, 'state' | 'marked' | 'rollback'>>): Promise<void> {
    const update = (record: ScratchRecord | undefined): ScratchRecord => {
      if (record?.state === 'running') return { ...record, ...change };
      throw new Unavailable('The transfer was silent for too long, and was given up. Try again.');
    };
    await Records.in(this.context.store, SCRATCH_FORMAT).update(scratchKey(this.id), update, this.call.signal);
  }
}

/** Ends a transfer, whether it is whole or not. Returns its last record. Without `known`, what it made is searched for. */
export async function sweep(
  context: TransferContext,
  id: string,
  call: Call,
  known?: readonly VolumeOrigin[],
): Promise<ScratchRecord | undefined> {
  const { membership, router, steps, store, volumes } = context;
  const [records, caller] = [Records.in(store, SCRATCH_FORMAT), longCaller(call)];
  const abandon = (old: ScratchRecord | undefined): ScratchRecord | undefined =>
    old?.state === 'running' ? { ...old, state: 'abandoned' } : old;
  const record = await records.update(scratchKey(id), abandon, call.signal);
  const absent: string[] = [];
  for (const node of record?.nodes ?? []) if (!(await membership.has(node, call.signal))) absent.push(node);
  const unlessAbsent = (error: unknown): void => {
    if (absent.length === 0 || toHawserError(error).code !== 'Unavailable') throw error;
  };
  if (record?.marked !== undefined && (record.state === 'complete' || !record.rollback))
    await steps.clearMark({ handle: record.marked, id }, caller).catch(unlessNotFound).catch(unlessAbsent);

  const all = [...(known ?? (await search(context, id, call))), ...(record?.doomed ?? [])];
  const doomed = [...new Map(all.map((one) => [one.handle, one])).values()];
  if (doomed.length > 0) await records.update(scratchKey(id), (old) => old && { ...old, doomed }, call.signal);
  // A node that was told to stop may still have one attached.
  for (const { handle } of doomed.filter(({ kind }) => kind === 'volume'))
    await poll(() => steps.deleteDraft({ handle, id }, caller).catch(unlessInUse), call.signal).catch(unlessAbsent);
  for (const { handle } of doomed.filter(({ kind }) => kind === 'snapshot'))
    await volumes.deleteSnapshot({ handle }, caller).catch(unlessAbsent);
  if (!known) await router?.placements.forgetName(volumeName(scratchName(id)), call.signal);
  const kept = await records.update(
    scratchKey(id),
    (old) => (old && absent.length > 0 ? { ...old, absent } : undefined),
    call.signal,
  );
  return kept ?? (record && { ...record, absent: undefined });
}

function unlessInUse(error: unknown): undefined {
  if (toHawserError(error).code !== 'InUse') throw error;
  return undefined;
}

async function search(context: TransferContext, id: string, call: Call): Promise<VolumeOrigin[]> {
  const { allJobs, backend, membership, router, volumes } = context;
  const [name, caller] = [scratchName(id), longCaller(call)];
  // A copy goes on when its caller has gone, and would appear after the search.
  await poll(async () => {
    const copying = (await allJobs.list(caller)).filter(({ subject }) => subject === name);
    for (const job of copying) await allJobs.cancel(job.id, caller).catch(unlessNotFound);
    return copying.length === 0 || undefined;
  }, call.signal);
  const silent = router && membership.members().find((member) => member.silent);
  if (silent) throw new Unavailable(`Node ${silent.node} is silent, and may have what a transfer has left.`);
  const snapshots = backend.snapshots ? await volumes.listSnapshots(caller) : [];
  return [
    ...snapshots.filter((one) => one.name === name).map(({ handle }) => ({ kind: 'snapshot', handle }) as const),
    ...(await volumes.listVolumes(caller))
      .filter(({ transfer }) => transfer?.id === id)
      .map(({ handle }) => ({ kind: 'volume', handle }) as const),
  ];
}

function scratchName(id: string): string {
  return `hawser-transfer-${id}`;
}

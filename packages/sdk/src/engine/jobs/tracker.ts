import { type Call, withSignal } from '../../contracts/call.js';
import type { JobRunner, JobSpec } from '../../contracts/job-runner.js';
import type { Store } from '../../contracts/store.js';
import { InvalidArgument, Refused, Timeout, Unavailable, messageOf } from '../../errors.js';
import type { Machine } from '../../host/machine.js';
import { FORMAT_VERSION, Records } from '../../store/records.js';
import { digest } from '../../util/digest.js';
import { Loop } from '../../util/loop.js';
import { sleep, withTimeout } from '../../util/time.js';
import type { Job } from '../api.js';
import { JOB_FORMAT, JOB_TAG, type JobRecord, UPDATE_MS, jobKey, jobOf } from './record.js';

/** Most copies and deletions end sooner than this, and cost no write to the store. */
const RECORD_AFTER_MS = 1000;

const STORE_MS = 3000;

interface Running {
  job: JobRecord['job'];
  readonly controller: AbortController;
  cancelled: boolean;
}

/** Runs this process's jobs, and keeps their records. A store that fails never holds up the work itself. */
export class JobTracker implements JobRunner {
  private readonly running = new Set<Running>();
  /** By job, the upkeep of its record. A resumed job waits for that of its last attempt. */
  private readonly recording = new Map<string, Promise<void>>();
  /** Ends that upkeep for work that never answers, which would otherwise keep the process alive. */
  private readonly closed = new AbortController();
  private store: Store | undefined;
  private opening: Promise<void> | undefined;

  constructor(
    private readonly machine: Machine,
    private readonly scope: 'cluster' | 'node',
  ) {}

  /** Jobs are recorded from now on. Those that this process's predecessor left running are marked as interrupted. */
  open(store: Store): void {
    this.store = store;
    this.opening = this.tidy(store, true);
  }

  /** Waits briefly for the records of jobs that have ended. */
  async close(): Promise<void> {
    const unfinished = new Set([...this.running].map(({ job }) => job.id));
    await Promise.all([...this.recording].flatMap(([id, done]) => (unfinished.has(id) ? [] : done)));
    this.store = undefined;
    this.closed.abort();
  }

  async run<T>({ kind, subject, endsWithCaller }: JobSpec, call: Call, work: (call: Call) => Promise<T>): Promise<T> {
    if (!kind || !subject) throw new InvalidArgument('A job needs a kind and a subject.');
    // With `cluster` scope, any controller can resume a job. A node may write only records of its own.
    const { node, role } = this.machine;
    const id = digest(JSON.stringify([this.scope === 'node' || role === 'node' ? node : '', kind, subject]), 12);
    const controller = new AbortController();
    const running: Running = {
      job: { id, kind, subject, startedAt: new Date().toISOString() },
      controller,
      cancelled: false,
    };
    const progress = (done: number, total: number): void => {
      if (!Number.isFinite(done + total) || total <= 0) return;
      running.job = { ...running.job, progress: { done: Math.min(Math.max(done, 0), total), total } };
    };
    // Read once: while the job runs, an operation has the job's signal in place of its own.
    const { signal } = call;
    const follow = (): void => controller.abort(signal.reason);
    if (signal.aborted) follow();
    signal.addEventListener('abort', follow);
    const ended = new AbortController();
    this.running.add(running);
    this.record(running, call, ended.signal);
    try {
      return await work({ ...withSignal(call, controller.signal), progress });
    } catch (error) {
      if (running.cancelled) throw controller.signal.reason;
      if (signal.aborted && !endsWithCaller) ended.abort('interrupted');
      throw error;
    } finally {
      ended.abort();
      this.running.delete(running);
      signal.removeEventListener('abort', follow);
    }
  }

  /** Those that run in this process, which are fresher than their records. */
  local(): Job[] {
    return [...this.running].map((one) => ({ ...one.job, node: this.machine.node, state: stateOf(one) }));
  }

  /** Returns `false` if the job does not run in this process. */
  cancel(id: string): boolean {
    const matching = [...this.running].filter(({ job }) => job.id === id);
    for (const running of matching.filter(({ controller }) => !controller.signal.aborted)) {
      const { kind, subject } = running.job;
      running.cancelled = true;
      running.controller.abort(new Refused(`Job ${id} (${kind} ${subject}) was cancelled.`));
    }
    return matching.length > 0;
  }

  private record(running: Running, call: Call, ended: AbortSignal): void {
    const { store } = this;
    if (!store) return;
    const { id } = running.job;
    const done = Promise.resolve(this.recording.get(id) ?? this.opening)
      .then(() => this.keepRecord(store, running, call, ended))
      .catch((error: unknown) => call.log.debug("A job's record was left behind.", { id, error: messageOf(error) }))
      .finally(() => this.recording.get(id) === done && this.recording.delete(id));
    this.recording.set(id, done);
  }

  private async keepRecord(store: Store, running: Running, { log }: Call, ended: AbortSignal): Promise<void> {
    const { id, kind, subject } = running.job;
    // The job's end does not abort a write, which could then land after the record was removed.
    const update = async (
      change: (old: JobRecord | undefined) => JobRecord | undefined,
    ): Promise<JobRecord | undefined> =>
      this.store &&
      withTimeout(STORE_MS, undefined, (signal) => Records.in(store, JOB_FORMAT).update(jobKey(id), change, signal));
    const recordAs = (state: Job['state']): JobRecord => ({
      version: FORMAT_VERSION,
      kind: 'job',
      node: this.machine.node,
      role: this.machine.role,
      state,
      summary: `${kind} ${subject}`,
      job: running.job,
      updatedAt: new Date().toISOString(),
    });
    let recorded = false;
    const refresh = async (): Promise<void> => {
      // A cancel that was there before this attempt's record was meant for an earlier attempt.
      const record = await update((old) =>
        recordAs(recorded && old?.state === 'cancelling' ? 'cancelling' : stateOf(running)),
      );
      recorded = true;
      if (record?.state === 'cancelling') this.cancel(id);
    };

    await sleep(RECORD_AFTER_MS, ended).catch(() => undefined);
    if (!ended.aborted && this.store) await this.tidy(store, false);
    const loop = new Loop({ name: `recording job ${id}`, log, intervalMs: UPDATE_MS }, refresh);
    if (!ended.aborted) await loop.run(AbortSignal.any([ended, this.closed.signal]));
    // Also after a short run, which may have finished what an earlier process began.
    const settle = async (): Promise<void> => {
      if ([...this.running].some((other) => other !== running && other.job.id === id)) return;
      await update((old) => (old && ended.reason === 'interrupted' ? recordAs('interrupted') : undefined));
    };
    await settle().catch((error: unknown) => {
      if (!(error instanceof Unavailable || error instanceof Timeout)) throw error;
      // Otherwise a job that has finished would be shown as interrupted for a day. Nothing waits for this.
      void new Loop({ name: `recording the end of job ${id}`, log }, settle).runUntilSuccess(this.closed.signal);
    });
  }

  /** Removes the records that have expired, and on a node only its own. If the store is away, a later job does that. */
  private tidy(store: Store, atStart: boolean): Promise<void> {
    const records = Records.in(store, JOB_FORMAT);
    return withTimeout(STORE_MS, this.closed.signal, async (signal) => {
      for (const { key, value, revision } of await records.tagged(JOB_TAG, signal)) {
        const isHere = value.node === this.machine.node;
        if (!isHere && this.machine.role === 'node') continue;
        const orphaned = atStart && isHere && value.role === this.machine.role;
        if (!jobOf(value) || (orphaned && value.state === 'cancelling'))
          await records.table.delete(key, revision, signal);
        else if (orphaned) await records.update(key, (old) => old && { ...old, state: 'interrupted' }, signal);
      }
    }).catch(() => undefined);
  }
}

function stateOf({ cancelled }: Running): Job['state'] {
  return cancelled ? 'cancelling' : 'running';
}

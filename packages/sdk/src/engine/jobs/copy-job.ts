import { type Call, withSignal } from '../../contracts/call.js';
import type { JobRunner, JobSpec } from '../../contracts/job-runner.js';
import { Unavailable } from '../../errors.js';
import type { Operation } from '../operations/operation.js';

/** A mount waits up to this long, so that a copy which is about to end is not thrown away. */
const GRACE_MS = 2000;

/** A pod that restarts again and again must not keep a copy from ever ending. */
const MAX_RESTARTS = 10;

type Copy<T> = () => Promise<T>;

/**
 * Runs a copy or a snapshot as a job, which goes on when its callers give up. A back end may rely on the origin not being
 * attached meanwhile, so for a mount of the origin the copy is stopped, and starts over after the mount. `prepare` reads
 * the origin, each time, since a mount may format it.
 */
export async function runCopyJob<T>(
  jobs: JobRunner,
  spec: JobSpec & { readonly step: string },
  operation: Operation,
  prepare: () => Promise<Copy<T>>,
): Promise<T> {
  let copy = await prepare();
  const run = async (job: Call): Promise<T> => {
    for (let restarts = 0; restarts < MAX_RESTARTS; restarts += 1) {
      const finished = await unlessPreempted(operation, job, copy);
      if (finished) return finished.result;
      await operation.giveWay(job.signal);
      copy = await operation.asJob(job, prepare);
    }
    return operation.asJob(job, copy);
  };
  return operation.longRunning(spec.step, () => jobs.run(spec, operation, run));
}

/** Gives `undefined` if the copy was stopped for a mount. */
async function unlessPreempted<T>(operation: Operation, job: Call, copy: Copy<T>): Promise<{ result: T } | undefined> {
  const preemption = new AbortController();
  const timer = setInterval(() => {
    if (operation.blocksUrgentWork()) preemption.abort(new Unavailable('The copy gives way to a mount of its origin.'));
  }, GRACE_MS);
  // A back end may never answer, and the timer must not keep the process alive after the engine has stopped.
  const stopTimer = (): void => clearInterval(timer);
  job.signal.addEventListener('abort', stopTimer);
  try {
    return { result: await operation.asJob(withSignal(job, AbortSignal.any([job.signal, preemption.signal])), copy) };
  } catch (error) {
    // A back end that is told to stop may fail with any error.
    if (preemption.signal.aborted && !job.signal.aborted) return undefined;
    throw error;
  } finally {
    stopTimer();
    job.signal.removeEventListener('abort', stopTimer);
  }
}

import { withSignal } from '../../contracts/call.js';
import type { JobRunner, JobSpec } from '../../contracts/job-runner.js';
import type { Operation } from '../operations/operation.js';
import { Preempted } from '../operations/runner.js';

/** A mount waits up to this long, so that a copy which is about to end is not thrown away. */
const GRACE_MS = 2000;

/** A pod that restarts again and again must not keep a copy from ever ending. */
const MAX_PREEMPTIONS = 10;

/**
 * Runs a copy or a snapshot as a job. It goes on when its callers give up. A back end may rely on its origin not being
 * attached meanwhile, so for a mount of the origin the copy is stopped, and starts over after the mount.
 */
export async function runCopyJob<T>(
  jobs: JobRunner,
  spec: JobSpec & { readonly step: string },
  operation: Operation,
  copy: () => Promise<T>,
): Promise<T> {
  const preemption = new AbortController();
  const timer = setInterval(() => {
    if (operation.timesPreempted >= MAX_PREEMPTIONS || !operation.blocksUrgentWork()) return;
    preemption.abort(new Preempted('The copy gives way to a mount of its origin, and then starts over.'));
  }, GRACE_MS);
  // A back end may never answer, and the timer must not keep the process alive after the engine has stopped.
  operation.signal.addEventListener('abort', () => clearInterval(timer), { once: true });
  const call = withSignal(operation, AbortSignal.any([operation.signal, preemption.signal]));
  const attempt = (): Promise<T> =>
    copy().catch((error: unknown) => {
      // A back end that is told to stop may fail with any error.
      throw preemption.signal.aborted && !operation.aborted ? preemption.signal.reason : error;
    });
  try {
    return await operation.longRunning(spec.step, () => jobs.run(spec, call, (job) => operation.asJob(job, attempt)));
  } finally {
    clearInterval(timer);
  }
}

import type { Call } from './call.js';

/** Names a job. Work that is run again under the same names is the same job, resumed. */
export interface JobSpec {
  /** One word, such as `free`. */
  readonly kind: string;
  /** The volume or snapshot that it works on. */
  readonly subject: string;
  /** It cannot be resumed, so it is not listed once its caller has gone. */
  readonly endsWithCaller?: boolean;
}

/**
 * Makes long work show in `hawser job`, where it can be cancelled. The engine does this for copies and snapshots. Inject
 * it for a back end's own work, such as freeing the space of a deleted volume.
 */
export abstract class JobRunner {
  /** The call that `work` gets has `progress`, and aborts if the job is cancelled. This then throws `Refused`. */
  abstract run<T>(spec: JobSpec, call: Call, work: (call: Call) => Promise<T>): Promise<T>;
}

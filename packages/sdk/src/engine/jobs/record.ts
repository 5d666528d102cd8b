import { z } from 'zod';
import { FORMAT_VERSION, type RecordFormat } from '../../store/records.js';
import type { Job } from '../api.js';

export const JOB_TAG = 'job';

/** How often a running job rewrites its record, and so learns that it was cancelled. */
export const UPDATE_MS = 5000;

/** A record that is not rewritten for this long has lost its process. It leaves room for clocks that differ. */
const ABANDONED_MS = 60_000;

/** How long an interrupted job waits to be resumed before it is forgotten. */
const EXPIRY_MS = 24 * 3600_000;

/** A job among the store's tasks, under the key `job/ID`. */
export interface JobRecord {
  readonly version: number;
  readonly kind: 'job';
  readonly node: string;
  /** With the node, it tells a process which jobs were its predecessor's. */
  readonly role: string;
  readonly state: Job['state'];
  /** For people. */
  readonly summary: string;
  readonly job: Omit<Job, 'node' | 'state'>;
  /** By its node's clock. It decides only what is shown. */
  readonly updatedAt: string;
}

export const JOB_FORMAT: RecordFormat<JobRecord> = {
  collection: 'tasks',
  schema: z.lazy(() =>
    z.looseObject({
      version: z.literal(FORMAT_VERSION),
      kind: z.literal('job'),
      node: z.string(),
      role: z.string(),
      state: z.enum(['running', 'cancelling', 'interrupted']),
      summary: z.string(),
      job: z.object({
        id: z.string(),
        kind: z.string(),
        subject: z.string(),
        startedAt: z.string(),
        progress: z.object({ done: z.number(), total: z.number() }).optional(),
      }),
      updatedAt: z.string(),
    }),
  ),
  tags: () => [JOB_TAG],
};

export function jobKey(id: string): string {
  return `job/${id}`;
}

/** Returns `undefined` once the job has expired, or has lost its process after it was cancelled. */
export function jobOf({ job, node, state, updatedAt }: JobRecord): Job | undefined {
  const ageMs = Date.now() - Date.parse(updatedAt);
  if (ageMs > (state === 'cancelling' ? ABANDONED_MS : EXPIRY_MS)) return undefined;
  return { ...job, node, state: ageMs > ABANDONED_MS ? 'interrupted' : state };
}

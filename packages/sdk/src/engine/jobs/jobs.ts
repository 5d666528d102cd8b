import type { Call } from '../../contracts/call.js';
import { NotFound } from '../../errors.js';
import { Records, parseRecord, unlessUnreadable } from '../../store/records.js';
import type { Job, Jobs } from '../api.js';
import type { Core } from '../core.js';
import { JOB_FORMAT, JOB_TAG, type JobRecord, jobKey, jobOf } from './record.js';

/** The jobs of every process that shares the store. */
export function jobsOf({ jobs, operations, store }: Core): Jobs {
  const list = async (call: Call): Promise<Job[]> => {
    const entries = await call.step('reading the jobs', () =>
      store.list({ collection: 'tasks', tag: JOB_TAG }, call.signal),
    );
    const recorded = entries.flatMap(
      ({ key, value }) => unlessUnreadable(call.log, () => jobOf(parseRecord(JOB_FORMAT.schema, value, key))) ?? [],
    );
    const byId = new Map([...recorded, ...jobs.local()].map((job) => [job.id, job]));
    return [...byId.values()].sort((a, b) => a.startedAt.localeCompare(b.startedAt));
  };

  return {
    list: (caller) => operations.run({ name: 'listJobs', subject: 'all jobs' }, caller, list),
    get: (id, caller) =>
      operations.run(
        { name: 'getJob', subject: id },
        caller,
        async (call) => (await list(call)).find((job) => job.id === id) ?? noSuchJob(id),
      ),
    cancel: (id, caller) =>
      operations.run({ name: 'cancelJob', subject: id }, caller, async ({ signal }) => {
        if (jobs.cancel(id)) return;
        if (!/^[0-9a-f]{12}$/.test(id)) noSuchJob(id);
        const cancel = (record: JobRecord | undefined): JobRecord | undefined => {
          const job = record && jobOf(record);
          if (!job) noSuchJob(id);
          // An interrupted job has no process that could end it.
          return job.state === 'interrupted' ? undefined : { ...record, state: 'cancelling' };
        };
        await Records.in(store, JOB_FORMAT).update(jobKey(id), cancel, signal);
      }),
  };
}

function noSuchJob(id: string): never {
  throw new NotFound(`There is no job ${id}. It may have ended. \`hawser job list\` shows the jobs.`);
}

import { JobRunner, backgroundCall } from '@hawser/sdk';
import { sleep } from '@hawser/sdk/util';
import { expect, it } from '@jest/globals';
import { outcome, startCsi } from './harness.js';

it.each(['all', 'controller', 'node'] as const)('lists, shows and cancels a job in the role %s', async (role) => {
  const { admin, engine } = await startCsi({ role });
  let progress: ((done: number, total: number) => void) | undefined;
  const call = backgroundCall(engine.log, new AbortController().signal);
  const ended = engine
    .resolve(JobRunner)
    .run({ kind: 'free', subject: 'data' }, call, (jobCall) => {
      progress = jobCall.progress;
      return sleep(60_000, jobCall.signal);
    })
    .catch((error: unknown) => error);

  const { jobs } = await admin.listJobs();
  const expected = { kind: 'free', subject: 'data', node: 'here', state: 'running' };
  expect(jobs).toEqual([{ ...expected, id: expect.any(String), startedAt: expect.stringMatching(/^\d{4}-.*Z$/) }]);
  const { id } = jobs[0];
  progress?.(0, 2 ** 40);
  expect(await admin.getJob({ id })).toEqual({ job: { ...jobs[0], doneBytes: 0, totalBytes: 2 ** 40 } });

  expect(await admin.cancelJob({ id })).toEqual({});
  expect(await ended).toMatchObject({ code: 'Refused' });
  expect(await admin.listJobs()).toEqual({ jobs: [] });
});

it('refuses a missing or unknown job ID', async () => {
  const { admin } = await startCsi();
  for (const call of [admin.getJob, admin.cancelJob]) {
    expect(await outcome(call())).toBe('INVALID_ARGUMENT: The field id is required.');
    expect(await outcome(call({ id: 'unknown' }))).toMatch(/^NOT_FOUND/);
  }
});

import { NotFound } from '@hawser/sdk';
import type { Command } from 'commander';
import { type Connection, addConnectionOptions, withConnection } from '../client/connection.js';
import { describeProgress } from '../client/terminal.js';
import { examples, notEmpty } from '../options.js';
import { fields, print, printable, table } from '../output.js';

export function define(job: Command): void {
  addConnectionOptions(job).addHelpText(
    'afterAll',
    `\nA job is long work, such as a copy. It is listed until it ends.\n${examples(
      'hawser job list',
      'hawser job show 3f2a9c41d07e -o json',
      'hawser job cancel 3f2a9c41d07e',
    )}`,
  );
  job
    .command('list')
    .alias('ls')
    .description('List the jobs, oldest first')
    .action(() => withConnection(job, listJobs));
  job
    .command('show')
    .description('Show a job and its progress')
    .argument('<id>', 'from "hawser job list"', notEmpty)
    .action((id: string) => withConnection(job, (driver) => showJob(driver, id)));
  job
    .command('cancel')
    .description('Stop a job. The request that waits for it fails')
    .argument('<id>', 'from "hawser job list"', notEmpty)
    .action((id: string) => withConnection(job, (driver) => cancelJob(driver, id)));
}

async function listJobs({ admin, format, callOptions }: Connection): Promise<void> {
  const { jobs } = await admin.listJobs({}, callOptions);
  await print(format, jobs, () => {
    const rows = jobs.map((job) => [
      job.id,
      job.kind,
      job.subject,
      job.node,
      job.state,
      describeProgress(job),
      job.startedAt,
    ]);
    return table(['ID', 'KIND', 'SUBJECT', 'NODE', 'STATE', 'PROGRESS', 'STARTED'], rows) || 'There are no jobs.';
  });
}

async function showJob({ admin, format, callOptions }: Connection, id: string): Promise<void> {
  const { job } = await admin.getJob({ id }, callOptions);
  if (!job) throw new NotFound(`There is no job ${id}. See "hawser job list".`);
  await print(format, job, () => [
    fields({
      ID: job.id,
      Kind: job.kind,
      Subject: job.subject,
      Node: job.node,
      State: job.state,
      Progress: describeProgress(job),
      Started: job.startedAt,
    }),
    job.state === 'interrupted' ? 'It resumes when its request is repeated, and is forgotten after a day.' : '',
  ]);
}

async function cancelJob({ admin, format, callOptions }: Connection, id: string): Promise<void> {
  await admin.cancelJob({ id }, callOptions);
  await print(format, { id }, () => printable(`Job ${id} is cancelled. If it is running, it stops within seconds.`));
}

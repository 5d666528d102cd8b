import { expect, it } from '@jest/globals';
import { JobRunner, backgroundCall } from '../src/index.js';
import { sleep } from '../src/util/index.js';
import { RWO, cluster, on, pass, refusal, settled, useVirtualClock } from './rig/world.js';

useVirtualClock();

const HOUR = 3600_000;

/** A volume on node `a`, whose clones take ten minutes. `clone` gives the outcome or the error. */
async function slowClones() {
  const nodes = await cluster();
  const handle = await nodes.hq.create('data', { requisite: [on('a')] });
  const slow = async (effect, call) => {
    call.progress(1, 4);
    await sleep(600_000, call.signal).catch(() => Promise.reject(new Error('cp was killed.')));
    return effect();
  };
  nodes.a.faults.clone = slow;
  const request = { name: 'copy', usages: [RWO], origin: { kind: 'volume', handle } };
  const clone = (timeoutMs = HOUR) => nodes.hq.controller.createVolume(request, { timeoutMs }).catch((error) => error);
  const attempts = () => nodes.a.steps.filter((step) => step === 'clone').length;
  return { ...nodes, handle, clone, attempts };
}

it("shows a node's copy at the controller, with its progress, until it ends", async () => {
  const { world, hq, clone, where } = await slowClones();
  const first = clone(5000);
  await pass(60_000);
  expect(await first).toMatchObject(refusal('Timeout', 'It goes on'));
  const [job] = await hq.jobs.list();
  expect(job).toMatchObject({
    kind: 'clone',
    subject: 'copy',
    node: 'a',
    state: 'running',
    progress: { done: 1, total: 4 },
  });
  expect(await hq.jobs.get(job.id)).toEqual(job);

  await settled(clone());
  await pass(0);
  expect([where('copy'), world.records.values('tasks')]).toEqual([['a'], []]);
  await expect(hq.jobs.get(job.id)).rejects.toMatchObject(refusal('NotFound', 'no job'));
});

it.each(['hq', 'a'])('cancels a copy from %s, and tells whoever waits for it', async (from) => {
  const nodes = await slowClones();
  const cloning = nodes.clone();
  await pass(2000);
  await nodes[from].jobs.cancel((await nodes.hq.jobs.list())[0].id);
  await pass(6000);
  expect(await cloning).toMatchObject({ ...refusal('Refused', 'was cancelled'), nothingCreated: false });
  expect([await nodes.hq.jobs.list(), nodes.where('copy')]).toEqual([[], []]);
});

it('shows the job of a process that died as interrupted, and resumes it as the same job', async () => {
  const { world, a, hq, clone, where } = await slowClones();
  clone(5000);
  await pass(10_000);
  const [{ id }] = await hq.jobs.list();
  a.kill();
  await pass(70_000);
  expect(await hq.jobs.list()).toMatchObject([{ id, state: 'interrupted' }]);

  (await world.start('a', 'node')).faults.clone = (effect, call) => sleep(5000, call.signal).then(effect);
  const resumed = clone();
  await pass(2000);
  expect(await hq.jobs.list()).toMatchObject([{ id, state: 'running' }]);
  await pass(4000);
  expect([(await resumed).name, where('copy'), await hq.jobs.list()]).toEqual(['copy', ['a'], []]);
});

it('marks the job of a killed process as interrupted as soon as that is back', async () => {
  const { world, a, hq, clone } = await slowClones();
  clone(5000);
  await pass(10_000);
  a.kill();
  await world.start('a', 'node');
  expect(await hq.jobs.list()).toMatchObject([{ state: 'interrupted' }]);
});

it('does not cancel a new attempt for a cancel that a dead one never read', async () => {
  const { world, a, hq, clone } = await slowClones();
  clone(5000);
  await pass(10_000);
  a.kill();
  await hq.jobs.cancel((await hq.jobs.list())[0].id);
  (await world.start('a', 'node')).faults.clone = (effect, call) => sleep(8000, call.signal).then(effect);
  expect([await hq.jobs.list(), await settled(clone())]).toMatchObject([[], { name: 'copy' }]);
});

it('marks a job as interrupted when its engine stops, and forgets it when it is cancelled', async () => {
  const { a, hq, clone } = await slowClones();
  clone(5000);
  await pass(10_000);
  await settled(a.stop(100));
  const [job] = await hq.jobs.list();
  expect(job.state).toBe('interrupted');
  await hq.jobs.cancel(job.id);
  expect(await hq.jobs.list()).toEqual([]);
  await expect(hq.jobs.cancel(job.id)).rejects.toMatchObject(refusal('NotFound'));
});

it('removes the record of a job that nobody resumed within a day', async () => {
  const { world, a, clone } = await slowClones();
  const job = { id: '0123456789ab', kind: 'free', subject: 'old', startedAt: '' };
  const updatedAt = new Date(Date.now() - 25 * HOUR).toISOString();
  world.records.force(
    'tasks',
    `job/${job.id}`,
    { version: 1, kind: 'job', node: 'a', role: 'node', state: 'running', summary: '', job, updatedAt },
    ['job'],
  );
  expect(await a.jobs.list()).toEqual([]);
  clone();
  await pass(2000);
  expect(world.records.select({ collection: 'tasks', tag: 'job' })).toMatchObject([
    { value: { summary: 'clone copy' } },
  ]);
});

it('lets a mount of the origin go first, and then copies again', async () => {
  const { a, handle, clone, attempts, where } = await slowClones();
  const cloning = clone();
  await pass(60_000);
  await settled(a.stage(handle, RWO, { timeoutMs: 3000 }));
  expect(where('copy')).toEqual([]);
  await pass(600_000);
  expect([(await cloning).name, attempts()]).toEqual(['copy', 2]);
});

it('keeps its place ahead of a deletion of the origin when it gives way', async () => {
  const { a, hq, handle, clone, where } = await slowClones();
  const cloning = clone();
  await pass(1000);
  const deleting = hq.controller.deleteVolume({ handle }, { timeoutMs: HOUR });
  await pass(1000);
  await settled(a.stage(handle).then(() => a.unstage(handle)));
  expect(where('data')).toEqual(['a']);
  await settled(deleting);
  expect([(await cloning).name, where('copy'), where('data')]).toEqual(['copy', ['a'], []]);
});

it('does not mark a copy as blank when the mount that it gave way to has formatted its origin', async () => {
  const { a, handle, clone } = await slowClones();
  const cloning = clone();
  await pass(1000);
  await settled(a.stage(handle));
  await settled(cloning);
  expect(a.host.storage.disks.get('copy').labels).not.toHaveProperty('contents');
});

it('stays cancelled when it gives way before it has heard of that', async () => {
  const { a, hq, handle, clone, where } = await slowClones();
  const cloning = clone();
  await pass(1500);
  await hq.jobs.cancel((await hq.jobs.list())[0].id);
  await settled(a.stage(handle));
  expect([await settled(cloning), where('copy')]).toMatchObject([refusal('Refused', 'cancelled'), []]);
});

it('gives the copy to its caller when it is cancelled too late', async () => {
  const { a, clone } = await slowClones();
  a.faults.clone = (effect, call) => effect() && sleep(HOUR, call.signal);
  const cloning = clone();
  await pass(100);
  await a.jobs.cancel((await a.jobs.list())[0].id);
  expect(await settled(cloning)).toMatchObject({ name: 'copy', handle: expect.any(String) });
});

it('gives way to the grant that comes before a mount', async () => {
  const { hq, handle, clone } = await slowClones();
  clone();
  await pass(1000);
  expect(await settled(hq.controller.grant({ handle, node: 'a', usage: RWO }, { timeoutMs: 5000 }))).toEqual({});
});

it('tells a copy why it is stopped when its engine stops', async () => {
  const { a, clone } = await slowClones();
  let reason;
  a.faults.clone = (_effect, { signal }) => sleep(HOUR, signal).catch((error) => Promise.reject((reason = error)));
  clone(5000);
  await pass(1000);
  await settled(a.stop(100));
  expect(reason).toMatchObject(refusal('Unavailable', 'is stopping'));
});

it('does not give its caller a cancelled copy that is listed and cannot be opened', async () => {
  const { a, clone } = await slowClones();
  a.faults.clone = (effect, call) => effect() && sleep(HOUR, call.signal);
  const cloning = clone();
  await pass(100);
  a.faults.get = async () => undefined;
  await a.jobs.cancel((await a.jobs.list())[0].id);
  expect(await settled(cloning)).toMatchObject(refusal('Refused', 'cancelled'));
});

it('finishes a copy although its origin is mounted again and again, and its request repeated', async () => {
  const { a, handle, clone, attempts } = await slowClones();
  let outcome;
  clone().then((result) => (outcome = result));
  for (let round = 0; round < 15; round += 1) {
    await pass(60_000);
    a.stage(handle, RWO, { timeoutMs: 10_000 }).catch(() => undefined);
    await pass(100);
    clone(15_000);
  }
  await pass(400_000);
  expect([outcome?.name, attempts()]).toEqual(['copy', 11]);
});

it('writes nothing for short work, and works while the store is away', async () => {
  const { a } = await cluster();
  const run = (ms) =>
    a
      .resolve(JobRunner)
      .run({ kind: 'free', subject: 'x' }, backgroundCall(a.log, new AbortController().signal), ({ signal }) =>
        sleep(ms, signal).then(() => 'done'),
      );
  await settled(run(500));
  await pass(2000);
  expect(a.steps).toEqual(['get tasks']);
  a.offline = true;
  expect(await settled(run(20_000))).toBe('done');
});

it('removes the record of a job that ended while the store was away, once that is back', async () => {
  const { world, a } = await cluster();
  const call = backgroundCall(a.log, new AbortController().signal);
  const job = a.resolve(JobRunner).run({ kind: 'free', subject: 'x' }, call, ({ signal }) => sleep(3000, signal));
  await pass(2000);
  a.offline = true;
  await settled(job);
  await pass(10_000);
  expect(world.records.values('tasks')).toMatchObject([{ state: 'running' }]);
  a.offline = false;
  await pass(20_000);
  expect(world.records.values('tasks')).toEqual([]);
});

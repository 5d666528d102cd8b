import { createLogger } from '@hawser/sdk';
import { afterEach, beforeEach, expect, it, jest } from '@jest/globals';
import { type Reconcile, WorkQueue } from '../src/index.js';

let stop: AbortController;
const pass = (ms: number) => jest.advanceTimersByTimeAsync(ms);
const take = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));

function start(reconcile: Reconcile, options = {}) {
  const runs: string[] = [];
  const noted: Reconcile = (key, signal) => (runs.push(key), reconcile(key, signal));
  const queue = new WorkQueue(noted, { name: 'tests', log: createLogger('silent'), ...options });
  return { queue, runs, running: queue.run(stop.signal) };
}

beforeEach(() => {
  jest.useFakeTimers({ doNotFake: ['queueMicrotask'] });
  stop = new AbortController();
});
afterEach(() => {
  stop.abort();
  jest.useRealTimers();
});

it('merges duplicates, and gives a key that changed during its run one more', async () => {
  const { queue, runs } = start(() => take(100));
  for (const key of ['a', 'a', 'b', 'a']) queue.add(key);
  await pass(50);
  for (const key of ['a', 'a']) queue.add(key);
  await pass(10);
  expect(runs).toEqual(['a', 'b']);
  await pass(1000);
  expect(runs).toEqual(['a', 'b', 'a']);
});

it('works on no more keys at once than it may, and a slow one holds up no other', async () => {
  const { queue, runs } = start((key) => take(key === 'slow' ? 10_000 : 100), { concurrency: 2 });
  for (const key of ['slow', 'a', 'b', 'c']) queue.add(key);
  await pass(50);
  expect(runs).toEqual(['slow', 'a']);
  await pass(200);
  expect(runs).toEqual(['slow', 'a', 'b', 'c']);
});

it('backs off up to its limit, and forgets that after a success', async () => {
  const times: number[] = [];
  const failing = async () => {
    if (times.push(performance.now()) !== 8) throw new Error('not yet');
  };
  const { queue } = start(failing, { maxRetryMs: 2000 });
  queue.add('a');
  await pass(60_000);
  queue.add('a');
  await pass(200);
  const pauses = times.slice(1).map((time, n) => time - times[n]);
  expect(pauses).toHaveLength(9);
  for (const [n, longest] of [200, 400, 800, 1600, 2000, 2000, 2000].entries()) {
    expect(pauses[n]).toBeGreaterThanOrEqual(longest * 0.75);
    expect(pauses[n]).toBeLessThanOrEqual(longest);
  }
});

it('keeps the earliest of several delays', async () => {
  const { queue, runs } = start(async () => undefined);
  for (const ms of [500, 100, 900]) queue.addAfter('a', ms);
  await pass(101);
  expect(runs).toEqual(['a']);
  await pass(2000);
  expect(runs).toEqual(['a']);
});

it('aborts a run at its deadline, and at the end waits for runs and leaves no timer', async () => {
  const ended: string[] = [];
  const untilAborted: Reconcile = async (key, signal) => {
    await new Promise((resolve) => signal.addEventListener('abort', resolve));
    await take(10);
    ended.push(key);
  };
  const { queue, running } = start(untilAborted, { timeoutMs: 1000 });
  queue.add('late');
  await pass(1020);
  queue.add('stopped');
  queue.addAfter('never', 5000);
  await pass(1);
  stop.abort();
  const atEnd = running.then(() => [...ended]);
  await pass(20);
  expect(await atEnd).toEqual(['late', 'stopped']);
  expect(jest.getTimerCount()).toBe(0);
});

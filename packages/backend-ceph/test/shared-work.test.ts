import { type Call, backgroundCall, createLogger } from '@hawser/sdk';
import { expect, it } from '@jest/globals';
import { SharedQuery, SharedWork } from '../src/fencing/shared-work.js';

const log = createLogger('silent');
const settle = () => new Promise(setImmediate);

function caller() {
  const controller = new AbortController();
  return { ...backgroundCall(log, controller.signal), giveUp: () => controller.abort(new Error('gave up')) };
}

/** Work that the test ends by hand, or that ends when it is cancelled. */
function manual() {
  const runs: { signal: AbortSignal; resolve(value: string): void; reject(error: Error): void }[] = [];
  const work = ({ signal }: Call) =>
    new Promise<string>((resolve, reject) => {
      runs.push({ signal, resolve, reject });
      signal.addEventListener('abort', () => reject(new Error('cancelled')));
    });
  return { runs, work };
}

it('goes on for the others when one call gives up, and keeps its result for later ones', async () => {
  const [{ runs, work }, first, second] = [manual(), caller(), caller()];
  const shared = new SharedWork(log, work);
  const waits = [shared.join(first.signal), shared.join(second.signal)];
  first.giveUp();
  await expect(waits[0]).rejects.toThrow('gave up');
  runs[0].resolve('done');
  expect([await waits[1], shared.isJoinable, await shared.join(caller().signal)]).toEqual(['done', true, 'done']);
});

it('is cancelled when the last call gives up', async () => {
  const [{ runs, work }, only] = [manual(), caller()];
  const shared = new SharedWork(log, work);
  const wait = shared.join(only.signal);
  only.giveUp();
  await expect(wait).rejects.toThrow('gave up');
  expect([runs[0].signal.aborted, shared.isJoinable]).toEqual([true, false]);
});

it('cannot be joined after it has failed', async () => {
  const shared = new SharedWork(log, () => Promise.reject(new Error('broken')));
  await expect(shared.join(caller().signal)).rejects.toThrow('broken');
  expect(shared.isJoinable).toBe(false);
});

it('gives calls that come during a round the next answer, whatever became of that round', async () => {
  const { runs, work } = manual();
  const query = new SharedQuery(work);
  const early = query.ask(caller());
  await settle();
  const late = [query.ask(caller()), query.ask(caller())];
  await settle();
  expect(runs).toHaveLength(1);
  runs[0].reject(new Error('broken'));
  await expect(early).rejects.toThrow('broken');
  await settle();
  runs[1].resolve('fresh');
  expect([await Promise.all(late), runs.length]).toEqual([['fresh', 'fresh'], 2]);
});

it('skips a round that nobody waits for any more', async () => {
  const [{ runs, work }, impatient] = [manual(), caller()];
  const query = new SharedQuery(work);
  const first = query.ask(caller());
  await settle();
  const dropped = query.ask(impatient);
  impatient.giveUp();
  await expect(dropped).rejects.toThrow('gave up');
  const last = query.ask(caller());
  runs[0].resolve('old');
  await settle();
  runs[1].resolve('new');
  expect([await first, await last, runs.length]).toEqual(['old', 'new', 2]);
});

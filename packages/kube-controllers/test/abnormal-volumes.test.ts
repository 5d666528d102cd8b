import { afterEach, expect, it, jest } from '@jest/globals';
import { VOLUMES } from '../src/kinds.js';
import { reportAbnormalVolumes } from '../src/volumes/abnormal-volumes.js';
import { setUp } from './volume-harness.js';

afterEach(() => void jest.useRealTimers());

it("shows a holder's condition on the claim and its pods, for as long as it lasts", async () => {
  const { context, engine, events, provision, claim, put, all } = setUp();
  await provision(claim);
  const foreign = { csi: { driver: 'other', volumeHandle: 'h' }, claimRef: { name: 'theirs', namespace: 'app' } };
  put(VOLUMES, { metadata: { name: 'foreign' }, spec: foreign });
  jest.useFakeTimers();
  let listener;
  engine.holds = { watch: async (given) => void (listener = given) };
  const stop = new AbortController();
  const running = reportAbnormalVolumes(context, { list: () => all(VOLUMES), onChange: () => undefined }, stop.signal);

  const pods = [{ uid: 'p', name: 'web', namespace: 'app' }, { uid: '/mnt/by-hand' }];
  const holding = (condition?) =>
    listener('key', { holders: [{ token: 't', node: 'n1', handle: 'h', state: 'held', pods, condition }] });
  const eventsWithin = async (minutes) => {
    await jest.advanceTimersByTimeAsync(minutes * 60_000);
    return events.record.mock.calls.splice(0).map(([{ metadata }, ...rest]) => [metadata.name, ...rest].join(' '));
  };
  events.record.mockClear();
  holding();
  expect(await eventsWithin(1)).toEqual([]);
  holding('No limits.');
  const warnings = ['data', 'web'].map((name) => `${name} Warning VolumeConditionAbnormal On node n1: No limits.`);
  expect([await eventsWithin(1), await eventsWithin(10)]).toEqual([warnings, warnings]);
  holding();
  expect(await eventsWithin(60)).toEqual([expect.stringMatching(/^data Normal VolumeConditionNormal/)]);
  stop.abort();
  await running;
});

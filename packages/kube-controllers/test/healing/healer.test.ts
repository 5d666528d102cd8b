import { Conflict } from '@hawser/kube';
import { Unavailable } from '@hawser/sdk';
import { afterEach, beforeEach, expect, it, jest } from '@jest/globals';
import { fakeCluster } from '../../../../test/fake-cluster.js';
import { Healer } from '../../src/healing/healer.js';
import { PODS, VOLUMES } from '../../src/kinds.js';

beforeEach(() => void jest.useFakeTimers({ doNotFake: ['queueMicrotask'] }));
afterEach(() => void jest.useRealTimers());

function setUp() {
  const cluster = fakeCluster();
  cluster.put(VOLUMES, { metadata: { name: 'pv' } });
  const [evicted, events, hold] = [[], { record: jest.fn() }, { holders: [] }];
  const evict = jest.fn(async (metadata, _signal, options) => {
    if (options?.dryRun) return true;
    evicted.push(metadata.uid);
    return cluster.change(PODS, metadata, { metadata: { deletionTimestamp: 'soon' } });
  });
  const client = { ...cluster.client, list: jest.fn(cluster.client.list), patch: jest.fn(cluster.client.patch), evict };
  const engine = { log: { warn: jest.fn() }, holds: { list: async () => [hold] } };
  /** A new pod, whose mount has died. */
  const die = (uid, dead = true) => {
    const metadata = { name: 'web', namespace: 'app', uid };
    cluster.put(PODS, { metadata: { ...metadata, ownerReferences: [{ controller: true }] } });
    hold.holders = [
      { node: 'n', handle: 'h', state: 'held', failover: 'auto', condition: 'Bad.', dead, pods: [metadata] },
    ];
  };
  /** A new leader, for so many seconds. */
  const lead = async (seconds) => {
    const [healer, term] = [new Healer({ client, engine, events }, () => cluster.all(VOLUMES)), new AbortController()];
    healer.onHold('key', hold);
    const running = healer.run(term.signal);
    await jest.advanceTimersByTimeAsync(seconds * 1000);
    term.abort();
    await running;
  };
  return { client, evicted, die, lead, reasons: () => events.record.mock.calls.map((call) => call[2]) };
}

it('makes no request while no mount is dead', async () => {
  const { client, die, lead } = setUp();
  die('first', false);
  await lead(3600);
  expect(client.list).not.toHaveBeenCalled();
});

it('keeps its back-off across pods and leaders', async () => {
  const { evicted, die, lead } = setUp();
  die('first');
  await lead(1).then(() => lead(1));
  die('second');
  await lead(10).then(() => lead(10));
  expect(evicted).toEqual(['first']);
  await lead(10);
  expect(evicted).toEqual(['first', 'second']);
});

it('counts no round, and reports once, while a budget refuses', async () => {
  const { client, evicted, die, lead, reasons } = setUp();
  die('first');
  for (let refusals = 0; refusals < 5; refusals++) client.evict.mockRejectedValueOnce(new Unavailable('Budget.'));
  await lead(120);
  expect([evicted, client.patch.mock.calls.length, reasons()]).toEqual([
    ['first'],
    1,
    ['DeadMount', 'DeadMountEvicted'],
  ]);
});

it('evicts nobody until the round is on record', async () => {
  const { client, evicted, die, lead, reasons } = setUp();
  die('first');
  client.patch.mockRejectedValue(new Conflict('Changed.'));
  await lead(60);
  expect([evicted, reasons()]).toEqual([[], []]);
});

import { afterEach, beforeEach, expect, it, jest } from '@jest/globals';
import { OrphanHoldCollector } from '../../src/failover/orphan-hold-collector.js';
import { startFailover } from '../../src/failover/start.js';

beforeEach(() => void jest.useFakeTimers());
afterEach(() => void jest.useRealTimers());

/** Compares once a minute, and returns the minute at which the hold was revoked, if it was. */
async function revokedAt({
  uid = 'p',
  state = 'held',
  hasPod = () => false,
  healthy = false,
  stable = true,
  transfer = false,
  lost = false,
  watchHasPod = undefined,
  reads = [],
}) {
  const holders = [{ token: 't', node: 'a', state, transfer, pods: transfer ? [] : [{ uid }] }];
  const revoke = jest.fn();
  const engine = { abilities: {}, takenOver: [], holds: { list: async () => [{ key: 'k', holders }], revoke } };
  let minute = 0;
  const orchestrator = { pods: async (node) => (reads.push(node), hasPod(minute) ? [{ uidOnNode: 'p' }] : []) };
  const liveness = { isClusterStable: () => stable, isHealthy: () => healthy, isLost: () => lost };
  const allHolders = () => holders.map((holder) => ({ ...holder, podUids: holder.pods.map((pod) => pod.uid) }));
  const collector = new OrphanHoldCollector(
    { engine, orchestrator },
    { liveness, allHolders },
    () => watchHasPod ?? hasPod(minute),
  );
  for (; minute < 10; minute++, jest.advanceTimersByTime(60_000)) {
    await collector.run(new AbortController().signal);
    if (revoke.mock.calls.length > 0) return minute;
  }
  return undefined;
}

it.each([
  ['at the second comparison, where nobody is left to unmount it', {}, 1],
  ['after six minutes on a healthy node', { healthy: true }, 6],
  ['at the second comparison, if its fence was cut short', { state: 'revoking', healthy: true, hasPod: () => true }, 1],
  ['never while its pod is there', { hasPod: () => true }, undefined],
  ['never for a pod that only the watch lacks', { hasPod: () => true, watchHasPod: false }, undefined],
  ['never for a pod that was missing once', { hasPod: (minute) => minute % 2 === 0 }, undefined],
  ['never if it was mounted by hand', { uid: '/mnt/data' }, undefined],
  ["never if it is a transfer's, on a healthy node", { transfer: true, healthy: true }, undefined],
  ["never if it is a transfer's, and only kubelet is silent", { transfer: true }, undefined],
  ["at the second comparison if it is a transfer's, on a lost node", { transfer: true, lost: true }, 1],
  ['never during an outage', { stable: false }, undefined],
])('releases a hold %s', async (_name, situation, minute) => {
  expect(await revokedAt(situation)).toBe(minute);
});

it('reads the ledger once when many nodes are in doubt', async () => {
  const holders = Array.from({ length: 50 }, (_, at) => ({
    token: `t${at}`,
    node: `n${at}`,
    state: 'held',
    pods: [],
    podUids: [],
  }));
  const [list, pods] = [jest.fn(async () => [{ key: 'k', holders }]), jest.fn(async () => [])];
  const monitor = { liveness: { isClusterStable: () => true, isHealthy: () => true }, allHolders: () => holders };
  const context = { engine: { holds: { list } }, orchestrator: { pods } };
  await new OrphanHoldCollector(context, monitor, () => false).run(new AbortController().signal);
  expect([list.mock.calls.length, pods.mock.calls.length]).toEqual([1, 50]);
});

it('reads nothing while each hold has its pod', async () => {
  const reads = [];
  await revokedAt({ hasPod: () => true, reads });
  expect(reads).toEqual([]);
});

it.each([
  [{ graceSeconds: 10 }, 'silent for 10 s at a time'],
  [{ graceSeconds: NaN }, 'grace period'],
  [{ comparisonSeconds: 1e9 }, '0 to switch that off'],
])('refuses to start with %j', async (options, message) => {
  await expect(startFailover({}, options)).rejects.toThrow(message);
});

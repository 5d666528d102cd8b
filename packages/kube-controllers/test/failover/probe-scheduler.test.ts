import { afterEach, beforeEach, expect, it, jest } from '@jest/globals';
import { sleep } from '@hawser/sdk/util';
import { Liveness } from '../../src/failover/liveness.js';
import { findProbeObstacles } from '../../src/failover/probe-check.js';
import { ProbeScheduler } from '../../src/failover/probe-scheduler.js';
import { PROBE_MS } from '../../src/failover/prober.js';

const NODES = ['a', 'b', 'c', 'd'];
const CONTROLLER = 'controller';

beforeEach(() => void jest.useFakeTimers());
afterEach(() => void jest.useRealTimers());

/** `reply(from, to)` is what a handshake gets at this moment. A node's address is its name. */
function network(reply) {
  const probeFrom = async (from, { address: to }) => {
    const got = from === to ? 'connected' : reply(from, to);
    if (got === 'silent') await sleep(PROBE_MS, new AbortController().signal);
    return got;
  };
  return {
    probe: (target) => probeFrom(CONTROLLER, target),
    ask: async ({ address: witness }, targets, signal) => {
      if (reply(CONTROLLER, witness) !== 'connected') await sleep(60_000, signal);
      return Promise.all(targets.map((target) => probeFrom(witness, target)));
    },
  };
}

/** The last heartbeat of `a` comes at second 30. Returns how many whole seconds after that it is lost. */
async function play(reply, { givenUpAt = 80, silent = ['a'], backAt = Infinity, each = () => undefined } = {}) {
  const start = performance.now();
  const second = () => (performance.now() - start) / 1000;
  const liveness = new Liveness(15_000);
  const probes = new ProbeScheduler(
    network((from, to) => reply(from, to, second()) ?? 'connected'),
    liveness,
    () => undefined,
  );
  for (const node of NODES) {
    probes.onNode(node, { address: node, kubeletPort: 10_250 });
    probes.onAgent(node, { port: 9808, key: 'key' });
  }
  try {
    for (let at = 0; at < 100; at += 0.25) {
      for (const node of at % 3 === 0 ? NODES : []) {
        if (silent.includes(node) && at > 30 && at < backAt) continue;
        liveness.observe(node, 'agent', `${at}`, performance.now());
        probes.onHeartbeat(node, 'agent');
      }
      each(at, probes, liveness);
      liveness.setGivenUp('a', at >= givenUpAt && at < backAt);
      liveness.tick(new Map(NODES.map((node) => [node, false])), performance.now());
      if (liveness.isLost('a', performance.now())) return Math.floor(at - 30);
      await jest.advanceTimersByTimeAsync(250);
    }
    return undefined;
  } finally {
    probes.stop();
  }
}

const cut =
  (nodes: string, from: number, until = Infinity) =>
  (one, other, at) =>
    at > from && at < until && [...nodes].includes(one) !== [...nodes].includes(other) ? 'silent' : undefined;
const either =
  (...rules) =>
  (...args) =>
    rules.map((rule) => rule(...args)).find(Boolean);
const between =
  (pair: string[], reply = 'silent', from = -1) =>
  (one, other, at) =>
    at > from && pair.includes(one) && pair.includes(other) ? reply : undefined;

it.each([
  ['that nobody reaches, after 3.5 s of probes', cut('a', 31), 7],
  ['that answers, only when Kubernetes gives it up', () => undefined, 50],
  ['that refuses, since its kernel is up', (_from, to, at) => (to === 'a' && at > 31 ? 'refused' : undefined), 50],
  ['that only a witness reaches, when Kubernetes gives it up', between([CONTROLLER, 'a'], 'silent', 31), 50],
  ['that answers at first, soon after it stops', cut('a', 50), 25],
  ['behind a firewall that drops, after the grace period', cut('a', -1), 15],
  ['behind a firewall that rejects, after the grace period', (_from, to) => (to === 'a' ? 'refused' : undefined), 15],
  ['whose witnesses do not reach each other, after the grace period', either(cut('a', 31), between(['b', 'c'])), 15],
  [
    'whose witnesses the controller cannot reach, after the grace period',
    either(cut('a', 31), (from, _to, at) => (from === CONTROLLER && at > 31 ? 'silent' : undefined)),
    15,
  ],
])('loses a node %s', async (_name, reply, seconds) => {
  expect(await play(reply)).toBe(seconds);
});

it('keeps a node whose link drops for 3 s, just as its heartbeat is due', async () => {
  expect(await play(cut('a', 32.99, 35.99), { backAt: 60 })).toBeUndefined();
});

it('keeps a node that nobody reaches while its agent is away, as long as kubelet is on time', async () => {
  const each = (at, probes, liveness) => {
    if (at % 10 !== 5) return;
    liveness.observe('a', 'kubelet', `${at}`, performance.now());
    probes.onHeartbeat('a', 'kubelet');
  };
  expect(await play(cut('a', 31), { each, givenUpAt: Infinity })).toBeUndefined();
});

it('does not go by silence at an address that has never answered', async () => {
  const each = (at, probes) => at === 31 && probes.onNode('a', { address: 'z' });
  expect(await play(cut('z', 0), { each })).toBe(15);
});

it('ends the probes of a node whose Node is deleted', async () => {
  const probedAt = [];
  const each = (at, probes) => at === 40 && probes.onNode('a', undefined);
  await play((_from, to, at) => void (to === 'a' && probedAt.push(at)), { each });
  expect(Math.floor(probedAt.at(-1))).toBe(39);
});

it('loses a node that was cut off along with another', async () => {
  expect(await play(cut('ab', 31), { silent: ['a', 'b'] })).toBe(8);
});

it('keeps a node that was cut off along with most others', async () => {
  expect(await play(cut('abc', 31), { silent: ['a', 'b', 'c'] })).toBeUndefined();
});

it('tells the doctor which nodes take no probes, are out of reach, or reach no others', async () => {
  const reply = (from, to) => (to === 'b' || from === 'c' ? 'refused' : 'connected');
  const nodes = [...NODES, 'old'].map((name) => ({
    name,
    address: name,
    probe: name === 'old' ? undefined : { port: 9808, key: 'key' },
  }));
  expect(await findProbeObstacles(network(reply), nodes, new AbortController().signal)).toEqual({
    unserved: ['old'],
    unreached: ['b'],
    isolated: ['c'],
  });
});

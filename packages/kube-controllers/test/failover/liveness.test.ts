import { expect, it } from '@jest/globals';
import { Liveness } from '../../src/failover/liveness.js';

/** Plays two minutes. `silent(node, source, second)` says who is not heard. Returns when each node was first lost. */
function play(names, silent, { unreadable = () => false, tainted = '' } = {}) {
  const liveness = new Liveness(15_000);
  const lost = {};
  for (let second = 0; second < 120; second++) {
    const now = second * 1000;
    for (const node of names) {
      for (const [source, period] of Object.entries({ kubelet: 10, agent: 3 })) {
        if (second === 0 || (second % period === 0 && !silent(node, source, second)))
          liveness.observe(node, source, `${second}`, now);
      }
    }
    if (unreadable(second)) liveness.readFailed();
    else liveness.tick(new Map([...names].map((node) => [node, tainted.includes(node)])), now);
    for (const node of names) if (liveness.isLost(node, now)) lost[node] ??= second;
  }
  return lost;
}

it.each([
  ['one of two nodes', 'ab', (node, _source, at) => node === 'a' && at > 30, { a: 45 }],
  ['half of four', 'abcd', (node, _source, at) => node < 'c' && at > 30, { a: 45, b: 45 }],
  ['two of three, one after the other', 'abc', (node, _source, at) => at > { a: 30, b: 60 }[node], { a: 45, b: 75 }],
  ['neither of two that go together', 'ab', (_node, _source, at) => at > 30, {}],
  ['none of three out of five', 'abcde', (node, _source, at) => node < 'd' && at > 30, {}],
  ['never the only node', 'a', (_node, _source, at) => at > 30, {}],
  ['no node whose agent alone is silent', 'ab', (node, source) => node === 'a' && source === 'agent', {}],
  ['no node whose kubelet alone is silent', 'ab', (node, source) => node === 'a' && source === 'kubelet', {}],
  ['no straggler after all were silent', 'abc', (node, _source, at) => at > 30 && at < (node === 'a' ? 70 : 60), {}],
  [
    'a straggler only after a grace period of its own',
    'abc',
    (node, _source, at) => at > 30 && (node === 'a' || at < 60),
    { a: 74 },
  ],
  [
    'no node that was being upgraded when all went silent',
    'ab',
    (node, source, at) => at > 39 || (node === 'a' && source === 'agent'),
    {},
  ],
])('loses %s', (_name, names, silent, expected) => {
  expect(play(names, silent)).toEqual(expected);
});

it('starts counting anew when it could not read', () => {
  expect(play('ab', (node, _source, at) => node === 'a' && at > 30, { unreadable: (at) => at === 40 })).toEqual({
    a: 56,
  });
});

it('leaves out of the majority the nodes that an earlier controller failed over', () => {
  const silent = (node, _source, at) => node < 'c' || (node === 'c' && at > 60);
  expect(play('abcd', silent, { tainted: 'ab' }).c).toBe(75);
});

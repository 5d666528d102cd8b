import { expect, it } from '@jest/globals';
import { Liveness } from '../../src/failover/liveness.js';

/** Plays two minutes. `silent(node, voice, second)` says who is not heard. Returns when each node was first lost. */
function play(names, silent, { blind = () => false, tainted = '' } = {}) {
  const liveness = new Liveness(15_000);
  const lost = {};
  for (let second = 0; second < 120; second++) {
    const now = second * 1000;
    for (const node of names) {
      for (const [voice, period] of Object.entries({ kubelet: 10, agent: 3 })) {
        if (second === 0 || (second % period === 0 && !silent(node, voice, second)))
          liveness.observe(node, voice, `${second}`, now);
      }
    }
    if (blind(second)) liveness.blinded();
    else liveness.tick(new Map([...names].map((node) => [node, tainted.includes(node)])), now);
    for (const node of names) if (liveness.isLost(node, now)) lost[node] ??= second;
  }
  return lost;
}

it.each([
  ['one of two nodes', 'ab', (node, _voice, at) => node === 'a' && at > 30, { a: 45 }],
  ['half of four', 'abcd', (node, _voice, at) => node < 'c' && at > 30, { a: 45, b: 45 }],
  ['two of three, one after the other', 'abc', (node, _voice, at) => at > { a: 30, b: 60 }[node], { a: 45, b: 75 }],
  ['neither of two that go together', 'ab', (_node, _voice, at) => at > 30, {}],
  ['none of three out of five', 'abcde', (node, _voice, at) => node < 'd' && at > 30, {}],
  ['never the only node', 'a', (_node, _voice, at) => at > 30, {}],
  ['no node whose agent alone is silent', 'ab', (node, voice) => node === 'a' && voice === 'agent', {}],
  ['no node whose kubelet alone is silent', 'ab', (node, voice) => node === 'a' && voice === 'kubelet', {}],
  ['no straggler after all were silent', 'abc', (node, _voice, at) => at > 30 && at < (node === 'a' ? 70 : 60), {}],
  [
    'a straggler only after a grace period of its own',
    'abc',
    (node, _voice, at) => at > 30 && (node === 'a' || at < 60),
    { a: 74 },
  ],
  [
    'no node that was being upgraded when all went silent',
    'ab',
    (node, voice, at) => at > 39 || (node === 'a' && voice === 'agent'),
    {},
  ],
])('loses %s', (_name, names, silent, expected) => {
  expect(play(names, silent)).toEqual(expected);
});

it('starts counting anew when it could not read', () => {
  expect(play('ab', (node, _voice, at) => node === 'a' && at > 30, { blind: (at) => at === 40 })).toEqual({ a: 56 });
});

it('leaves out of the majority the nodes that an earlier controller failed over', () => {
  const silent = (node, _voice, at) => node < 'c' || (node === 'c' && at > 60);
  expect(play('abcd', silent, { tainted: 'ab' }).c).toBe(75);
});

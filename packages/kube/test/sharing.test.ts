import { isDeepStrictEqual } from 'node:util';
import { expect, it } from '@jest/globals';
import fc from 'fast-check';
import { shareEqualParts } from '../src/sharing.js';

const copy = (value) => JSON.parse(JSON.stringify(value));

it('shares what is equal, and only that', () => {
  const like = { modes: ['a'], meta: { name: 'one', labels: { x: '1' } }, at: new Date(1) };
  const value = { modes: ['a'], meta: { name: 'two', labels: { x: '1' } }, at: new Date(2) };
  expect(shareEqualParts(value, like)).toBe(false);
  expect(value.modes).toBe(like.modes);
  expect(value.meta.labels).toBe(like.meta.labels);
  expect([value.meta.name, value.at]).toEqual(['two', new Date(2)]);
});

it('never changes what either side says', () => {
  const { json } = fc.letrec((tie) => ({
    json: fc.oneof(
      { maxDepth: 3 },
      fc.constantFrom(null, 1, '1'),
      fc.array(tie('json'), { maxLength: 2 }),
      fc.dictionary(fc.constantFrom('0', 'a', 'length', '__proto__'), tie('json'), { maxKeys: 2 }),
    ),
  }));
  fc.assert(
    fc.property(json, json, (a, b) => {
      const [value, like] = [copy(a), copy(b)];
      expect(shareEqualParts(value, like)).toBe(isDeepStrictEqual(copy(a), copy(b)));
      expect(JSON.stringify([value, like], sorted)).toBe(JSON.stringify([a, b], sorted));
    }),
  );
});

function sorted(_key, part) {
  const isMap = typeof part === 'object' && part !== null && !Array.isArray(part);
  return isMap ? Object.fromEntries(Object.entries(part).sort(([a], [b]) => (a < b ? -1 : 1))) : part;
}

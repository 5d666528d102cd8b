import { afterEach, expect, it, jest } from '@jest/globals';
import { KubeClient } from '../src/client.js';
import { Connection } from '../src/connection.js';
import { errorOf } from '../src/errors.js';
import { NODES } from '../src/resource.js';

const { signal } = new AbortController();
const client = new KubeClient({ server: 'https://127.0.0.1:1', namespace: 'default' });
const node = { metadata: { name: 'a', resourceVersion: '7' } };
const answer = (body) => jest.spyOn(Connection.prototype, 'send').mockResolvedValue(body);
afterEach(() => jest.restoreAllMocks());

it.each(['', '<html>Sign in</html>', null, {}, { items: [], metadata: {} }])(
  'takes the answer %j neither for success nor for "there is none"',
  async (body) => {
    answer(body);
    const outcomes = await Promise.allSettled([
      client.get(NODES, { name: 'a' }, signal),
      client.list(NODES, {}, signal),
      client.replace(NODES, node, signal),
      client.delete(NODES, { name: 'a' }, signal),
      client.version(signal),
    ]);
    expect(outcomes.map(({ reason }) => reason?.code)).toEqual(Array(5).fill('Unavailable'));
  },
);

it.each([node, { kind: 'Status', status: 'Success' }])('takes %j for a deletion', async (body) => {
  answer(body);
  expect(await client.delete(NODES, { name: 'a' }, signal)).toBe(true);
});

it.each([
  [302, 'Unavailable'],
  [408, 'Unavailable'],
  [499, 'Unavailable'],
  [404, 'Refused'],
  [422, 'InvalidArgument'],
])('reads a bare status %i as %s', (status, code) => {
  expect(errorOf('read Node a', status, '').code).toBe(code);
});

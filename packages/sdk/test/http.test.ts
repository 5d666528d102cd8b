import { once } from 'node:events';
import { createServer } from 'node:http';
import { afterEach, expect, it } from '@jest/globals';
import { Timeout, backgroundCall, createLogger } from '../src/index.js';
import { fetchWithRetry, poll } from '../src/util/index.js';

let server;
afterEach(() => server?.close().closeAllConnections());

const callOf = (signal = new AbortController().signal) => backgroundCall(createLogger('silent'), signal);

/** Gives these answers in turn, and then 200. `arrivals` has the time of each request. */
async function serve(...answers) {
  const arrivals = [];
  server = createServer((request, response) => {
    const [status, headers] = answers[arrivals.push(performance.now()) - 1] ?? [200];
    if (status === 'drop') request.destroy();
    else response.writeHead(status, headers).end();
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  return { url: `http://127.0.0.1:${server.address().port}/volumes?token=hunter2`, arrivals };
}

it.each([
  ['seconds', { 'retry-after': '1' }],
  [
    "a date by the server's clock",
    { date: 'Sat, 01 Jan 2000 00:00:00 GMT', 'retry-after': 'Sat, 01 Jan 2000 00:00:01 GMT' },
  ],
])('asks no sooner than a Retry-After in %s allows', async (_form, headers) => {
  const { url, arrivals } = await serve([429, headers]);
  expect((await fetchWithRetry(url, { method: 'POST', body: '{}' }, callOf())).status).toBe(200);
  expect(arrivals[1] - arrivals[0]).toBeGreaterThan(990);
});

it.each([
  ['GET', [503], 200, 2],
  ['POST', [503, { 'retry-after': '0' }], 200, 2],
  ['POST', [500], 500, 1],
  ['POST', [503], 'Unavailable', 1],
  ['POST', ['drop'], 'Unavailable', 1],
  ['GET', [429, { 'retry-after': '3600' }], 'Unavailable', 1],
])('ends a %s that is answered with %j in %s, after %d requests', async (method, answer, outcome, requests) => {
  const { url, arrivals } = await serve(answer);
  const { status, code, message = '' } = await fetchWithRetry(url, { method }, callOf()).catch((error) => error);
  expect([status ?? code, arrivals.length, message.includes('hunter2')]).toEqual([outcome, requests, false]);
});

it('stops waiting when the call ends', async () => {
  const { url } = await serve([429, { 'retry-after': '50' }]);
  const ending = new AbortController();
  server.on('request', () => setTimeout(() => ending.abort(new Timeout('Over.')), 20));
  await expect(fetchWithRetry(url, {}, callOf(ending.signal))).rejects.toThrow('Over.');
});

it('polls for a value, even a falsy one, until the signal aborts', async () => {
  const answers = [undefined, undefined, 0];
  expect(await poll(async () => answers.shift(), callOf().signal)).toBe(0);
  await expect(poll(async () => undefined, AbortSignal.abort(new Timeout('Over.')))).rejects.toThrow('Over.');
});

import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { rm, writeFile } from 'node:fs/promises';
import { createServer, request } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { AlreadyExists, PermissionDenied, Unavailable, tryLock } from '@hawser/sdk';
import { runConformance } from '@hawser/sdk/testing';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { runOnFiler } from './filer.js';
import { folders } from './folders.js';

const tempDir = mkdtempSync(join(tmpdir(), 'kit-effects-'));
const received: string[] = [];
const server = createServer((incoming, response) => {
  received.push(incoming.url);
  response.end('done');
});
const url = (path) => `http://127.0.0.1:${server.address().port}${path}`;

beforeAll(() => once(server.listen(0, '127.0.0.1'), 'listening'));
afterAll(() => {
  server.close().closeAllConnections();
  rmSync(tempDir, { recursive: true });
});

/** Runs one check on a back end that has no effects but those in these methods. */
async function check(id, methods, options = {}) {
  const quiet = { ask: async (_call, _what, answer) => answer() };
  return (await runOnFiler(tempDir, { methods: Object.assign(methods, quiet), options }, { only: [id] }))[0];
}

const CLIENTS = {
  async fetch(path, signal?) {
    const response = await fetch(url(path), { method: 'POST', signal });
    return { status: response.status, body: await response.text() };
  },
  async 'node:http'(path, signal?) {
    const [response] = await once(request(url(path), { method: 'POST', signal }).end('{}'), 'response');
    return { status: response.statusCode, body: await text(response) };
  },
};

describe.each(Object.entries(CLIENTS))('a request by %s', (_name, post) => {
  it('is killed before and after, and a poll only once', async () => {
    const attempts = [];
    const result = await check('interrupt/create', {
      async create(spec, call) {
        attempts.push(received.length);
        await post('/make?token=secret');
        await writeFile(join(this.machine.dataDir, 'note'), '');
        for (let poll = 0; poll < 3; poll++) await post(`/jobs/${attempts.length}${poll}`);
        return super.create(spec, call);
      },
    });
    expect(result).toMatchObject({ status: 'passed', detail: 'Killed at 4 of 4 points.' });
    // One whole run, and then each kill with its retry.
    const sent = attempts.map((start, index) => (attempts[index + 1] ?? received.length) - start);
    expect(sent).toEqual([4, ...[0, 4], ...[1, 4], ...[1, 4], ...[2, 4]]);
  });

  it('shows what a retry makes twice, and not its query', async () => {
    const result = await check('interrupt/create', {
      async create(spec, call) {
        await post('/login');
        const made = await super.create({ ...spec, name: `${spec.name}-${++this.filer.lastId}` }, call);
        await post('/make?token=secret');
        return made;
      },
    });
    expect(result.detail).toMatch(/^Killed after the request POST \/make \(point 3\).* was left behind\.$/);
    expect(result.remedy).toMatch(/^Name whatever a call makes after its request/);
  });

  it.each([
    [
      'no server could be reached',
      () =>
        post('/get').then(
          () => true,
          () => false,
        ),
    ],
    ['each request was answered with status 500', async () => (await post('/get')).status === 200],
  ])('fails a get() that finds nothing while %s', async (outage, exists) => {
    const result = await check('outage/get', {
      async get(ref, call) {
        return (await exists()) ? super.get(ref, call) : undefined;
      },
    });
    expect(result.detail).toBe(`While ${outage}, get() said that the volume does not exist.`);
  });

  it('ends at the deadline if it has the signal', async () => {
    const result = await check('outage/deadline', {
      async get(ref, call) {
        await post('/get', call.signal);
        return super.get(ref, call);
      },
    });
    expect(result).toMatchObject({ status: 'passed' });
  });
});

describe('a kill', () => {
  const inSteps = (count) => ({
    async create(spec, call) {
      for (const letter of 'abcdef'.slice(0, count))
        await call.step(letter, () => call.step('inner', () => rm(join(tempDir, letter), { force: true })));
      return super.create(spec, call);
    },
  });

  it('comes once between two steps, however they nest', async () => {
    const methods = {
      async create(spec, call) {
        await call.step('outer', async () => {
          for (const name of ['one', 'two']) await call.step(name, () => rm(join(tempDir, name), { force: true }));
        });
        return super.create(spec, call);
      },
    };
    expect((await check('interrupt/create', methods)).detail).toBe('Killed at 3 of 3 points.');
  });

  it('comes at no more points than maxKills', async () => {
    expect((await check('interrupt/create', inSteps(6), { maxKills: 2 })).detail).toMatch(/^Killed at 2 of \d+ points/);
  });

  it('lets a retry wait for a lease to expire', async () => {
    const methods = {
      async create(spec, call) {
        if (this.filer.notes.delete(spec.name)) throw new Unavailable('Another controller has the lease.');
        await call.step('leasing', async () => this.filer.notes.set(spec.name, true));
        return super.create(spec, call);
      },
    };
    expect(await check('interrupt/create', methods)).toMatchObject({ status: 'passed' });
  });

  it("runs no `finally`, and gives up the kernel's locks", async () => {
    const seen = { started: 0, finished: 0 };
    const backend = folders({
      async create(spec, call) {
        const unlock = await tryLock(this.path('the.lock'));
        seen.started += 1;
        try {
          return await call.step('making', () => super.create(spec, call));
        } finally {
          seen.finished += 1;
          await unlock();
        }
      },
    });
    const results = runConformance({ backend, tempDir, privileged: false }, { only: ['interrupt/create'] });
    for await (const result of results) expect(result).toMatchObject({ detail: 'Killed at 4 of 4 points.' });
    expect(seen).toEqual({ started: 9, finished: 5 });
  });
});

describe('the advice', () => {
  it.each([
    [new PermissionDenied('No.'), /^create\(\) threw PermissionDenied\. Check the credentials/],
    [new Unavailable('Down.'), /Check that the storage system is up/],
    [new AlreadyExists('Taken.'), /^Have create\(\) look for what an earlier call made/],
    [
      new TypeError('x is not a function'),
      /^create\(\) must succeed here\. Find out why it threw, at .*effects\.test\.ts/,
    ],
  ])('fits %s', async (error, advice) => {
    expect((await check('volume/create', { create: () => Promise.reject(error) })).remedy).toMatch(advice);
  });

  it('names the trait that a back end lacks', async () => {
    expect((await check('volume/create', { newRef: () => '17' })).remedy).toMatch(/declare the trait assignedIds/);
  });

  it('fits an answer of the wrong shape, and none at all', async () => {
    expect((await check('volume/create', { create: async () => ({}) })).remedy).toMatch(
      /what its contract's type says/,
    );
    const silent = await check('expand/idle', { expand: () => new Promise(() => undefined) }, { timeoutMs: 2000 });
    expect(silent.remedy).toMatch(/^Find what the back end waited for/);
  });
});

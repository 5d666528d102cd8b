// The streams of export and import. The controller's methods are replaced only to fail, stall or watch.
import { once } from 'node:events';
import { buffer } from 'node:stream/consumers';
import { NoSpace } from '@hawser/sdk';
import { sleep } from '@hawser/sdk/util';
import { describe, expect, it } from '@jest/globals';
import { outcome, startCsi } from './harness.js';

const MIB = 2 ** 20;
const ORIGIN = { kind: 'volume', handle: 'any' };
const { signal: never } = new AbortController();

async function withController(methods) {
  const csi = await startCsi();
  Object.assign(csi.engine.controller, methods);
  return csi;
}

function deferred() {
  let resolve;
  const promise = new Promise((done) => (resolve = done));
  return { promise, resolve };
}

async function* endless(onPiece = () => undefined) {
  yield { request: { name: 'copy' } };
  for (const data = Buffer.alloc(MIB, 'x'); ; onPiece()) yield { data };
}

async function download(pieces) {
  const all = [];
  for await (const { data } of pieces) all.push(data);
  return all;
}

describe('an import', () => {
  it('is refused while the client is still sending', async () => {
    const { admin } = await startCsi();
    for (let round = 0; round < 10; round += 1)
      expect(await outcome(admin.importVolume(endless()))).toMatch(/^INVALID_ARGUMENT: This is no archive/);
    expect(await outcome(admin.importVolume([{ last: true }]))).toMatch(/^INVALID_ARGUMENT: The field request/);
  });

  it.each([
    ['is marked as the last', () => ({ last: true }), 'data'],
    ['is not marked', () => ({}), 'Unavailable'],
    ['cannot be read', () => Promise.reject(new Error('EIO')), 'Unavailable'],
  ])('whose final message %s', async (_how, final, expected) => {
    const [begun, seen] = [deferred(), deferred()];
    const { admin } = await withController({
      async importVolume(_request, archive) {
        begun.resolve();
        seen.resolve(await buffer(archive).then(String, ({ code }) => code));
        return {};
      },
    });
    async function* messages() {
      yield { request: { name: 'copy' }, data: Buffer.from('data') };
      await begun.promise;
      yield await final();
    }
    await admin.importVolume(messages()).catch(() => undefined);
    expect(await seen.promise).toBe(expected);
  });

  it('takes little from the client while the engine reads nothing', async () => {
    const { admin } = await withController({
      importVolume: () => sleep(500, never).then(() => Promise.reject(new NoSpace('Full.'))),
    });
    let pieces = 0;
    expect(await outcome(admin.importVolume(endless(() => void (pieces += 1))))).toBe('RESOURCE_EXHAUSTED: Full.');
    expect(pieces).toBeLessThan(24);
  });
});

describe('an export', () => {
  it('comes in messages that any client takes', async () => {
    const data = Buffer.alloc(5 * MIB + 1, 'archive');
    const { admin } = await withController({ exportVolume: async (_request, output) => void output.write(data) });
    const pieces = await download(admin.exportVolume(ORIGIN));
    expect(Buffer.concat(pieces).equals(data)).toBe(true);
    expect(Math.max(...pieces.map(({ length }) => length))).toBe(MIB);
  });

  it('fails for the client if it fails after some data', async () => {
    const { admin } = await withController({
      async exportVolume(_request, output) {
        if (!output.write(Buffer.alloc(2 * MIB))) await once(output, 'drain');
        throw new NoSpace('Full.');
      },
    });
    expect(await outcome(download(admin.exportVolume(ORIGIN)))).toBe('RESOURCE_EXHAUSTED: Full.');
  });

  it('waits for a slow reader, and is cancelled when that leaves', async () => {
    const ended = deferred();
    let pieces = 0;
    const { admin } = await withController({
      async exportVolume(_request, output, { signal }) {
        signal.addEventListener('abort', ended.resolve);
        for (; ; pieces += 1) if (!output.write(Buffer.alloc(MIB))) await once(output, 'drain', { signal });
      },
    });
    for await (const { data } of admin.exportVolume(ORIGIN)) {
      expect(data).toHaveLength(MIB);
      await sleep(500, never);
      break;
    }
    await ended.promise;
    expect(pieces).toBeLessThan(32);
  });
});

it('leaves transfers to a controller', async () => {
  const { admin } = await startCsi({ role: 'node' });
  const calls = [download(admin.exportVolume(ORIGIN)), admin.importVolume(endless()), admin.getMove(ORIGIN)];
  for (const text of await Promise.all(calls.map(outcome))) expect(text).toMatch(/^UNIMPLEMENTED: .* node only/);
});

import { PassThrough, Readable } from 'node:stream';
import { buffer, text } from 'node:stream/consumers';
import { expect, it } from '@jest/globals';
import { Dataset } from '../src/dataset.js';
import { carriedSnapshots, manifestOf } from '../src/replication/manifest.js';
import { RoundReader, endPart, writeChunk, writeManifest } from '../src/replication/round-format.js';

const MANIFEST = { version: 1, labels: '1:a=b', properties: { quota: '1' }, snapshots: [] };

async function round(manifest = MANIFEST) {
  const output = new PassThrough();
  await writeManifest(output, manifest);
  for (const chunk of ['one', 'two']) await writeChunk(output, Buffer.from(chunk));
  await endPart(output);
  return buffer(output.end());
}

const bytewise = (bytes) => new RoundReader(Readable.from([...bytes].map((byte) => Buffer.of(byte))));

const dataset = (name, values) =>
  Dataset.parse(Object.entries(values).map(([key, value]) => [name, key, ...`${value} local`.split(' ')]))[0];

it('reads a round however its bytes are split', async () => {
  const reader = bytewise(await round());
  expect([await reader.manifest(), await text(reader.part())]).toEqual([MANIFEST, 'onetwo']);
});

it('never gives the whole of a stream whose round is cut', async () => {
  const bytes = await round();
  for (let length = 0; length < bytes.length; length++) {
    const [reader, pieces] = [bytewise(bytes.subarray(0, length)), []];
    const read = async () => {
      await reader.manifest();
      for await (const piece of reader.part()) pieces.push(piece);
    };
    await expect(read()).rejects.toMatchObject({ code: 'Unavailable' });
    expect(pieces.length).toBeLessThan('onetwo'.length);
  }
});

it.each([{ version: 2 }, { properties: { '-F': '' } }, { snapshots: [{ name: 'a/../b', properties: {} }] }])(
  'refuses a manifest with %j',
  async (change) => {
    await expect(bytewise(await round({ ...MANIFEST, ...change })).manifest()).rejects.toThrow('cannot read');
  },
);

it.each([
  [
    { quota: 0, atime: 'off received', sync: 'always inherited' },
    { quota: 'none', atime: 'off', mountpoint: 'legacy' },
  ],
  [{ readonly: 'on', 'dev.hawser:fence': 'inherited', mountpoint: '/data' }, { mountpoint: 'legacy' }],
  [{ volsize: 8, readonly: 'on', 'dev.hawser:fence': 'off', 'dev.hawser:pool': 1 }, { readonly: 'off' }],
  [{ volsize: 8, refreservation: 9 }, { refreservation: 'auto' }],
  [{ volsize: 8, refreservation: 4 }, { refreservation: '4' }],
])('carries %j as %j', (values, carried) => {
  expect(manifestOf(dataset('tank/v', values), []).properties).toEqual(carried);
});

it("carries no snapshot that is deleted, another program's, or from before a promotion", () => {
  const labels = { 'dev.hawser:labels': '1:' };
  const snapshots = Object.entries({
    inherited: { createtxg: 4, ...labels },
    own: { createtxg: 5, ...labels },
    deleted: { createtxg: 6, defer_destroy: 'on', ...labels },
    backup: { createtxg: 7 },
  }).map(([name, values]) => dataset(`tank/v@${name}`, values));
  expect(carriedSnapshots(dataset('tank/v', { createtxg: 5 }), snapshots)).toMatchObject([{ name: 'tank/v@own' }]);
});

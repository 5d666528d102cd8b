import { z } from '@hawser/sdk';
import { expect, it } from '@jest/globals';
import { addressIn } from '../src/cluster/client-address.js';
import { namesInEveryGroup, placementGroupOf } from '../src/fencing/placement.js';
import { affectsVolumes, sharedRoot } from '../src/inventory.js';
import { loadLibrary } from '../src/native/bindings.js';
import { Decoder, encode } from '../src/native/encoding.js';
import { parseReply } from '../src/native/replies.js';

it('says what to install when a library is missing', () => {
  expect(() => loadLibrary('librbd.so.0.missing')).toThrow(
    /librbd.so.0.missing cannot be loaded.*Install librados2 and librbd1/,
  );
});

it.each([1, 12, 1024])('finds an object in each of %d placement groups', async (groups) => {
  const found = (await namesInEveryGroup('space', groups)).map((name) => placementGroupOf('space', name, groups));
  expect(found.sort((a, b) => a - b)).toEqual([...Array(groups).keys()]);
});

it('lets other work run while it names many placement groups', async () => {
  const order: string[] = [];
  const naming = namesInEveryGroup('', 1024).then(() => order.push('named'));
  setImmediate(() => order.push('other'));
  await naming;
  expect(order).toEqual(['other', 'named']);
});

it.each([
  ['v1:10.0.0.1:0/123', '10.0.0.1:0/123'],
  ['instance: client.4305 (3)[fd00::1]:0/77', '[fd00::1]:0/77'],
  ['10.0.0.1:0/0', undefined],
  ['10.0.0.1', undefined],
])('reads the client in %s, and never a whole host', (text, address) => {
  expect(addressIn(text)).toBe(address);
});

it('reads the numbers that Ceph 18 prints as C does, and leaves strings alone', () => {
  const stdout = '{"score":inf,"scores":[-nan, nan,-inf],"name":"inf \\" nan","info":1}';
  expect(parseReply(stdout, z.unknown(), 'osd dump')).toEqual({
    score: null,
    scores: [null, null, null],
    name: 'inf " nan',
    info: 1,
  });
});

it.each(['', '{}', '{"size":inf}', '{"size":1'])('does not take the reply %j for an answer', (stdout) => {
  expect(() => parseReply(stdout, z.object({ size: z.number() }), 'df')).toThrow('`ceph df` cannot be understood');
});

it("does not take an OSD's short answer for a shorter name", () => {
  expect(() => new Decoder(encode('10ab').subarray(0, 6)).string()).toThrow('shorter than it must be');
});

it('counts classes of device apart, unless a pool spans them', () => {
  expect(sharedRoot('default~ssd', ['default~ssd', 'default~hdd'])).toBe('default~ssd');
  expect(sharedRoot('default~ssd', ['default~ssd', 'default'])).toBe('default');
});

it.each([
  ['AUTH_INSECURE_SERVICE_KEY_TYPE', true, false, false],
  ['MGR_MODULE_ERROR', true, false, false],
  ['MDS_ALL_DOWN', true, false, true],
  ['MDS_CACHE_OVERSIZED', false, false, false],
  ['OSD_FULL', true, true, true],
  ['PG_DAMAGED', true, true, true],
  ['OSD_DOWN', false, true, true],
])('knows which volumes the health check %s affects', (code, isError, images, subvolumes) => {
  expect([false, true].map((inCephFs) => affectsVolumes({ code, isError }, inCephFs))).toEqual([images, subvolumes]);
});

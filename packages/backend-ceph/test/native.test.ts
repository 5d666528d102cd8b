import { expect, it } from '@jest/globals';
import { namesInEveryGroup, placementGroupOf } from '../src/fencing/placement.js';
import { loadLibrary } from '../src/native/bindings.js';
import { addressIn } from '../src/node/client.js';

it('says what to install when a library is missing', () => {
  expect(() => loadLibrary('librbd.so.0.missing')).toThrow(
    /librbd.so.0.missing cannot be loaded.*Install librados2 and librbd1/,
  );
});

it.each([1, 12, 1024])('finds an object in each of %d placement groups', (groups) => {
  const found = namesInEveryGroup('space', groups).map((name) => placementGroupOf('space', name, groups));
  expect(found.sort((a, b) => a - b)).toEqual([...Array(groups).keys()]);
});

it.each([
  ['v1:10.0.0.1:0/123', '10.0.0.1:0/123'],
  ['instance: client.4305 (3)[fd00::1]:0/77', '[fd00::1]:0/77'],
  ['10.0.0.1:0/0', undefined],
  ['10.0.0.1', undefined],
])('reads the client in %s, and never a whole host', (text, address) => {
  expect(addressIn(text)).toBe(address);
});

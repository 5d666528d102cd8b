import { describe, expect, it } from '@jest/globals';
import { formatSize, parseSettings, parseSize, z } from '../src/index.js';

describe('parseSettings', () => {
  const schema = z.object({
    poolName: z.string(),
    thin: z.boolean().default(false),
    copies: z.number().int().optional(),
    quota: z
      .string()
      .transform((text) => parseSize(text))
      .optional(),
  });
  const parse = (given) => parseSettings(schema, given, 'parameter');

  it.each([
    [{ POOLNAME: 'tank' }, { poolName: 'tank', thin: false }],
    [
      { poolname: 'no', thin: 'Yes' },
      { poolName: 'no', thin: true },
    ],
    [
      { poolname: '007', thin: ' OFF ', copies: '3' },
      { poolName: '007', thin: false, copies: 3 },
    ],
    [
      { poolname: 7, copies: 0, quota: 1024 },
      { poolName: '7', thin: false, copies: 0, quota: 1024 },
    ],
  ])('reads %j', (given, expected) => {
    expect(parse(given)).toEqual(expected);
  });

  it.each([
    [{}, 'The parameter "poolName" is required.'],
    [{ polname: 'tank' }, 'The parameter "polname" is unknown. The nearest known one is "poolName".'],
    [{ poolname: 'a', PoolName: 'b' }, 'given twice'],
    [{ poolname: 'a', Thin: 'maybe' }, 'The parameter "Thin" is wrong: expected boolean'],
    [{ poolname: 'a', copies: '' }, 'The parameter "copies" is wrong'],
    [{ poolname: 'a', quota: 'lots' }, 'The parameter "quota" is wrong: "lots" is not a size'],
    [JSON.parse('{"poolname":"a","__proto__":"b"}'), '"__proto__" is unknown'],
  ])('refuses %j', (given, message) => {
    expect(() => parse(given)).toThrow(message);
  });
});

describe('sizes', () => {
  it.each([
    ['10Gi', 10 * 2 ** 30],
    ['500M', 5e8],
    ['1.5 GiB', 1.5 * 2 ** 30],
    ['1.1k', 1100],
    ['1e9', 1e9],
    ['4096', 4096],
  ])('reads %s', (text, bytes) => {
    expect(parseSize(text)).toBe(bytes);
  });

  it('reads them as ZFS does on request', () => {
    expect(['4k', '128K', '1M'].map((text) => parseSize(text, 1024))).toEqual([4096, 131072, 2 ** 20]);
  });

  it.each(['', '-1', 'Gi', '1,5G', '10 gigs', '9Ei'])('refuses "%s"', (text) => {
    expect(() => parseSize(text)).toThrow(`"${text}"`);
  });

  it('writes them for people', () => {
    expect([0, 1023, 1536, 10 * 2 ** 30].map(formatSize)).toEqual(['0B', '1023B', '1.5Ki', '10Gi']);
  });
});

import { parseSettings } from '@hawser/sdk';
import { describe, expect, it } from '@jest/globals';
import fc from 'fast-check';
import { encryptionOf, keyInput } from '../src/keys.js';
import { isVolumeRef } from '../src/names.js';
import { parameters, plan } from '../src/parameters.js';
import { formatLabels, datasetSpecOf, parseLabels } from '../src/properties.js';

const MIB = 2 ** 20;
const read = (given: object) => parseSettings(parameters, { poolname: 'tank', ...given }, 'parameter');
const datasetSpec = (given: object, fsType?: string, name = 'v') =>
  datasetSpecOf({ name, size: 3 * MIB, parameters: read(given), fsType, topology: [], labels: () => ({ a: 'b' }) });

describe('parameters', () => {
  it.each([
    [{ RecordSize: '128K' }, { recordsize: 131072 }],
    [{ volblocksize: '4Ki' }, { volblocksize: 4096 }],
    [{ volblocksize: '512' }, { volblocksize: 512 }],
    [{ compression: 'ZSTD-19' }, { compression: 'zstd-19' }],
    [{ compression: 'yes' }, { compression: 'on' }],
    [{ dedup: 'false' }, { dedup: 'off' }],
    [{ thinProvision: 'Yes' }, { thinprovision: true }],
  ])('reads %j', (given, meant) => {
    expect(read(given)).toMatchObject(meant);
  });

  it.each([
    { poolname: '-r' },
    { poolname: 'tank/../etc' },
    { poolname: 'tank/' },
    { poolname: 'tank@snap' },
    { recordsize: '12k' },
    { recordsize: '256' },
    { compression: 'on -o mountpoint=/' },
    { compression: 'gzip-10' },
    { quotatype: 'userquota' },
    { keylocation: 'https://user:password@keys.example/k' },
    { keylocation: 'file://relative' },
  ])('refuses %j, and names the key', (given) => {
    expect(() => read(given)).toThrow(`"${Object.keys(given)[0]}" is wrong`);
  });

  it('makes a dataset for zfs alone, and admits one pod unless shared', () => {
    expect(plan(read({ shared: 'yes' }), 'zfs')).toEqual({ kind: 'filesystem', pool: 'tank', pods: 'many' });
    expect(plan(read({}), undefined)).toEqual({ kind: 'block', pool: 'tank', pods: 'one' });
    expect(() => plan(read({}), 'ntfs')).toThrow('"ntfs" is not supported');
  });
});

describe('the dataset for a request', () => {
  it('makes datasets thin and zvols thick', () => {
    expect(datasetSpec({}, 'zfs')).toMatchObject({
      thick: false,
      properties: { quota: 3 * MIB, reservation: undefined },
    });
    expect(datasetSpec({}).thick).toBe(true);
  });

  it('rounds a zvol up to its blocks', () => {
    expect(datasetSpec({ volblocksize: '2M' }).size).toBe(4 * MIB);
  });

  it('refuses a name that no handle could hold', () => {
    expect(datasetSpec({ poolname: 'p'.repeat(53) }, 'zfs', 'v'.repeat(40)).name).toHaveLength(94);
    expect(() => datasetSpec({ poolname: 'p'.repeat(54) }, 'zfs', 'v'.repeat(40))).toThrow('shorter poolname');
  });

  it.each(['tank', 'tank/a@b', 'tank/a#b', 'tank/a%b', 'tank/a,b', '/tank/a', '-o/a', 'tank/..'])(
    'takes %s for no volume',
    (ref) => expect(isVolumeRef(ref)).toBe(false),
  );
});

describe('labels', () => {
  it('come back as they were written', () => {
    const labels = fc.dictionary(fc.stringMatching(/^[a-z]+$/), fc.stringMatching(/^[\w.-]+$/));
    fc.assert(fc.property(labels, (given) => void expect(parseLabels(formatLabels(given), 'v')).toEqual(given)));
  });

  it('are refused in a later format', () => {
    expect(() => parseLabels('2:a=b', 'tank/v')).toThrow('newer Hawser');
  });
});

describe('encryption', () => {
  const secrets = { encryptionKey: 'a long passphrase' };

  it.each([
    [{}, secrets, {}],
    [{ encryption: 'on' }, {}, { encryption: 'on' }],
    [{ encryption: 'on' }, secrets, { encryption: 'on', keyformat: 'passphrase', keylocation: 'prompt' }],
    [{ keylocation: 'file:///k' }, {}, { encryption: 'on', keyformat: 'passphrase', keylocation: 'file:///k' }],
  ])('reads %j with %j', (given, secrets, properties) => {
    expect(encryptionOf(read(given), { secrets })).toEqual(properties);
  });

  it('refuses a key that the class would not use', () => {
    expect(() => plan(read({ encryption: 'off', keyformat: 'raw' }), 'zfs')).toThrow('turns encryption off');
  });

  it('refuses a key of which ZFS would read a part', () => {
    expect(keyInput('v', 'prompt', { secrets: { encryptionKey: 'one line\n' } })).toBe('one line\n');
    expect(() => keyInput('v', 'prompt', { secrets: { encryptionKey: 'one\ntwo' } })).toThrow('several lines');
  });
});

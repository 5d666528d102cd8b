import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseSettings } from '@hawser/sdk';
import { afterAll, describe, expect, it } from '@jest/globals';
import { formatRef, parseRef } from '../src/address.js';
import { credentialsFor } from '../src/cluster/credentials.js';
import { ClusterRegistry } from '../src/cluster/registry.js';
import { CephFencer } from '../src/fencing/fencer.js';
import { mapOptions } from '../src/node/parameter-options.js';
import {
  attachSettingsOf,
  attributesOf,
  imageLayoutOf,
  parametersSchema,
  planOf,
  snapshotParametersSchema,
} from '../src/parameters.js';

const dir = mkdtempSync(join(tmpdir(), 'hawser-ceph-'));
afterAll(() => rmSync(dir, { recursive: true }));

function file(name: string, contents: unknown) {
  writeFileSync(join(dir, name), typeof contents === 'string' ? contents : JSON.stringify(contents));
  return join(dir, name);
}

describe('parameters', () => {
  const read = (given: Record<string, string>) => parseSettings(parametersSchema, given, 'parameter');

  it('reads a class in any spelling, with what a chart leaves empty', () => {
    const parameters = read({
      BlockPool: 'p',
      dataPool: '',
      encryptionType: 'block',
      imageFeatures: 'exclusive-lock, object-map',
      objectSize: '1M',
      stripeUnit: '65536',
      stripeCount: '4',
      mkfsOptions: '-m0  -F',
      tryOtherMounters: 'yes',
      mounter: 'rbd',
    });
    expect(planOf(parameters)).toEqual({ kind: 'block', shared: true, mkfsOptions: ['-m0', '-F'] });
    expect(imageLayoutOf(parameters)).toEqual({ features: 13, order: 20, stripeUnit: 65536, stripeCount: 4 });
    expect(attachSettingsOf({ ...attributesOf(parameters), MOUNTER: 'rbd-nbd', pool: 'p' })).toEqual({
      mounter: 'rbd-nbd',
      tryOtherMounters: true,
    });
  });

  it("keeps users' snapshots out of the names that are removed after a clone", () => {
    const given = { snapshotNamePrefix: 'hawser-clone.x' };
    expect(() => parseSettings(snapshotParametersSchema, given, 'parameter')).toThrow('after a clone');
  });

  it.each([
    [{ pool: '' }, '"pool" is required'],
    [{ pool: '--all' }, '"pool" is wrong'],
    [{ encryptionType: 'file' }, 'only whole RBD images'],
    [{ topologyConstrainedPools: '[]' }, 'by topology'],
    [{ imageFormat: '1' }, '"imageFormat" is wrong'],
    [{ imageFeatures: 'layering,fast-diff' }, 'needs "object-map"'],
    [{ imageFeatures: 'layered' }, 'not an image feature'],
    [{ objectSize: '3Mi' }, 'power of two'],
    [{ stripeUnit: '4096' }, 'go together'],
    [{ mounter: 'fuse' }, '"mounter" is wrong'],
    [{ mapOptions: 'krbd:share' }, 'a client of its own'],
    [
      { mapOptions: 'nbd:key=hunter2' },
      /^The option "key" in "mapOptions" is refused, because keys belong in a Secret. Remove it.$/,
    ],
    [{ mapOptions: 'notrim --id=admin' }, 'not NAME or NAME=VALUE'],
    [{ fsName: 'f', kernelMountOptions: 'noatime,recover_session=clean' }, 'fenced client come back'],
    [{ fsName: 'f', fuseMountOptions: 'client-reconnect-stale=true' }, 'fenced client come back'],
  ])('refuses %j', (given, message) => {
    expect(() => planOf(read({ pool: 'p', ...given }))).toThrow(message);
  });

  it.each([{}, { mounter: 'kernel' }, { mounter: 'fuse', tryOtherMounters: 'true' }])(
    'refuses to fail CephFS over with %j',
    async (given) => {
      await expect(new CephFencer().verify(read({ fsName: 'f', ...given }))).rejects.toThrow('mounter: fuse');
    },
  );

  it('gives each mounter its own options', () => {
    expect(mapOptions('krbd:notrim,read_from_replica=localize;nbd:timeout=9')).toEqual({
      krbd: ['notrim', 'read_from_replica=localize'],
      nbd: ['timeout=9'],
    });
    expect(mapOptions('crush_location=rack:a|zone:b').krbd).toEqual(['crush_location=rack:a|zone:b']);
  });
});

describe('refs', () => {
  it.each(['c/3/image', 'c/3/space/image', 'c/fs1/name', 'c/path1', 'c/path1/a/b/c'])('reads %s back', (ref) => {
    expect(formatRef(parseRef(ref)!)).toBe(ref);
  });

  it.each(['c', 'c/3', 'c/03/image', 'c/rbd/image', 'c/3/a/b/image', 'c/fs1/a/b'])('would not have made %s', (ref) => {
    expect(parseRef(ref)).toBeUndefined();
  });
});

describe('clusters', () => {
  const entry = (clusterID: string) => ({ clusterID, monitors: ['127.0.0.1:3300'] });

  it('takes any clusterID for a lone ceph.conf, and none that a list lacks', () => {
    const clusters = new ClusterRegistry({ user: 'a', configFile: 'ceph.conf', clustersFile: join(dir, 'live') });
    expect(clusters.forClass('rook-ceph').id).toBe('default');
    file('live', '\n');
    expect(clusters.forClass('rook-ceph').id).toBe('default');
    file('live', [{ ...entry('east'), cephFS: { subvolumeGroup: 'g' }, nfs: {} }]);
    expect(clusters.forClass('east')).toMatchObject({ id: 'east', subvolumeGroup: 'g' });
    expect(() => clusters.forClass('rook-ceph')).toThrow('"default", "east"');
    file('live', [{ clusterID: 'east' }]);
    expect(() => clusters.forClass('east')).toThrow(/cannot be understood.*monitors/);
  });

  it.each([[[]], [null], [['']], [['a\nb = "c"']]])(
    'serves the others beside an entry whose monitors are %j',
    (monitors) => {
      const clustersFile = file('mixed', [entry('east'), { clusterID: 'west', monitors }, 7]);
      const clusters = new ClusterRegistry({ user: 'a', clustersFile });
      expect(clusters.all().map(({ id }) => id)).toEqual(['east']);
      expect(clusters.forClass('east').id).toBe('east');
      expect(() => clusters.forClass('west')).toThrow(/west cannot be used. Entry 2 of .*monitors/);
      expect(() => clusters.locate(parseRef('west/1/image')!)).toThrow('west cannot be used');
      expect(() => clusters.forClass(undefined)).toThrow('"clusterID" is required');
    },
  );

  it("sends a bad entry's classes to no other cluster", () => {
    const listing = (clusterID: string) =>
      new ClusterRegistry({ user: 'a', configFile: 'ceph.conf', clustersFile: file('bad', [{ clusterID }]) });
    expect(() => listing('west').forClass('west')).toThrow('cannot be used');
    expect(() => listing('default').forClass(undefined)).toThrow('cannot be used');
  });

  it.each([
    [['[v2:10.0.0.1:3300/0,v1:10.0.0.1:6789/0]'], '[v2:10.0.0.1:3300/0,v1:10.0.0.1:6789/0]'],
    [['[v2:10.0.0.1:3300, v1:10.0.0.1:6789]'], '[v2:10.0.0.1:3300,v1:10.0.0.1:6789]'],
    [[' [fd00::1]:3300 ', 'mon.example:6789', ''], '[fd00::1]:3300,mon.example:6789'],
    ['10.0.0.1; 10.0.0.2 10.0.0.3,', '10.0.0.1,10.0.0.2,10.0.0.3'],
  ])('takes the monitors %j', (monitors, host) => {
    const clustersFile = file('addresses', `\ufeff${JSON.stringify([{ clusterID: 'a', monitors, rbd: null }])}\r\n`);
    expect(new ClusterRegistry({ user: 'a', clustersFile }).forClass('a').monitors!.join()).toBe(host);
  });

  it('asks which of several is meant', () => {
    const clusters = new ClusterRegistry({ user: 'a', clustersFile: file('two', [entry('east'), entry('west')]) });
    expect(() => clusters.forClass(undefined)).toThrow('"clusterID" is required');
  });

  it("finds a peer's pool from either side, and never guesses one", () => {
    const clusterMappingFile = file('map', [
      { clusterIDMapping: { east: 'west' }, RBDPoolIDMapping: [{ 1: '2' }, { 2: '5' }] },
    ]);
    const locate = (here: string, ref: string) =>
      formatRef(
        new ClusterRegistry({ user: 'a', clustersFile: file(here, [entry(here)]), clusterMappingFile }).locate(
          parseRef(ref)!,
        ).address,
      );
    expect(locate('west', 'east/2/image')).toBe('west/5/image');
    expect(locate('east', 'west/2/image')).toBe('east/1/image');
    expect(() => locate('west', 'east/5/image')).toThrow('not configured');
  });
});

describe('credentials', () => {
  const keyOf = (fill: number) =>
    Buffer.concat([Buffer.from('010000000000000000001000', 'hex'), Buffer.alloc(16, fill)]).toString('base64');

  it("prefers the call's Secret to a mounted one, and that to a key file", () => {
    const config = {
      user: 'file',
      keyFile: file('keyring', `[client.other]\n\tkey = ${keyOf(0)}\n[client.file]\n\tkey = ${keyOf(1)}\n`),
      secretDir: dir,
    };
    expect(credentialsFor({}, config)).toEqual({ user: 'file', key: keyOf(1) });
    file('userID', 'client.mounted\n');
    file('userKey', `${keyOf(2)}\n`);
    expect(credentialsFor({}, config)).toEqual({ user: 'mounted', key: keyOf(2) });
    const passphrases = { encryptionPassphrase: 'new', previousEncryptionPassphrase: 'old' };
    expect(credentialsFor(passphrases, config)).toEqual({ user: 'mounted', key: keyOf(2) });
    expect(credentialsFor({ adminID: 'call', adminKey: keyOf(3) }, config)).toEqual({ user: 'call', key: keyOf(3) });
  });

  it.each([
    '# Made by hand\n[client.a]\nkey = KEY\n',
    '\ufeff[client.a]\r\n\tkey = KEY\r\n\tcaps mon = "allow *"\r\n',
    '[ client.a ] ; the driver\nkey="KEY" # rotated',
    "[client.a]\n#key = old\nkey = \\\n 'KEY'\n[client.ab]\nkey = other",
    '[client.a]\ncaps mon = "allow r"\n[client.a]\nkey = KEY',
    'KEY\r\n',
  ])('reads the key file %j', (text) => {
    const keyFile = file('written', text.replace('KEY', keyOf(255)));
    expect(credentialsFor({}, { user: 'a', keyFile }).key).toBe(keyOf(255));
  });

  it('reads a key that is wrapped, or in the alphabet for URLs', () => {
    const userKey = keyOf(255).replaceAll('/', '_').replace(/.{20}/, '$&\n');
    expect(credentialsFor({ userID: 'a', userKey }, { user: 'a' }).key).toBe(keyOf(255));
  });

  it.each(['', 'hunter2', keyOf(1).slice(4), `${keyOf(1)}\nlog_file = x`])(
    'refuses the key %j without quoting it',
    (userKey) => {
      expect(() => credentialsFor({ userID: 'a', userKey }, { user: 'a' })).toThrow(
        /^The call's Secret's "userKey" is missing or is not a Ceph key. Use what `ceph auth get-key` prints.$/,
      );
    },
  );
});

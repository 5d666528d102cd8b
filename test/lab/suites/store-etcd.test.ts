import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:tls';
import { type EtcdStoreOptions, openEtcdStore } from '@hawser/store-etcd';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { describeStore, mirror, overwrite } from '../../store-contract.js';
import { type ChoresCluster, startChoresCluster } from '../chores-cluster.js';
import { type EtcdLab, makeCertificates, startEtcd } from '../etcd.js';
import { LAB_START_MS, eventually } from '../labs.js';
import { itServesManyNodes } from '../many-nodes.js';
import { etcdPath, freshName, log, twoClients } from '../shared-stores.js';
import { OUTAGES, missChanges } from '../store-outages.js';

let etcd: EtcdLab;
const reach = () => etcdPath(etcd);
const soon = () => AbortSignal.timeout(20_000);

beforeAll(async () => void (etcd = await startEtcd()), LAB_START_MS);
afterAll(() => etcd.stop());

describeStore('etcd', async () => twoClients(await reach()));

describe('outages', () => {
  it.concurrent.each(OUTAGES)('%s', (_name, play) => play(reach));
});

describe('a cluster on etcd', () => {
  let cluster: ChoresCluster;
  beforeAll(async () => void (cluster = await startChoresCluster(reach)), LAB_START_MS);
  afterAll(() => cluster.stop());

  itServesManyNodes(() => cluster);
});

describe('etcd itself', () => {
  it('is followed through a restart and a compaction', () => {
    const [member] = etcd.members;
    const restart = () => member.kill().then(member.start);
    return missChanges(
      reach,
      ({ link }) => (link.cut(), restart()),
      async ({ link }) => {
        const { header } = JSON.parse(await member.ctl('get', 'any', '--write-out=json'));
        await member.ctl('compaction', String(header.revision));
        link.restore();
      },
    );
  });

  it('goes on when any one of three members dies, and reads nothing from a minority', async () => {
    const three = await startEtcd(3);
    const store = await openEtcdStore({ backend: 'three', endpoints: three.endpoints, tls: three.tls, log });
    const ending = new AbortController();
    try {
      const watch = await mirror(store, { collection: 'holds' }, ending.signal);
      for (const member of three.members) {
        await member.kill();
        await watch.shows({ a: await eventually(() => overwrite(store, 'holds', 'a'), 20_000) }, 20_000);
        await member.start();
      }
      await Promise.all(three.members.slice(1).map(({ kill }) => kill()));
      await expect(store.get('holds', 'a', soon())).rejects.toMatchObject({ code: 'Unavailable' });
    } finally {
      ending.abort();
      await store.close();
      await three.stop();
    }
  });

  it('hands on a damaged record as it is, and leaves no key behind a deleted one', async () => {
    const backend = freshName();
    const store = await openEtcdStore({ backend, endpoints: etcd.endpoints, tls: etcd.tls, log });
    const { ctl } = etcd.members[0];
    await store.delete('holds', 'a', await overwrite(store, 'holds', 'a', {}, ['x', 'y']), soon());
    for (const table of ['placements', 'labels'] as const) {
      const revision = await store[table].put(
        { key: 'p', value: { version: 2 }, tags: ['x'], expected: undefined },
        soon(),
      );
      expect(await ctl('get', `/hawser/v1/${backend}/${table}/records/p`)).toContain('"version":2');
      await store[table].delete('p', revision, soon());
    }
    expect(await ctl('get', '--prefix', `/hawser/v1/${backend}/`)).toBe('');
    await overwrite(store, 'holds', 'b', {}, ['x']);
    await ctl('put', `/hawser/v1/${backend}/holds/records/b`, '{oops');
    expect(await store.list({ collection: 'holds', tag: 'x' }, soon())).toMatchObject([{ key: 'b', value: '{oops' }]);
    await store.close();
  });

  it('is not reached without the right certificates', async () => {
    const stranger = await makeCertificates();
    const { caFile } = etcd.tls;
    const attempts: [EtcdStoreOptions['tls'], RegExp][] = [
      [{ ...etcd.tls, caFile: stranger.caFile }, /cannot be reached.*certificate/],
      [{ caFile }, /cannot be reached/],
      [undefined, /cannot be reached/],
    ];
    for (const [tls, message] of attempts) {
      const store = await openEtcdStore({ backend: 'none', endpoints: etcd.endpoints, tls, log });
      await expect(store.get('holds', 'a', soon())).rejects.toThrow(message);
      await store.close();
    }
  });

  it("holds the certificate to the name or address that was given, and sends no address as TLS's server name", async () => {
    const get = async (endpoint: string) => {
      const store = await openEtcdStore({ backend: 'none', endpoints: [endpoint], tls: etcd.tls, log });
      return store.get('holds', 'a', soon()).finally(() => store.close());
    };
    expect(await get(`localhost:${etcd.members[0].port}`)).toBeUndefined();

    // It has etcd's certificate, at an address that the certificate is not for.
    const [cert, key] = [etcd.tls.certFile, etcd.tls.keyFile].map((file) => readFileSync(file));
    const names: string[] = [];
    const impostor = createServer({ cert, key, SNICallback: (name, answer) => (names.push(name), answer(null)) });
    await once(impostor.listen(0, '127.0.0.2'), 'listening');
    await expect(get(`127.0.0.2:${impostor.address().port}`)).rejects.toThrow(/does not match certificate/);
    impostor.close();
    expect(names[0]).toBe('etcd.invalid');
  });

  it("needs only its own prefix under etcd's access control, and says so when it lacks that", async () => {
    const guarded = await startEtcd();
    const store = await openEtcdStore({ backend: 'guarded', endpoints: guarded.endpoints, tls: guarded.tls, log });
    const ending = new AbortController();
    try {
      for (const command of [
        'role add hawser',
        'role grant-permission hawser --prefix readwrite /hawser/v1/guarded/',
        'user add hawser --no-password',
        'user grant-role hawser hawser',
        'user add root --no-password',
        'auth enable',
      ]) {
        await guarded.members[0].ctl(...command.split(' '));
      }
      const watch = await mirror(store, { collection: 'holds', tag: 'x' }, ending.signal);
      await watch.shows({ a: await overwrite(store, 'holds', 'a', {}, ['x']) });
      await expect(store.lead('one', 'me', () => Promise.reject(new Error('led')), soon())).rejects.toThrow('led');

      const other = await openEtcdStore({ backend: 'other', endpoints: guarded.endpoints, tls: guarded.tls, log });
      await expect(other.get('holds', 'a', soon())).rejects.toMatchObject({ code: 'PermissionDenied' });
      await other.close();
    } finally {
      ending.abort();
      await store.close();
      await guarded.stop();
    }
  });
});

import { createLogger } from '@hawser/sdk';
import { afterAll, afterEach, expect, it, jest } from '@jest/globals';
import { KVClient, LeaseClient } from 'etcd3';
import { Etcd } from '../src/etcd.js';
import { openEtcdStore } from '../src/index.js';
import { membersOf } from '../src/members.js';

// A real etcd never answers like this, but whatever stands between it and Hawser can.

const { signal } = new AbortController();
const endpoints = ['127.0.0.1:1'];
const store = await openEtcdStore({ backend: 'a', endpoints, log: createLogger('silent') });
const header = { revision: '5' };
const unavailable = { code: 'Unavailable', message: expect.stringMatching(/Its answer|no lease/) };
const answer = (method, reply) => jest.spyOn(KVClient.prototype, method).mockResolvedValue(reply);
afterEach(() => jest.restoreAllMocks());
afterAll(() => store.close());

it.each([
  { header: null, kvs: [], more: false },
  { header, kvs: [], more: true },
])('does not take the page %j for "no holds"', async (page) => {
  answer('range', page);
  await expect(store.list({ collection: 'holds' }, signal)).rejects.toMatchObject(unavailable);
});

it('does not take a short transaction for records that are gone', async () => {
  answer('range', { header, kvs: [{ key: Buffer.from('/hawser/v1/a/holds/tags/t/k') }] });
  answer('txn', { header, succeeded: true, responses: [] });
  await expect(store.list({ collection: 'holds', tag: 't' }, signal)).rejects.toMatchObject(unavailable);
});

it('does not take an empty answer to a write for a lost race', async () => {
  answer('range', { header, kvs: [] });
  answer('txn', { header: null, succeeded: false, responses: [] });
  await expect(store.put('holds', { key: 'k', value: {}, tags: [] }, signal)).rejects.toMatchObject(unavailable);
});

it('does not lead on a lease that would never expire', async () => {
  jest.spyOn(LeaseClient.prototype, 'leaseGrant').mockResolvedValue({ ID: '0', error: '' });
  await expect(new Etcd(await membersOf(endpoints, undefined)).grant(15, signal)).rejects.toMatchObject(unavailable);
});

import type { Logger } from '@hawser/sdk';
import { type Store, runLeadership } from '@hawser/sdk/store';
import { EtcdCandidacy } from './candidacy.js';
import { Etcd } from './etcd.js';
import { type EtcdTls, membersOf } from './members.js';
import { Records } from './records.js';
import { Watch } from './watch.js';

/** Which etcd to use, and which records in it. */
export interface EtcdStoreOptions {
  /** The back end's name. Its keys are under `/hawser/v1/NAME/`. */
  readonly backend: string;
  /** Servers of one cluster, each as `HOST:PORT`, or as `https://HOST:PORT` for TLS with no files of its own. */
  readonly endpoints: readonly string[];
  /** Turns TLS on. */
  readonly tls?: EtcdTls;
  readonly log: Logger;
  /** How long a silent leader is waited for: 15 by default. */
  readonly leaseSeconds?: number;
}

/** Opens the store on etcd 3.4 or later. etcd need not be up yet. */
export async function openEtcdStore(options: EtcdStoreOptions): Promise<Store> {
  const { backend, endpoints, tls, log, leaseSeconds = 15 } = options;
  const etcd = new Etcd(await membersOf(endpoints, tls));
  const root = `/hawser/v1/${backend}`;
  const records = new Records(etcd, root);
  return {
    shared: true,
    placements: records.table('placements'),
    labels: records.table('labels'),
    get: (collection, key, signal) => records.table(collection).get(key, signal),
    put: (collection, write, signal) => records.table(collection).put(write, signal),
    delete: (collection, key, expected, signal) => records.table(collection).delete(key, expected, signal),
    list: async (query, signal) => (await records.list(query, signal)).entries,
    watch: (query, listener, signal) => new Watch(etcd, records, query, listener, log).start(signal),
    lead(name, candidate, work, signal) {
      const candidacy = new EtcdCandidacy(etcd, Buffer.from(`${root}/leaders/${name}`), candidate, leaseSeconds);
      return runLeadership({ name, log, leaseMs: leaseSeconds * 1000 }, candidacy, work, signal);
    },
    close() {
      etcd.close();
      return Promise.resolve();
    },
  };
}

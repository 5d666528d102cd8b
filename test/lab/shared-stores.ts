import { openKubeStore } from '@hawser/kube';
import { createLogger } from '@hawser/sdk';
import type { Store } from '@hawser/sdk/store';
import { openEtcdStore } from '@hawser/store-etcd';
import type { EtcdLab } from './etcd.js';
import { reachKube } from './kube-access.js';
import type { KubeLab } from './labs.js';
import { type Relay, startRelay } from './relay.js';

/** One path to a store that nodes share, which a test can break without disturbing the others. */
export interface StorePath {
  link: Relay;
  /** For `hawser serve`. */
  args: string[];
  env: Record<string, string>;
  open(backend: string, options?: { leaseSeconds?: number; watchSeconds?: number }): Promise<Store>;
}

export const log = createLogger(process.env.LAB_LOG ? 'debug' : 'silent');

let made = 0;

/** A back end's name that has no records yet. */
export const freshName = () => `test-${process.pid}-${made++}`;

export async function kubePath(kube: KubeLab): Promise<StorePath> {
  const { link, kubeconfig } = await reachKube(kube);
  return {
    link,
    args: ['--store', 'kubernetes'],
    env: { KUBECONFIG: kubeconfig },
    open: (backend, options) => openKubeStore({ backend, kubeconfig, log, ...options }),
  };
}

export async function etcdPath({ members, tls }: EtcdLab): Promise<StorePath> {
  const link = await startRelay({ host: '127.0.0.1', port: members[0].port });
  const endpoint = `127.0.0.1:${link.port}`;
  const files = ['--etcd-ca-file', tls.caFile, '--etcd-cert-file', tls.certFile, '--etcd-key-file', tls.keyFile];
  return {
    link,
    args: ['--store', `etcd://${endpoint}`, ...files],
    env: {},
    open: (backend, options) => openEtcdStore({ backend, endpoints: [endpoint], tls, log, ...options }),
  };
}

/** Two clients of a new back end's records, for the store contract. */
export async function twoClients(path: StorePath) {
  const backend = freshName();
  const stores = [await path.open(backend), await path.open(backend)];
  return { stores, close: () => Promise.all([...stores.map((store) => store.close()), path.link.close()]) };
}

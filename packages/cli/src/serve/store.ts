import { InvalidArgument, type Logger } from '@hawser/sdk';
import type { Store } from '@hawser/sdk/store';
import type { Settings } from './settings.js';

type Opener = (context: { address: string; backend: string; settings: Settings; log: Logger }) => Promise<Store>;

/** The stores that nodes share, by how their address begins. Each is loaded only if it is chosen. */
const SHARED: readonly (readonly [RegExp, Opener])[] = [
  [
    /^kubernetes$/,
    async ({ backend, settings: { namespace }, log }) =>
      (await import('@hawser/kube')).openKubeStore({ backend, namespace, log }),
  ],
  [
    /^etcds?:\/\//,
    async ({ address, backend, settings, log }) => {
      const { etcdCaFile: caFile, etcdCertFile: certFile, etcdKeyFile: keyFile } = settings;
      const secure = address.startsWith('etcds:') || (caFile ?? certFile ?? keyFile) !== undefined;
      const endpoints = address.replace(/^\w+:\/\//, '').split(',');
      const { openEtcdStore } = await import('@hawser/store-etcd');
      return openEtcdStore({ backend, endpoints, tls: secure ? { caFile, certFile, keyFile } : undefined, log });
    },
  ],
];

/** Opens the store that `--store` names. The engine opens the embedded one itself. */
export async function openStore(
  settings: Settings,
  backend: string,
  log: Logger,
): Promise<Store | 'embedded' | undefined> {
  const { store: address } = settings;
  if (address === undefined || address === 'embedded') return address;
  const open = SHARED.find(([pattern]) => pattern.test(address))?.[1];
  if (!open) throw new InvalidArgument(`"${address}" is not a store. Choose embedded, kubernetes or etcd://HOST:PORT.`);
  return open({ address, backend, settings, log });
}

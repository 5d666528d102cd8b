import { InvalidArgument, type Logger } from '@hawser/sdk';
import type { Store } from '@hawser/sdk/store';
import type { DriverOptions } from './options.js';

interface OpenedStore {
  /** As the engine takes it. The engine opens the embedded store itself. */
  readonly store: Store | 'embedded' | undefined;
  /** Opens another back end's store in the same place. Absent for the embedded store, and for one that was passed in. */
  readonly openStoreOf?: (backend: string) => Promise<Store>;
  /** Leaves a store open if the caller passed it in. */
  readonly close: () => Promise<void>;
}

/** Opens the store that the options name. A store's package is loaded only if that store is chosen. */
export async function openStore(options: DriverOptions, log: Logger): Promise<OpenedStore> {
  const { store: given, namespace, etcdTls = {} } = options;
  const { caFile, certFile, keyFile } = etcdTls;
  const owned = async (openStoreOf: (backend: string) => Promise<Store>): Promise<OpenedStore> => {
    const store = await openStoreOf(options.backend.name);
    return { store, openStoreOf, close: () => store.close() };
  };

  if (typeof given === 'string' && /^etcds?:\/\//.test(given)) {
    const secure = given.startsWith('etcds:') || (caFile ?? certFile ?? keyFile) !== undefined;
    const endpoints = given.replace(/^\w+:\/\//, '').split(',');
    const { openEtcdStore } = await import('@hawser/store-etcd');
    return owned((backend) => openEtcdStore({ backend, endpoints, tls: secure ? etcdTls : undefined, log }));
  }
  if (typeof given === 'string' && given !== 'embedded' && given !== 'kubernetes') {
    throw new InvalidArgument(`"${given}" is not a store. Choose embedded, kubernetes or etcd://HOST:PORT.`);
  }
  // The caller means to share holds through etcd, and must not silently get a store that guards only one machine.
  if (caFile || certFile || keyFile) {
    throw new InvalidArgument('etcdTls is given, but the store is not etcd. Give etcd://HOST:PORT, or remove it.');
  }
  if (given !== 'kubernetes') return { store: given, close: () => Promise.resolve() };
  const { openKubeStore } = await import('@hawser/kube');
  return owned((backend) => openKubeStore({ backend, namespace, log }));
}

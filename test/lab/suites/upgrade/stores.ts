import { createLogger } from '@hawser/sdk';
import { openEtcdStore } from '@hawser/store-etcd';
import { afterAll } from '@jest/globals';
import { type EtcdLab, startEtcd } from '../../etcd.js';

/** Returns what opens the store and gives its flags. The store lasts until the enclosing `describe` ends. */
export function useStore(store: 'embedded' | 'etcd') {
  let etcd: EtcdLab | undefined;
  afterAll(() => etcd?.stop());
  return async () => {
    if (store === 'embedded') return ['--store', 'embedded'];
    etcd = await startEtcd();
    const { caFile, certFile, keyFile } = etcd.tls;
    const tls = ['--etcd-ca-file', caFile, '--etcd-cert-file', certFile, '--etcd-key-file', keyFile];
    return ['--store', `etcd://${etcd.endpoints.join()}`, ...tls];
  };
}

/** Opens the etcd store that a driver with these flags uses. */
export function openStoreOf(backend: string, flags: string[]) {
  const value = (flag: string) => flags[flags.indexOf(flag) + 1];
  const tls = {
    caFile: value('--etcd-ca-file'),
    certFile: value('--etcd-cert-file'),
    keyFile: value('--etcd-key-file'),
  };
  const endpoints = value('--store').replace('etcd://', '').split(',');
  return openEtcdStore({ backend, endpoints, tls, log: createLogger('silent') });
}

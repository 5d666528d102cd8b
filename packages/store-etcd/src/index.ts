export { openEtcdStore, type EtcdStoreOptions } from './etcd-store.js';
export type { EtcdTls } from './members.js';

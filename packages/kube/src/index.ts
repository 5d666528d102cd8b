export { KubeClient, connectKube, type ConnectOptions, type Preconditions, type Selector } from './client.js';
export { lead, type ElectionOptions } from './election.js';
export { EventRecorder, type EventSubject } from './event-recorder.js';
export { Conflict } from './errors.js';
export {
  EVENTS,
  LEASES,
  NODES,
  keyOf,
  type KubeObject,
  type MergePatch,
  type ObjectName,
  type Plain,
  type Resource,
  type Stored,
} from './resource.js';
export { watchUids } from './uid-watch.js';
export { Watch, type WatchListener, type WatchOptions } from './watch.js';
export { WorkQueue, type Reconcile, type WorkQueueOptions } from './work-queue.js';
export { openKubeStore, type KubeStoreOptions } from './store/kube-store.js';

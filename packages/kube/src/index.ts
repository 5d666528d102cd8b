export { KubeClient, connectKube, type ConnectOptions, type Preconditions, type Selector } from './client.js';
export { lead, type ElectionOptions } from './election.js';
export { EventRecorder, type EventSubject } from './event-recorder.js';
export { Conflict } from './failures.js';
export * from './resource.js';
export { Watch, type WatchListener, type WatchOptions } from './watch.js';
export { WorkQueue, type Reconcile, type WorkQueueOptions } from './work-queue.js';
export { openKubeStore, type KubeStoreOptions } from './store/kube-store.js';

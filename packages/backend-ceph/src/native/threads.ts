import { Semaphore } from '@hawser/sdk/util';

// Calls into Ceph run on libuv's pool, as all of Node's file I/O does. Ceph never gets the whole pool, and one cluster
// never gets all that Ceph does, so that a cluster which does not answer stalls only its own volumes.
const POOL = Number(process.env.UV_THREADPOOL_SIZE) || 4;
const FOR_CEPH = Math.max(1, Math.min(Math.floor(POOL * 0.75), 96));
const FOR_ONE_CLUSTER = Math.ceil((FOR_CEPH * 2) / 3);

const ceph = new Semaphore(FOR_CEPH);
const clusters = new Map<string, Semaphore>();

/** For copying and freeing data, which take long and must leave threads for quick calls. */
export const slowWork = new Semaphore(Math.ceil(FOR_ONE_CLUSTER / 4));

/** A fence holds a thread until the monitors commit it, so many at once must leave threads for other calls. */
export const THREADS_FOR_FENCES = Math.max(1, Math.floor(FOR_ONE_CLUSTER * 0.75));

export function onThreadOf<T>(cluster: string, signal: AbortSignal | undefined, job: () => Promise<T>): Promise<T> {
  const semaphore = clusters.get(cluster) ?? new Semaphore(FOR_ONE_CLUSTER);
  clusters.set(cluster, semaphore);
  return semaphore.run(signal, () => ceph.run(signal, job));
}

import type { Call, Executor } from '@hawser/sdk';
import { Semaphore, sleep, waitUntil } from '@hawser/sdk/util';
import type { FilesystemContext } from '../cephfs/filesystems.js';
import type { OsdMap } from '../cluster/maps.js';
import { failedWith } from '../native/ceph-error.js';
import type { Connection } from '../native/connection.js';
import { THREADS_FOR_FENCES } from '../native/threads.js';
import { Barriers } from './barriers.js';
import { blocklist } from './blocklist.js';
import { SilentServers, sessionsOf } from './sessions.js';
import { SharedQuery, SharedWork } from './shared-work.js';

/**
 * The monitors commit the changes that reach them within 50 ms, and then none for a second. So fences are held back
 * until none has come for `quietMs`, and are sent together.
 */
const GATHER = { quietMs: 100, longestMs: 500 };

/** What the fences on one connection share, since a lost node's volumes are all fenced at once. */
export class ClusterFences {
  readonly barriers: Barriers;
  private readonly threads = new Semaphore(THREADS_FOR_FENCES);
  private readonly sessions = new Map<string, SharedQuery<string[]>>();
  private gathering: SharedWork<void> | undefined;
  private lastArrival = 0;

  constructor(
    private readonly connection: Connection,
    private readonly executor: Executor,
  ) {
    this.barriers = new Barriers(connection);
  }

  /** Blocklists the client, and returns a map that has the entry. */
  async blocklist(client: string, call: Call): Promise<OsdMap> {
    await this.gather(call);
    await this.threads.run(call.signal, () => blocklist(this.connection, client, call));
    return this.barriers.currentMap(call);
  }

  /** Runs blocking requests to OSDs on the fences' share of the threads. A time-out repeats them at once. */
  async askOsds<T>(call: Call, work: () => Promise<T>): Promise<T> {
    for (;;) {
      try {
        return await this.threads.run(call.signal, work);
      } catch (error) {
        if (!failedWith(error, 'ETIMEDOUT')) throw error;
      }
    }
  }

  /** A metadata server evicts a client as soon as it sees it on the blocklist. */
  async awaitEviction(context: FilesystemContext, client: string, call: Call): Promise<void> {
    const key = `${context.filesystem.name}/${context.filesystem.ranks.join()}`;
    const sessions = this.sessions.get(key) ?? new SharedQuery((own) => sessionsOf(context, this.executor, own));
    this.sessions.set(key, sessions);
    const evicted = async (): Promise<boolean> => {
      try {
        return !(await sessions.ask(call)).includes(client);
      } catch (error) {
        if (!(error instanceof SilentServers)) throw error;
        call.log.warn(error.message);
        return false;
      }
    };
    await call.step('waiting for the metadata servers to evict the client', () =>
      waitUntil(evicted, Infinity, call.signal),
    );
  }

  private gather({ log, signal }: Call): Promise<void> {
    this.lastArrival = performance.now();
    if (!this.gathering?.isJoinable) {
      const end = this.lastArrival + GATHER.longestMs;
      const left = (): number => Math.min(this.lastArrival + GATHER.quietMs, end) - performance.now();
      this.gathering = new SharedWork(log, async (call) => {
        do await sleep(left(), call.signal);
        while (left() > 0);
        this.gathering = undefined;
      });
    }
    return this.gathering.join(signal);
  }
}

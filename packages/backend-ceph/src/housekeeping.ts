import { type Call, type Lifecycle, Logger, Machine, Supervisor, backgroundCall, inject, messageOf } from '@hawser/sdk';
import { Loop } from '@hawser/sdk/util';
import { FilesystemFinder } from './cephfs/filesystems.js';
import { volumeRecords } from './cephfs/volume-records.js';
import { ConnectionCache } from './cluster/connection-cache.js';
import { type CephCluster, ClusterRegistry } from './cluster/registry.js';
import { checkRightToFence } from './fencing/blocklist.js';
import { GarbageCollector } from './garbage-collector.js';
import { loadLibraries } from './native/bindings.js';
import { ignore } from './native/ceph-error.js';
import { StaleClients } from './node/stale-clients.js';
import { PendingDeletions } from './pending-deletions.js';
import { Images } from './rbd/images.js';
import { Reaper } from './rbd/reaper.js';

const TASK = 'Ceph housekeeping';
const ROUND_MS = 5 * 60_000;

/**
 * Starts and stops the back end. Every few minutes, it warns of missing rights and cleans up after interrupted work.
 */
export class Housekeeping implements Lifecycle {
  private readonly visited = new Set<string>();
  private readonly checked = new Set<string>();

  constructor(
    @inject(Machine) private readonly machine: Machine,
    @inject(Logger) private readonly log: Logger,
    @inject(Supervisor) private readonly supervisor: Supervisor,
    @inject(ClusterRegistry) private readonly clusters: ClusterRegistry,
    @inject(ConnectionCache) private readonly connections: ConnectionCache,
    @inject(Images) private readonly images: Images,
    @inject(Reaper) private readonly reaper: Reaper,
    @inject(GarbageCollector) private readonly collector: GarbageCollector,
    @inject(FilesystemFinder) private readonly filesystems: FilesystemFinder,
    @inject(PendingDeletions) private readonly deletions: PendingDeletions,
    @inject(StaleClients) private readonly staleClients: StaleClients,
  ) {}

  /** Does not wait for a cluster: a node must be able to unmount while Ceph is down. */
  async start(): Promise<void> {
    await Promise.resolve().then(loadLibraries);
    this.reaper.start();
    this.staleClients.start();
    const loop = new Loop({ name: TASK, log: this.log, intervalMs: ROUND_MS }, (signal) =>
      this.round(backgroundCall(this.log, signal)),
    );
    this.supervisor.run(TASK, (signal) => loop.run(signal));
  }

  async stop(): Promise<void> {
    await this.reaper.stop();
    await this.connections.close();
  }

  /** A failure waits for the next round. Most are missing rights, which a quick retry would only log more often. */
  private async round(call: Call): Promise<void> {
    const warn = (error: unknown): void => {
      if (call.signal.aborted) return;
      this.log.warn('Housekeeping as the configured Ceph user failed.', { error: messageOf(error) });
    };
    try {
      this.reaper.resume();
      for (const { id, problem } of this.clusters.unusable()) this.log.warn(problem, { cluster: id });
      await Promise.all(this.clusters.all().map((cluster) => this.visit(cluster, call).catch(warn)));
    } catch (error) {
      warn(error);
    }
  }

  private async visit(cluster: CephCluster, call: Call): Promise<void> {
    if (this.machine.role !== 'node') {
      for (const pool of await this.images.poolsOf(cluster, call)) this.reaper.sweep(pool, true);
      await this.collector.collect(cluster, call);
      if (!this.visited.has(cluster.id)) await this.expectEarlierPurges(cluster, call);
      this.visited.add(cluster.id);
    }
    if (this.checked.has(cluster.id)) return;
    await checkRightToFence(await this.connections.to(cluster, call), call);
    this.checked.add(cluster.id);
  }

  private async expectEarlierPurges(cluster: CephCluster, call: Call): Promise<void> {
    for (const context of (await this.filesystems.of(cluster, call).catch(ignore('EACCES'))) ?? []) {
      if (await (await volumeRecords(context, call)).wereEverUsed(call)) this.deletions.expectPurge(context);
    }
  }
}

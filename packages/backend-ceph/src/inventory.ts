import {
  type Call,
  type Capacity,
  type NodeInventory,
  type NodeReport,
  type PoolReport,
  inject,
  messageOf,
  z,
} from '@hawser/sdk';
import { ConnectionCache } from './cluster/connection-cache.js';
import {
  ERASURE_CODED,
  type PoolEntry,
  fullPoolProblem,
  listFilesystems,
  listPools,
  mayHoldImages,
  rootsOfRules,
  usageOfPools,
} from './cluster/maps.js';
import { type CephCluster, ClusterRegistry, reportedName } from './cluster/registry.js';
import { ignore } from './native/ceph-error.js';
import type { Connection } from './native/connection.js';
import { Pool } from './native/pool.js';
import { type Parameters, clusterOf, poolOf } from './parameters.js';
import { PendingDeletions } from './pending-deletions.js';

const healthSchema = z.object({
  checks: z.record(
    z.string(),
    z.object({ severity: z.string(), muted: z.boolean().optional(), summary: z.object({ message: z.string() }) }),
  ),
});

/**
 * The health checks that affect volumes. Others do not, even as errors: a cluster can stay in HEALTH_ERR for months over
 * the type of its keys, or a module of the manager.
 */
const ABOUT_DATA =
  /^(OSD_(DOWN|HOST_DOWN|(NEAR|BACKFILL)?FULL|SCRUB_ERRORS)|PG_(AVAILABILITY|DEGRADED|DAMAGED|RECOVERY_FULL)|OBJECT_UNFOUND|SLOW_OPS)$/;
const ABOUT_CEPHFS = /^(MDS|FS)_/;

/** Ceph's failing health checks, without the muted ones. */
export async function healthOf(
  connection: Connection,
  call: Call,
): Promise<{ code: string; isError: boolean; message: string }[]> {
  const { checks } = await connection.query('mon', { prefix: 'health' }, healthSchema, call);
  return Object.entries(checks)
    .filter(([, { muted }]) => muted !== true)
    .map(([code, { severity, summary }]) => ({ code, isError: severity === 'HEALTH_ERR', message: summary.message }));
}

export function affectsVolumes({ code, isError }: { code: string; isError: boolean }, inCephFs: boolean): boolean {
  return ABOUT_CEPHFS.test(code) ? inCephFs && isError : ABOUT_DATA.test(code);
}

/** The device classes under a CRUSH bucket have separate space, unless some pool uses the whole bucket. */
export function sharedRoot(root: string, inUse: readonly string[]): string {
  const bucket = root.replace(/~.*/, '');
  return inUse.includes(bucket) ? bucket : root;
}

interface Entry {
  readonly report: PoolReport;
  readonly offered: boolean;
  freeing(): Promise<PoolReport['freeing']>;
}

/** Reports RBD pools and CephFS filesystems. */
export class CephInventory implements NodeInventory, Capacity<Parameters> {
  constructor(
    @inject(ClusterRegistry) private readonly clusters: ClusterRegistry,
    @inject(ConnectionCache) private readonly connections: ConnectionCache,
    @inject(PendingDeletions) private readonly deletions: PendingDeletions,
  ) {}

  async describe(call: Call): Promise<NodeReport> {
    const [clusters, unusable] = [this.clusters.all(), this.clusters.unusable()];
    const failed = (name: string, problem: string): PoolReport => ({
      name,
      size: 0,
      free: 0,
      health: 'failed',
      problem,
    });
    const reports = clusters.map((cluster) =>
      this.offeredIn(cluster, call).catch((error: unknown) => {
        // One cluster that is down must not hide the others.
        if (clusters.length === 1) throw error;
        return [failed(cluster.id, messageOf(error))];
      }),
    );
    return {
      pools: [...(await Promise.all(reports)).flat(), ...unusable.map(({ id, problem }) => failed(id, problem))],
    };
  }

  async available(parameters: Parameters, call: Call): Promise<number> {
    const { fsName, pool, dataPool, dataBlockPool } = parameters;
    const name = fsName === undefined ? (dataPool ?? dataBlockPool ?? poolOf(parameters)) : (pool ?? fsName);
    const pools = await this.report(this.clusters.forClass(clusterOf(parameters)), call);
    return pools.findLast(({ report }) => report.name === name)?.report.free ?? 0;
  }

  private async offeredIn(cluster: CephCluster, call: Call): Promise<PoolReport[]> {
    const offered = (await this.report(cluster, call)).filter((entry) => entry.offered);
    return Promise.all(
      offered.map(async (entry) => ({
        ...entry.report,
        name: reportedName(cluster.id, entry.report.name),
        freeing: await entry.freeing(),
      })),
    );
  }

  private async report(cluster: CephCluster, call: Call): Promise<Entry[]> {
    const connection = await this.connections.to(cluster, call);
    const [pools, filesystems = [], usage, health, roots] = await Promise.all([
      listPools(connection, call),
      listFilesystems(connection, call).catch(ignore('EACCES')),
      usageOfPools(connection, call),
      healthOf(connection, call),
      rootsOfRules(connection, call).catch(ignore('EACCES')),
    ]);
    const rootOf = (pool: PoolEntry): string => roots?.get(pool.crush_rule) ?? '';
    /** Only a filesystem has a metadata pool. */
    const reportOf = (pool: PoolEntry, name: string, metadata?: PoolEntry): PoolReport => {
      const { stored = 0, max_avail: room = 0 } = usage.get(pool.pool) ?? {};
      const full = fullPoolProblem(pool) ?? (metadata && fullPoolProblem(metadata));
      const free = full ? 0 : Math.max(0, Math.min(room, (pool.quota_max_bytes || Infinity) - stored));
      const problems = health.filter((check) => affectsVolumes(check, metadata !== undefined));
      const problem = full ?? (problems.map(({ message }) => `${message}.`).join(' ') || undefined);
      const state = full ? 'failed' : problem === undefined ? 'healthy' : 'degraded';
      const id = `${connection.fsid}/${pool.pool}`;
      const sharesSpace = `${connection.fsid}/${sharedRoot(rootOf(pool), pools.map(rootOf))}`;
      return { name, id, size: stored + free, free, health: state, problem, sharesSpace };
    };
    return pools.flatMap((pool): Entry[] => [
      {
        report: reportOf(pool, pool.pool_name),
        offered: mayHoldImages(pool),
        freeing: async () => {
          const open =
            pool.type === ERASURE_CODED
              ? undefined
              : await Pool.open(connection, pool.pool, cluster.radosNamespace, call);
          return open && this.deletions.inPool(open, call);
        },
      },
      ...filesystems
        .filter(({ dataPools }) => dataPools[0] === pool.pool)
        .map((filesystem) => ({
          report: reportOf(
            pool,
            filesystem.name,
            pools.find((other) => other.pool === filesystem.metadataPool),
          ),
          offered: true,
          freeing: () => this.deletions.inFilesystem({ cluster, connection, filesystem }, call),
        })),
    ]);
  }
}

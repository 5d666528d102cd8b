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
import { type Cluster, Clusters, reportedName } from './cluster/clusters.js';
import { Connections } from './cluster/connections.js';
import { type PoolEntry, listFilesystems, listPools, mayHoldImages } from './cluster/maps.js';
import { ignore } from './native/ceph-error.js';
import type { Connection } from './native/connection.js';
import { type Parameters, clusterOf, poolOf } from './parameters.js';

const usageSchema = z.object({
  pools: z.array(z.object({ id: z.number(), stats: z.object({ stored: z.number(), max_avail: z.number() }) })),
});

const healthSchema = z.object({
  checks: z.record(
    z.string(),
    z.object({ severity: z.string(), muted: z.boolean().optional(), summary: z.object({ message: z.string() }) }),
  ),
});

/** The warnings that bear on volumes. A clock that drifts, or an old crash report, is no fault of a volume. */
const ABOUT_DATA = /^(OSD_(DOWN|HOST_DOWN|NEARFULL|BACKFILLFULL)|PG_(AVAILABILITY|DEGRADED)|OBJECT_UNFOUND|SLOW_OPS)$/;
const ABOUT_CEPHFS = /^(MDS|FS)_/;

/** What Ceph says is wrong, each as its code and a sentence. */
export async function healthOf(
  connection: Connection,
  call: Call,
): Promise<{ code: string; grave: boolean; message: string }[]> {
  const { checks } = await connection.query('mon', { prefix: 'health' }, healthSchema, call);
  return Object.entries(checks)
    .filter(([, { muted }]) => muted !== true)
    .map(([code, { severity, summary }]) => ({ code, grave: severity === 'HEALTH_ERR', message: summary.message }));
}

/** Reports RBD pools and CephFS filesystems. */
export class CephInventory implements NodeInventory, Capacity<Parameters> {
  constructor(
    @inject(Clusters) private readonly clusters: Clusters,
    @inject(Connections) private readonly connections: Connections,
  ) {}

  async describe(call: Call): Promise<NodeReport> {
    const clusters = this.clusters.all();
    const reports = clusters.map((cluster) =>
      this.report(cluster, call).then(
        (pools) =>
          pools
            .filter(({ offered }) => offered)
            .map(({ report }) => ({ ...report, name: reportedName(cluster.id, report.name) })),
        (error: unknown): PoolReport[] => {
          // One cluster that is down must not hide the others.
          if (clusters.length === 1) throw error;
          return [{ name: cluster.id, size: 0, free: 0, health: 'failed', problem: messageOf(error) }];
        },
      ),
    );
    return { pools: (await Promise.all(reports)).flat() };
  }

  async available(parameters: Parameters, call: Call): Promise<number> {
    const { fsName, pool, dataPool, dataBlockPool } = parameters;
    const name = fsName === undefined ? (dataPool ?? dataBlockPool ?? poolOf(parameters)) : (pool ?? fsName);
    const pools = await this.report(this.clusters.forClass(clusterOf(parameters)), call);
    return pools.findLast(({ report }) => report.name === name)?.report.free ?? 0;
  }

  private async report(cluster: Cluster, call: Call): Promise<{ report: PoolReport; offered: boolean }[]> {
    const connection = await this.connections.to(cluster, call);
    const [pools, filesystems = [], usage, health] = await Promise.all([
      listPools(connection, call),
      listFilesystems(connection, call).catch(ignore('EACCES')),
      connection.query('mon', { prefix: 'df' }, usageSchema, call),
      healthOf(connection, call),
    ]);
    const reportOf = (pool: PoolEntry, name: string, isFilesystem: boolean): PoolReport => {
      const { stored = 0, max_avail: room = 0 } = usage.pools.find(({ id }) => id === pool.pool)?.stats ?? {};
      const full = /\bfull\b/.test(pool.flags_names);
      const free = full ? 0 : Math.max(0, Math.min(room, (pool.quota_max_bytes || Infinity) - stored));
      const problems = health.filter(({ code, grave }) =>
        ABOUT_CEPHFS.test(code) ? isFilesystem && grave : grave || ABOUT_DATA.test(code),
      );
      const problem = full ? 'It is full.' : problems.map(({ message }) => `${message}.`).join(' ') || undefined;
      const state = full ? 'failed' : problem === undefined ? 'healthy' : 'degraded';
      return { name, id: `${connection.fsid}/${pool.pool}`, size: stored + free, free, health: state, problem };
    };
    return pools.flatMap((pool) => [
      { report: reportOf(pool, pool.pool_name, false), offered: mayHoldImages(pool) },
      ...filesystems
        .filter(({ dataPools }) => dataPools[0] === pool.pool)
        .map(({ name }) => ({ report: reportOf(pool, name, true), offered: true })),
    ]);
  }
}

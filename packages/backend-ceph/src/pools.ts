import { type Call, InvalidArgument, type PoolSpec, type Pools, inject, parseSettings, z } from '@hawser/sdk';
import { ConnectionCache } from './cluster/connection-cache.js';
import { ERASURE_CODED, listPools } from './cluster/maps.js';
import { ClusterRegistry } from './cluster/registry.js';

const poolSchema = z.object({
  clusterID: z.string().optional(),
  replicas: z.number().int().min(1).max(10).optional(),
  placementGroups: z.number().int().min(1).optional(),
  /** A CRUSH rule that exists. It decides the failure domain and the class of device. */
  crushRule: z
    .string()
    .regex(/^\w[\w.-]*$/)
    .optional(),
});

/** Makes replicated pools for RBD. */
export class CephPools implements Pools {
  constructor(
    @inject(ClusterRegistry) private readonly clusters: ClusterRegistry,
    @inject(ConnectionCache) private readonly connections: ConnectionCache,
  ) {}

  async createPool({ name, parameters, devices }: PoolSpec, call: Call): Promise<void> {
    if (devices.length > 0) throw new InvalidArgument('A Ceph pool takes its space from the OSDs. Remove its devices.');
    const { clusterID, replicas, placementGroups, crushRule } = parseSettings(poolSchema, parameters, 'pool parameter');
    const cluster = this.clusters.forClass(clusterID);
    const connection = await this.connections.to(cluster, call);
    const existing = (await listPools(connection, call)).find((pool) => pool.pool_name === name);
    // A pool with no application may be left from an interrupted attempt, so it is initialised below.
    if (Object.keys(existing?.application_metadata ?? {}).length > 0) return;
    if (existing?.type === ERASURE_CODED) {
      throw new InvalidArgument(
        `Pool ${name} exists and is erasure-coded, so it cannot hold images. Choose another name.`,
      );
    }
    if (!existing) {
      const settings = { pool_type: 'replicated', size: replicas, pg_num: placementGroups, rule: crushRule };
      await connection.command('mon', { prefix: 'osd pool create', pool: name, ...settings }, call);
      await connection.waitForLatestMap(call);
    }
    const pool = await this.connections.poolNamed(cluster, name, call, '');
    await connection.run(`initialising pool ${name}`, call, 'rbd_pool_init', pool.io, false);
  }
}

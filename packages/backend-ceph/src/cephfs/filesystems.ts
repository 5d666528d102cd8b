import { type Call, InvalidArgument, Unavailable, inject } from '@hawser/sdk';
import type { PathAddress, SubvolumeAddress } from '../address.js';
import { type Cluster, Clusters } from '../cluster/clusters.js';
import { Connections } from '../cluster/connections.js';
import { type Filesystem, listFilesystems } from '../cluster/maps.js';
import type { Connection } from '../native/connection.js';
import { Pool } from '../native/pool.js';

/** A filesystem, as one user reaches it. */
export interface Site {
  readonly cluster: Cluster;
  readonly connection: Connection;
  readonly filesystem: Filesystem;
}

/** Hawser's records are in a namespace of the metadata pool, so that rights can be given for them alone. */
const NAMESPACE = 'hawser';

export async function recordsPool({ connection, filesystem }: Site, call: Call): Promise<Pool> {
  const pool = await Pool.open(connection, filesystem.metadataPool, NAMESPACE, call);
  if (pool) return pool;
  throw new Unavailable(`The metadata pool of CephFS ${filesystem.name} is missing. Check \`ceph fs ls\`.`);
}

/** Finds CephFS filesystems. */
export class Sites {
  constructor(
    @inject(Clusters) private readonly clusters: Clusters,
    @inject(Connections) private readonly connections: Connections,
  ) {}

  async of(cluster: Cluster, call: Call): Promise<Site[]> {
    const connection = await this.connections.to(cluster, call);
    return (await listFilesystems(connection, call)).map((filesystem) => ({ cluster, connection, filesystem }));
  }

  async at(given: SubvolumeAddress | PathAddress, call: Call): Promise<Site | undefined> {
    const { cluster, address } = this.clusters.locate(given);
    return (await this.of(cluster, call)).find(({ filesystem }) => filesystem.id === address.filesystem);
  }

  async named(clusterId: string | undefined, name: string | undefined, call: Call): Promise<Site> {
    const cluster = this.clusters.forClass(clusterId);
    const site = (await this.of(cluster, call)).find(({ filesystem }) => filesystem.name === name);
    if (site) return site;
    throw new InvalidArgument(
      `Ceph cluster ${cluster.id} has no filesystem "${name ?? ''}". Name one that \`ceph fs ls\` shows as "fsName".`,
    );
  }
}

import { type Call, InvalidArgument, Unavailable, inject } from '@hawser/sdk';
import type { PathAddress, SubvolumeAddress } from '../address.js';
import { ConnectionCache } from '../cluster/connection-cache.js';
import { type Filesystem, listFilesystems } from '../cluster/maps.js';
import { type CephCluster, ClusterRegistry } from '../cluster/registry.js';
import type { Connection } from '../native/connection.js';
import { Pool } from '../native/pool.js';

/** A CephFS filesystem, with its cluster and one user's connection to it. */
export interface FilesystemContext {
  readonly cluster: CephCluster;
  readonly connection: Connection;
  readonly filesystem: Filesystem;
}

/** Hawser's records are in a namespace of the metadata pool, so that rights can be given for them alone. */
const NAMESPACE = 'hawser';

export function recordsPool(context: FilesystemContext, call: Call): Promise<Pool> {
  return metadataPool(context, NAMESPACE, call);
}

/** Where ceph-csi has its journal. */
export function journalPool(context: FilesystemContext, call: Call): Promise<Pool> {
  return metadataPool(context, context.cluster.journalNamespace ?? 'csi', call);
}

async function metadataPool(
  { connection, filesystem }: FilesystemContext,
  namespace: string,
  call: Call,
): Promise<Pool> {
  const pool = await Pool.open(connection, filesystem.metadataPool, namespace, call);
  if (pool) return pool;
  throw new Unavailable(`The metadata pool of CephFS ${filesystem.name} is missing. Check \`ceph fs ls\`.`);
}

/** Finds CephFS filesystems. */
export class FilesystemFinder {
  constructor(
    @inject(ClusterRegistry) private readonly clusters: ClusterRegistry,
    @inject(ConnectionCache) private readonly connections: ConnectionCache,
  ) {}

  async of(cluster: CephCluster, call: Call): Promise<FilesystemContext[]> {
    const connection = await this.connections.to(cluster, call);
    return (await listFilesystems(connection, call)).map((filesystem) => ({ cluster, connection, filesystem }));
  }

  async at(given: SubvolumeAddress | PathAddress, call: Call): Promise<FilesystemContext | undefined> {
    const { cluster, address } = this.clusters.locate(given);
    return (await this.of(cluster, call)).find(({ filesystem }) => filesystem.id === address.filesystem);
  }

  async named(clusterId: string | undefined, name: string | undefined, call: Call): Promise<FilesystemContext> {
    const cluster = this.clusters.forClass(clusterId);
    const context = (await this.of(cluster, call)).find(({ filesystem }) => filesystem.name === name);
    if (context) return context;
    throw new InvalidArgument(
      `Ceph cluster ${cluster.id} has no filesystem "${name ?? ''}". Name one that \`ceph fs ls\` shows as "fsName".`,
    );
  }
}

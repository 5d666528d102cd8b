import { statSync } from 'node:fs';
import { CONFIG, type Call, InvalidArgument, inject } from '@hawser/sdk';
import { abortable } from '@hawser/sdk/util';
import type { RbdAddress } from '../address.js';
import type { Config } from '../config.js';
import { Connection } from '../native/connection.js';
import { Pool } from '../native/pool.js';
import { credentialsFor } from './credentials.js';
import { type CephCluster, ClusterRegistry } from './registry.js';

/** Idle connections are closed after this long. They pile up when keys are rotated or monitors move. */
const IDLE_MS = 15 * 60_000;

/** Keeps one connection for each cluster and user. */
export class ConnectionCache {
  private readonly wanted = new Map<string, Promise<Connection>>();
  private readonly open = new Map<Connection, string>();
  private stopped = false;

  constructor(
    @inject(CONFIG) private readonly config: Config,
    @inject(ClusterRegistry) private readonly clusters: ClusterRegistry,
  ) {}

  /** Connects as the user that the call's secrets name, or else as the configured one. */
  async to({ id, configFile, monitors }: CephCluster, call: Call): Promise<Connection> {
    const login = { cluster: id, configFile, monitors, ...credentialsFor(call.secrets, this.config) };
    // librados reads a ceph.conf once, and an edit may ask for encryption.
    const key = JSON.stringify([login, configFile && statSync(configFile, { throwIfNoEntry: false })?.mtimeMs]);
    this.dropIdleAndBroken();
    let connecting = this.wanted.get(key);
    if (!connecting) {
      this.wanted.set(key, (connecting = Connection.open(login)));
      connecting.then(
        async (connection) => {
          if (this.stopped) await connection.close();
          else this.open.set(connection, key);
        },
        () => this.wanted.delete(key),
      );
    }
    return call.step(`connecting to the monitors of Ceph cluster ${id}`, () => abortable(connecting, call.signal));
  }

  /** Returns `undefined` if the address's pool does not exist. */
  async poolAt(given: RbdAddress, call: Call): Promise<Pool | undefined> {
    const { cluster, address } = this.clusters.locate(given);
    return Pool.open(await this.to(cluster, call), address.pool, address.namespace, call);
  }

  async poolNamed(cluster: CephCluster, name: string, call: Call, namespace = cluster.radosNamespace): Promise<Pool> {
    const connection = await this.to(cluster, call);
    const id = await connection.poolId(name, call);
    const pool = id === undefined ? undefined : await Pool.open(connection, id, namespace, call);
    if (pool) return pool;
    throw new InvalidArgument(
      `Ceph cluster ${cluster.id} has no pool "${name}". Create it, or name one that \`ceph osd pool ls\` shows.`,
    );
  }

  async close(): Promise<void> {
    this.stopped = true;
    await Promise.all([...this.open.keys()].map((connection) => connection.close()));
  }

  private dropIdleAndBroken(): void {
    for (const [connection, key] of this.open) {
      const idle = connection.idleMs > IDLE_MS;
      if (key !== '' && (idle || connection.broken)) {
        this.wanted.delete(key);
        this.open.set(connection, '');
      }
      if (idle && this.open.delete(connection)) void connection.close();
    }
  }
}

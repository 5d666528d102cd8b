import { type Call, Logger, backgroundCall, inject, messageOf } from '@hawser/sdk';
import { abortable, withTimeout } from '@hawser/sdk/util';
import { ConnectionCache } from '../cluster/connection-cache.js';
import type { CephCluster } from '../cluster/registry.js';
import { type Blocklist, blocklistOf } from '../fencing/blocklist.js';

const FRESH_MS = 10_000;
const READ_MS = 20_000;
const WAIT_MS = 1000;

/** Caches each cluster's blocklist, so that one request serves all of the node's volumes. */
export class BlocklistCache {
  private readonly latest = new Map<string, { list?: Blocklist; reading: Promise<void>; freshUntil: number }>();

  constructor(
    @inject(ConnectionCache) private readonly connections: ConnectionCache,
    @inject(Logger) private readonly log: Logger,
  ) {}

  /** Uses the previous list if the monitors cannot be reached, since that says nothing about the attachment. */
  async has(cluster: CephCluster, client: string, call: Call): Promise<boolean> {
    const known = this.latest.get(cluster.id) ?? { reading: Promise.resolve(), freshUntil: 0 };
    this.latest.set(cluster.id, known);
    if (performance.now() >= known.freshUntil) {
      known.freshUntil = Infinity;
      known.reading = this.read(cluster).then((list) => {
        known.list = list ?? known.list;
        known.freshUntil = performance.now() + FRESH_MS;
      });
    }
    await withTimeout(WAIT_MS, call.signal, (signal) => abortable(known.reading, signal)).catch(() => undefined);
    return known.list?.(client) ?? false;
  }

  private read(cluster: CephCluster): Promise<Blocklist | undefined> {
    return withTimeout(READ_MS, undefined, async (signal) => {
      const call = backgroundCall(this.log, signal);
      return blocklistOf(await this.connections.to(cluster, call), call);
    }).catch((error: unknown) => {
      this.log.debug('The blocklist cannot be read.', { cluster: cluster.id, error: messageOf(error) });
      return undefined;
    });
  }
}

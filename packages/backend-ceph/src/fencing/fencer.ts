import {
  type Call,
  type ClientId,
  Executor,
  type Fencer,
  InvalidArgument,
  type Ref,
  inject,
  withSignal,
} from '@hawser/sdk';
import { withTimeout } from '@hawser/sdk/util';
import { type RbdAddress, parseRef } from '../address.js';
import { FilesystemFinder } from '../cephfs/filesystems.js';
import { ConnectionCache } from '../cluster/connection-cache.js';
import type { OsdMap } from '../cluster/maps.js';
import { ClusterRegistry } from '../cluster/registry.js';
import type { Connection } from '../native/connection.js';
import { Attachments } from '../node/attachments.js';
import { type Parameters, clusterOf, requireFuseForFailover } from '../parameters.js';
import { idOf } from '../rbd/directory.js';
import { breakExclusiveLock } from '../rbd/exclusive-lock.js';
import { Images } from '../rbd/images.js';
import { checkRightToFence, unblocklist } from './blocklist.js';
import { ClusterFences } from './cluster-fences.js';
import { sessionsOf } from './sessions.js';

/** For a call that has no deadline of its own. Ceph marks a silent OSD down well within it. */
const LONGEST_MS = 120_000;

/** Fences by blocklisting one client, so that its node's other volumes carry on. */
export class CephFencer implements Fencer<Parameters> {
  readonly reach = 'client';
  private readonly fences = new WeakMap<Connection, ClusterFences>();

  constructor(
    @inject(ClusterRegistry) private readonly clusters: ClusterRegistry,
    @inject(ConnectionCache) private readonly connections: ConnectionCache,
    @inject(Attachments) private readonly attachments: Attachments,
    @inject(Images) private readonly images: Images,
    @inject(FilesystemFinder) private readonly filesystems: FilesystemFinder,
    @inject(Executor) private readonly executor: Executor,
  ) {}

  identify(ref: Ref): Promise<ClientId> {
    return Promise.resolve(ref).then((attached) => this.attachments.clientOf(attached));
  }

  async fence(ref: Ref, client: ClientId, call: Call): Promise<void> {
    const address = parseRef(ref);
    if (!address) throw new InvalidArgument(`"${ref}" is not a Ceph volume, so its client was not fenced.`);
    const connection = await this.connections.to(this.clusters.locate(address).cluster, call);
    const fences = this.fences.get(connection) ?? new ClusterFences(connection, this.executor);
    this.fences.set(connection, fences);
    await withTimeout(LONGEST_MS, call.signal, async (signal) => {
      const limited = withSignal(call, signal);
      const map = await fences.blocklist(client, limited);
      if (address.type === 'rbd') return this.fenceImage(fences, map, address, client, limited);

      const context = await this.filesystems.at(address, limited);
      if (!context) return;
      await fences.barriers.pass(map, context.filesystem.dataPools, '', limited);
      await fences.awaitEviction(context, client, limited);
    });
  }

  async unfence(ref: Ref, client: ClientId, call: Call): Promise<void> {
    const address = parseRef(ref);
    if (address)
      await unblocklist(await this.connections.to(this.clusters.locate(address).cluster, call), client, call);
  }

  async verify(parameters: Parameters, call: Call): Promise<void> {
    if (parameters.fsName !== undefined) requireFuseForFailover(parameters);
    await checkRightToFence(await this.connections.to(this.clusters.forClass(clusterOf(parameters)), call), call);
    if (parameters.fsName === undefined) await idOf(await this.images.poolFor(parameters, call), 'hawser.fence', call);
    else
      await sessionsOf(
        await this.filesystems.named(clusterOf(parameters), parameters.fsName, call),
        this.executor,
        call,
      );
  }

  private async fenceImage(
    fences: ClusterFences,
    map: OsdMap,
    address: RbdAddress,
    client: ClientId,
    call: Call,
  ): Promise<void> {
    const { pool, namespace } = this.clusters.locate(address).address;
    // First, since reading the image would hold a thread for as long as its OSD is silent.
    await fences.barriers.pass(map, [pool], namespace, call);
    const image = await fences.askOsds(call, () => this.images.find(address, call));
    // If the image was renamed while it was mapped, its data pool is unknown, so wait for all pools.
    const dataPools = image ? [image.dataPool ?? pool] : map.pools.map((entry) => entry.pool);
    await fences.barriers.pass(
      map,
      dataPools.filter((id) => id !== pool),
      namespace,
      call,
    );
    // Otherwise the next client would break the lock and blocklist its owner again, shortening the fence to an hour.
    if (image) await fences.askOsds(call, () => breakExclusiveLock(image, client, call));
  }
}

import { type Call, type ClientId, Executor, type Fencer, InvalidArgument, type Ref, inject } from '@hawser/sdk';
import { waitUntil } from '@hawser/sdk/util';
import { type RbdAddress, parseRef } from '../address.js';
import { FilesystemFinder } from '../cephfs/filesystems.js';
import { ConnectionCache } from '../cluster/connection-cache.js';
import { listPools } from '../cluster/maps.js';
import { ClusterRegistry } from '../cluster/registry.js';
import type { Connection } from '../native/connection.js';
import { Attachments } from '../node/attachments.js';
import { type Parameters, clusterOf, requireFuseForFailover } from '../parameters.js';
import { idOf } from '../rbd/directory.js';
import { breakExclusiveLock } from '../rbd/exclusive-lock.js';
import { Images } from '../rbd/images.js';
import { awaitOsds, blocklist, checkRightToFence, unblocklist } from './blocklist.js';
import { sessionsOf } from './sessions.js';

/** Fences by blocklisting one client, so that its node's other volumes carry on. */
export class CephFencer implements Fencer<Parameters> {
  readonly reach = 'client';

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
    await blocklist(connection, client, call);
    if (address.type === 'rbd') return this.fenceImage(connection, address, client, call);

    const context = await this.filesystems.at(address, call);
    if (!context) return;
    await awaitOsds(connection, context.filesystem.dataPools, '', call);
    // A metadata server evicts a client as soon as it sees it on the blocklist.
    const evicted = async (): Promise<boolean> => !(await sessionsOf(context, this.executor, call)).includes(client);
    await call.step('waiting for the metadata servers to evict the client', () =>
      waitUntil(evicted, Infinity, call.signal),
    );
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

  private async fenceImage(connection: Connection, address: RbdAddress, client: ClientId, call: Call): Promise<void> {
    const image = await this.images.find(address, call);
    // If the image was renamed while it was mapped, its pools are unknown, so wait for all of them.
    const pools = image
      ? [image.pool.id, image.dataPool ?? image.pool.id]
      : (await listPools(connection, call)).map(({ pool }) => pool);
    await awaitOsds(connection, pools, address.namespace, call);
    if (!image) return;
    // Otherwise the next client would break the lock and blocklist its owner again, shortening the fence to an hour.
    await breakExclusiveLock(image, client, call);
  }
}

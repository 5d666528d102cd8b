import { type Call, type ClientId, Executor, type Fencer, InvalidArgument, type Ref, inject } from '@hawser/sdk';
import { waitUntil } from '@hawser/sdk/util';
import { type RbdAddress, parseRef } from '../address.js';
import { Sites } from '../cephfs/filesystems.js';
import { Clusters } from '../cluster/clusters.js';
import { Connections } from '../cluster/connections.js';
import { listPools } from '../cluster/maps.js';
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
    @inject(Clusters) private readonly clusters: Clusters,
    @inject(Connections) private readonly connections: Connections,
    @inject(Attachments) private readonly attachments: Attachments,
    @inject(Images) private readonly images: Images,
    @inject(Sites) private readonly sites: Sites,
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
    if (address.type === 'rbd') return this.shutOutOfImage(connection, address, client, call);

    const site = await this.sites.at(address, call);
    if (!site) return;
    await awaitOsds(connection, site.filesystem.dataPools, '', call);
    // A metadata server evicts a client as soon as it sees it on the blocklist.
    const evicted = async (): Promise<boolean> => !(await sessionsOf(site, this.executor, call)).includes(client);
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
    else await sessionsOf(await this.sites.named(clusterOf(parameters), parameters.fsName, call), this.executor, call);
  }

  private async shutOutOfImage(
    connection: Connection,
    address: RbdAddress,
    client: ClientId,
    call: Call,
  ): Promise<void> {
    const image = await this.images.find(address, call);
    // An image that was renamed under its holder may have its data anywhere.
    const pools = image
      ? [image.pool.id, image.dataPool ?? image.pool.id]
      : (await listPools(connection, call)).map(({ pool }) => pool);
    await awaitOsds(connection, pools, address.namespace, call);
    if (!image) return;
    // Left alone, the lock would be broken by the next client, which blocklists its owner anew for just an hour.
    await breakExclusiveLock(image, client, call);
  }
}

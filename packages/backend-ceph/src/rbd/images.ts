import { type Call, InUse, type Labels, NotFound, Refused, type Volume, type VolumeSpec, inject } from '@hawser/sdk';
import { waitUntil } from '@hawser/sdk/util';
import { type RbdAddress, formatRef } from '../address.js';
import { ConnectionCache } from '../cluster/connection-cache.js';
import { ERASURE_CODED, fullPoolProblem, listPools, mayHoldImages } from '../cluster/maps.js';
import type { UnfinishedItem } from '../cluster/records.js';
import { type CephCluster, ClusterRegistry } from '../cluster/registry.js';
import { C } from '../native/bindings.js';
import { ignore, isWriteConflict } from '../native/ceph-error.js';
import type { Connection } from '../native/connection.js';
import { createImage, withImage } from '../native/librbd.js';
import { Pool } from '../native/pool.js';
import { type Parameters, clusterOf, poolOf } from '../parameters.js';
import { idOf, listImages } from './directory.js';
import { clearIncompleteImage, listDrafts, volumeNameOf } from './drafts.js';
import { growImage } from './growth.js';
import {
  type Image,
  type ImageId,
  findImage,
  journalLabels,
  readImage,
  replaceMetadata,
  volumeIdOf,
  volumeOf,
} from './header.js';
import { imageSpecOf } from './image-spec.js';
import { MirrorDaemons, isMirrored, refuseReplica } from './mirroring.js';
import { type ImageBuilder, provisionImage } from './provisioning.js';
import { Reaper } from './reaper.js';

/**
 * How long to wait for a client that has an image open only briefly: for a snapshot, an expansion, or while it exits.
 */
export const TRANSIENT_CLIENT_MS = 2000;

const READS_AT_ONCE = 32;

export function watchersOf(image: ImageId, call: Call): Promise<string[]> {
  return withImage(image, 'read', call, (open) => open.watchers());
}

/** An erasure-coded pool holds only images' data, and cannot even be asked for a list of them. */
export async function imagePools(connection: Connection, namespace: string, call: Call): Promise<Pool[]> {
  const entries = (await listPools(connection, call)).filter(
    (entry) => mayHoldImages(entry) && entry.type !== ERASURE_CODED,
  );
  const pools = await Promise.all(entries.map(({ pool }) => Pool.open(connection, pool, namespace, call)));
  return pools.filter((pool) => pool !== undefined);
}

/** Volumes that are RBD images. */
export class Images {
  /**
   * The image that each call last read. The engine gets a volume before it acts on it, and the action must apply to
   * that same image, even if another has taken its name since.
   */
  private readonly seen = new WeakMap<Call, { ref: string; image: Image }>();

  constructor(
    @inject(ClusterRegistry) private readonly clusters: ClusterRegistry,
    @inject(ConnectionCache) private readonly connections: ConnectionCache,
    @inject(Reaper) private readonly reaper: Reaper,
    @inject(MirrorDaemons) private readonly mirrors: MirrorDaemons,
  ) {}

  poolFor(parameters: Parameters, call: Call): Promise<Pool> {
    return this.connections.poolNamed(this.clusters.forClass(clusterOf(parameters)), poolOf(parameters), call);
  }

  /** The pools in which this cluster's images may be. */
  async poolsOf(cluster: CephCluster, call: Call): Promise<Pool[]> {
    return imagePools(await this.connections.to(cluster, call), cluster.radosNamespace, call);
  }

  async create(spec: VolumeSpec<Parameters>, call: Call): Promise<Volume> {
    const pool = await this.poolFor(spec.parameters, call);
    const builder: ImageBuilder = {
      isEmpty: true,
      begin: (name, layout) => createImage(pool, name, spec.size, layout, call),
    };
    return provisionImage(this.reaper, imageSpecOf(pool, spec), builder, call);
  }

  async find(address: RbdAddress, call: Call): Promise<Image | undefined> {
    const pool = await this.connections.poolAt(address, call);
    const image = pool && (await findImage(pool, address.name, call));
    if (image) this.seen.set(call, { ref: formatRef(address), image });
    else this.seen.delete(call);
    return image;
  }

  /** The image as this call last saw it. */
  async lastSeenOrFind(address: RbdAddress, call: Call): Promise<Image> {
    return this.lastSeen(address, call) ?? (await this.find(address, call)) ?? missing(address);
  }

  /** Mounters find an image by the name of its pool, which may have just changed. */
  async forMapping(address: RbdAddress, call: Call): Promise<Image> {
    const image = await this.lastSeenOrFind(address, call);
    await image.pool.connection.waitForLatestMap(call);
    return image;
  }

  async get(address: RbdAddress, call: Call): Promise<Volume | undefined> {
    const image = await this.find(address, call);
    if (!image) return undefined;
    const volume = volumeOf(formatRef(address), image);
    if (image.dataPool === undefined) return volume;
    // The engine adds the health of one pool only.
    const data = (await listPools(image.pool.connection, call)).find(({ pool }) => pool === image.dataPool);
    const problem = data && fullPoolProblem(data);
    return problem === undefined ? volume : { ...volume, problem };
  }

  /** Reads the headers of only those images whose names end in `suffix`. */
  async *list(cluster: CephCluster, call: Call, suffix = ''): AsyncIterable<Volume> {
    for (const pool of await this.poolsOf(cluster, call)) {
      try {
        for await (const all of listImages(pool, call)) {
          const page = all.filter(([name]) => name.endsWith(suffix));
          while (page.length > 0) {
            const reads = page.splice(0, READS_AT_ONCE).map(([name, id]) => readImage({ pool, id, name }, call));
            for (const image of await Promise.all(reads))
              if (image?.metadata) yield volumeOf(image.metadata.ref, image);
          }
        }
      } catch (error) {
        ignore('EPERM')(error); // The user's rights may cover only some pools.
      }
    }
  }

  /** The drafts that no client has open. */
  async *listUnfinished(cluster: CephCluster, call: Call): AsyncIterable<UnfinishedItem> {
    for (const pool of await this.poolsOf(cluster, call)) {
      for (const draft of (await listDrafts(pool, undefined, call).catch(ignore('EPERM'))) ?? []) {
        if (await isMirrored(draft, call)) {
          // Hawser 0.1.0 mirrored drafts, and a replica that missed the rename has the volume's data.
          const fields = { image: pool.path(draft.name), volume: volumeNameOf(draft.name) };
          call.log.warn('A mirrored image has the name of a draft. Rename it to its volume, or remove it.', fields);
          continue;
        }
        if ((await watchersOf(draft, call).catch(ignore('ENOENT')))?.length) continue;
        // If the volume's name already opens it, librbd was interrupted while renaming it, and it is a volume.
        if ((await idOf(pool, volumeNameOf(draft.name), call)) === draft.id) continue;
        const discard = async (): Promise<void> => {
          await this.reaper.discardDraft(draft, call);
          // Its origin may be a deleted image that only this copy's snapshot was keeping.
          this.reaper.sweep(pool, true);
        };
        yield { name: pool.path(draft.name), fingerprint: volumeIdOf(draft), discard };
      }
    }
  }

  async label(address: RbdAddress, labels: Labels, call: Call): Promise<void> {
    const image = (await this.find(address, call)) ?? missing(address);
    const { metadata } = image;
    if (!metadata)
      throw new Refused(`${image.pool.path(image.name)} was not created by Hawser, so it cannot be labelled.`);
    if (image.features & C.RBD_FEATURE_JOURNALING) await journalLabels(image, labels, call);
    await replaceMetadata(image, { ...metadata, labels: { ...metadata.labels, ...labels } }, call).catch(
      (error: unknown) => {
        // Nodes that share a new volume all label it at once.
        if (isWriteConflict(error)) return this.label(address, labels, call);
        throw error;
      },
    );
  }

  async delete(address: RbdAddress, call: Call): Promise<void> {
    const image = this.lastSeen(address, call) ?? (await this.find(address, call));
    this.seen.delete(call);
    if (!image) {
      const pool = await this.connections.poolAt(address, call);
      if (pool) await clearIncompleteImage(pool, address.name, call);
      return;
    }
    await refuseReplica(image, 'deleted', call);
    await this.refuseOpen(image, call);
    await this.reaper.deleteImage(image, call);
  }

  /** Throws `InUse` if a client other than rbd-mirror keeps the image open. */
  async refuseOpen(image: ImageId, call: Call): Promise<void> {
    let watchers: readonly string[] = [];
    const idle = async (): Promise<boolean> =>
      (watchers = await this.mirrors.without(image, await watchersOf(image, call), call)).length === 0;
    if (!(await waitUntil(idle, TRANSIENT_CLIENT_MS, call.signal))) throw openElsewhere(image, watchers);
  }

  /** `beforeGrowing` may refuse. */
  async expand(
    address: RbdAddress,
    size: number,
    call: Call,
    beforeGrowing?: (image: Image) => Promise<unknown>,
  ): Promise<number> {
    const image = (await this.find(address, call)) ?? missing(address);
    if (image.size >= size) return image.size;
    await beforeGrowing?.(image);
    return growImage(image, size, call);
  }

  private lastSeen(address: RbdAddress, call: Call): Image | undefined {
    const last = this.seen.get(call);
    return last?.ref === formatRef(address) ? last.image : undefined;
  }
}

export function openElsewhere({ pool, name }: ImageId, clients: readonly string[]): InUse {
  return new InUse(
    `Image ${pool.path(name)} is open in the Ceph client ${clients.join(' and ')}, which Hawser has no hold for. ` +
      'Unmap it there. A client that has died is forgotten after 30 seconds.',
  );
}

function missing(address: RbdAddress): never {
  throw new NotFound(`Image ${formatRef(address)} does not exist.`);
}

import { type Call, inject, messageOf } from '@hawser/sdk';
import { SubvolumeSnapshots } from './cephfs/snapshots.js';
import { Subvolumes } from './cephfs/subvolumes.js';
import type { UnfinishedItem } from './cluster/records.js';
import type { CephCluster } from './cluster/registry.js';
import { Images } from './rbd/images.js';
import { ImageSnapshots } from './rbd/snapshots.js';

/** Far longer than the five minutes within which Kubernetes retries a call. */
const GRACE_MS = 60 * 60_000;

/** Removes what interrupted calls left behind, if they were never retried. A later retry starts from scratch. */
export class GarbageCollector {
  /** For each cluster, when this process first saw each item. Machines' clocks then need not agree. */
  private readonly firstSeen = new Map<string, Map<string, number>>();

  constructor(
    @inject(Images) private readonly images: Images,
    @inject(ImageSnapshots) private readonly imageSnapshots: ImageSnapshots,
    @inject(Subvolumes) private readonly subvolumes: Subvolumes,
    @inject(SubvolumeSnapshots) private readonly subvolumeSnapshots: SubvolumeSnapshots,
  ) {}

  async collect(cluster: CephCluster, call: Call, graceMs = GRACE_MS): Promise<void> {
    const [before, seen] = [this.firstSeen.get(cluster.id), new Map<string, number>()];
    const warn = (error: unknown): void => {
      call.signal.throwIfAborted();
      call.log.warn('Cleaning up after an interrupted call failed, and will be tried again.', {
        error: messageOf(error),
      });
    };
    const settle = async (items: AsyncIterable<UnfinishedItem>): Promise<void> => {
      for await (const item of items) {
        const since = before?.get(item.fingerprint) ?? performance.now();
        seen.set(item.fingerprint, since);
        if (performance.now() - since < graceMs) continue;
        call.log.info('Cleaning up after an interrupted call that was never retried.', { name: item.name });
        await item.discard().catch(warn);
      }
    };
    for (const kind of [this.images, this.imageSnapshots, this.subvolumes, this.subvolumeSnapshots]) {
      await settle(kind.listUnfinished(cluster, call)).catch(warn);
    }
    this.firstSeen.set(cluster.id, seen);
  }
}

import { type Call, inject, messageOf } from '@hawser/sdk';
import { SubvolumeSnapshots } from './cephfs/snapshots.js';
import { Subvolumes } from './cephfs/subvolumes.js';
import type { Cluster } from './cluster/clusters.js';
import type { Leftover } from './cluster/records.js';
import { Images } from './rbd/images.js';
import { ImageSnapshots } from './rbd/snapshots.js';

/** Kubernetes retries a call within five minutes. */
const GRACE_MS = 60 * 60_000;

/** Clears away what calls left that were cut short and never retried. A retry that comes later starts afresh. */
export class Leftovers {
  /** For each cluster, when this process first saw each leftover. No two machines' clocks need agree. */
  private readonly firstSeen = new Map<string, Map<string, number>>();

  constructor(
    @inject(Images) private readonly images: Images,
    @inject(ImageSnapshots) private readonly imageSnapshots: ImageSnapshots,
    @inject(Subvolumes) private readonly subvolumes: Subvolumes,
    @inject(SubvolumeSnapshots) private readonly subvolumeSnapshots: SubvolumeSnapshots,
  ) {}

  async sweep(cluster: Cluster, call: Call, graceMs = GRACE_MS): Promise<void> {
    const [before, seen] = [this.firstSeen.get(cluster.id), new Map<string, number>()];
    const warn = (error: unknown): void => {
      call.signal.throwIfAborted();
      call.log.warn('What an unfinished call left in Ceph is not cleared away yet.', { error: messageOf(error) });
    };
    const settle = async (leftovers: AsyncIterable<Leftover>): Promise<void> => {
      for await (const leftover of leftovers) {
        const since = before?.get(leftover.state) ?? performance.now();
        seen.set(leftover.state, since);
        if (performance.now() - since < graceMs) continue;
        call.log.info('Clearing away what a call left that was never retried.', { name: leftover.name });
        await leftover.discard().catch(warn);
      }
    };
    for (const kind of [this.images, this.imageSnapshots, this.subvolumes, this.subvolumeSnapshots]) {
      await settle(kind.leftovers(cluster, call)).catch(warn);
    }
    this.firstSeen.set(cluster.id, seen);
  }
}

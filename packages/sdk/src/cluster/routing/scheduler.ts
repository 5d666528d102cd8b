import type { CreateVolumeRequest, VolumeInfo } from '../../engine/api.js';
import { findPool } from '../../engine/volumes/inventory.js';
import { volumeName } from '../../engine/volumes/names.js';
import { DEFAULT_SIZE, chooseSize } from '../../engine/volumes/sizing.js';
import { type HawserError, NoSpace, Unavailable, toHawserError } from '../../errors.js';
import type { Membership } from '../membership.js';
import type { Placements } from './placements.js';
import { rankNodes } from './ranking.js';

/** After a volume is made, the time that its node takes to publish its free space. */
const LINGER_MS = 2000;

interface Scheduling {
  readonly request: CreateVolumeRequest;
  /** The pool that its class names. */
  readonly pool: string | undefined;
  /** A copy can be made only on its origin's node. */
  readonly originNode: (() => Promise<string>) | undefined;
  readonly createOn: (node: string) => Promise<VolumeInfo>;
}

/** Chooses the node for each new volume, and records it, so that no retry makes a second volume on another. */
export class VolumeScheduler {
  /** Space that requests under way will take, and that their nodes still report as free. */
  private readonly pending = new Set<{ node: string; size: number; until: number }>();

  constructor(
    private readonly membership: Membership,
    private readonly placements: Placements,
  ) {}

  /** Makes the volume on the best node that has room. */
  async create({ request, pool, originNode, createOn }: Scheduling, signal: AbortSignal): Promise<VolumeInfo> {
    const { membership, placements } = this;
    const { name } = request;
    const key = volumeName(name);
    const size = chooseSize(request.size ?? {}, DEFAULT_SIZE);
    const tried = new Set<string>();
    let refusal: HawserError | undefined;
    if (!originNode && this.rank(request, pool).length === 0) await membership.catchUp(signal);

    for (;;) {
      const earlier = await placements.get(key, signal);
      if (earlier && !earlier.volume && !(await membership.has(earlier.node, signal))) {
        // The node left the cluster before it had answered.
        await placements.unreserve(key, earlier.node, signal);
        continue;
      }
      // Nothing is awaited between ranking and counting the space, or concurrent requests would all choose one node.
      let node = earlier?.node ?? (await originNode?.()) ?? this.rank(request, pool).find((one) => !tried.has(one));
      if (node === undefined || tried.has(node)) throw refusal ?? this.noNodeFor(request, pool);
      const space = { node, size, until: Infinity };
      this.pending.add(space);
      try {
        if (!earlier) node = await placements.reserve(key, { node, name }, signal);
        const volume = await createOn(node);
        await placements.save(key, { node, name, volume, poolId: this.poolIdOn(node, pool) }, signal);
        space.until = performance.now() + LINGER_MS;
        return volume;
      } catch (thrown) {
        this.pending.delete(space);
        const error = toHawserError(thrown);
        // An earlier request with other parameters may have made the volume, unless the node says that it is full.
        if (error.code === 'NoSpace' || (!earlier && error.nothingCreated))
          await placements.unreserve(key, node, signal);
        if (error.code !== 'NoSpace') throw error;
        tried.add(node);
        refusal = error;
      }
    }
  }

  private poolIdOn(node: string, pool: string | undefined): string | undefined {
    return pool === undefined ? undefined : findPool(this.membership.record(node)?.pools ?? [], pool)?.id;
  }

  private rank(request: CreateVolumeRequest, pool: string | undefined): string[] {
    const taken = new Map<string, number>();
    for (const space of this.pending) {
      if (space.until < performance.now()) this.pending.delete(space);
      else taken.set(space.node, (taken.get(space.node) ?? 0) + space.size);
    }
    return rankNodes(this.membership.live(), request, pool, (node) => taken.get(node) ?? 0);
  }

  private noNodeFor({ name }: CreateVolumeRequest, pool: string | undefined): Error {
    if (this.membership.live().length === 0) {
      return new Unavailable(`Volume ${name} cannot be made, because no node's agent is running.`);
    }
    const lacking = pool === undefined ? 'is running' : `is running and has the pool ${pool}`;
    return new NoSpace(
      `No node that the topology of volume ${name} allows ${lacking}. \`hawser node list\` shows them.`,
    );
  }
}

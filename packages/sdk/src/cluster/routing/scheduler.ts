import type { Call } from '../../contracts/call.js';
import type { CreateVolumeRequest, SnapshotInfo, VolumeInfo } from '../../engine/api.js';
import { resolveClass } from '../../engine/controller/creation.js';
import type { RequestOf } from '../../engine/controller/local-controller.js';
import { findPool } from '../../engine/volumes/inventory.js';
import { snapshotName, volumeName } from '../../engine/volumes/names.js';
import { DEFAULT_SIZE, chooseSize } from '../../engine/volumes/sizing.js';
import { AlreadyExists, type ErrorCode, type HawserError, NoSpace, Unavailable, toHawserError } from '../../errors.js';
import { FORMAT_VERSION, handleTag, readRecord, updateRecord } from '../../store/records.js';
import type { Core } from '../../engine/core.js';
import { type Placement, TASK_FORMAT, type Task, placedTag } from '../formats.js';
import type { Membership } from '../membership.js';
import { rankNodes } from './ranking.js';
import { ENGINE_SERVICE, type Send } from '../remote.js';

/** After a volume is made, the time that its node takes to publish what is left. */
const LINGER_MS = 2000;

/** Failures after which the node surely has no such volume, so that its name is free to go elsewhere. */
const REFUSALS: readonly ErrorCode[] = ['NoSpace', 'InvalidArgument', 'OutOfRange', 'Unsupported'];

/** Chooses the node for each new volume, and remembers it, so that no retry makes a second volume on another. */
export class Placer {
  private readonly promises = new Set<{ node: string; size: number; until: number }>();

  constructor(
    private readonly context: Core,
    private readonly membership: Membership,
  ) {}

  /** Makes the volume on the best node that has room. A copy is made on its origin's node, which is `pinned`. */
  async create(
    request: CreateVolumeRequest,
    pinned: (() => Promise<string>) | undefined,
    send: Send,
    call: Call,
  ): Promise<VolumeInfo> {
    const { backend, store } = this.context;
    const key = `placement/${volumeName(request.name)}`;
    const { pool } = resolveClass(backend, request.parameters, request.usages).plan;
    const size = chooseSize(request.size ?? {}, DEFAULT_SIZE);
    const tried = new Set<string>();
    let refusal: HawserError | undefined;
    if (!pinned && this.rank(request, pool).length === 0) await this.membership.catchUp(call.signal);

    for (;;) {
      const earlier = await readRecord(store, TASK_FORMAT, key, call.signal);
      if (earlier?.kind === 'placement' && !earlier.volume && !(await this.membership.has(earlier.node, call.signal))) {
        // The node left the cluster before it had answered.
        await this.unplace(key, earlier.node, call);
        continue;
      }
      const chosen = earlier?.node ?? (await pinned?.()) ?? this.rank(request, pool).find((node) => !tried.has(node));
      if (chosen === undefined || tried.has(chosen)) throw refusal ?? this.nowhere(request, pool);
      const promise = { node: chosen, size, until: Infinity };
      this.promises.add(promise);
      const fresh: Placement = {
        version: FORMAT_VERSION,
        kind: 'placement',
        service: ENGINE_SERVICE,
        node: chosen,
        summary: request.name,
      };
      let { node } = fresh;
      try {
        // Of two controllers that place one name at once, the first to write wins.
        node =
          (earlier ?? (await updateRecord(store, TASK_FORMAT, key, (task) => task ?? fresh, call.signal)))?.node ??
          node;
        const volume = await send(node, 'createVolume', request);
        const poolId = this.poolIdOn(node, pool);
        await updateRecord(store, TASK_FORMAT, key, () => ({ ...fresh, node, volume, poolId }), call.signal);
        promise.until = performance.now() + LINGER_MS;
        return volume;
      } catch (error) {
        this.promises.delete(promise);
        const { code } = toHawserError(error);
        // An earlier request with other parameters may have made the volume, unless the node says that it is full.
        if (code === 'NoSpace' || (!earlier && REFUSALS.includes(code))) await this.unplace(key, node, call);
        if (code !== 'NoSpace') throw error;
        tried.add(node);
        refusal = toHawserError(error);
      }
    }
  }

  async forget(handle: string, call: Call): Promise<void> {
    const { store } = this.context;
    for (const { key, revision } of await store.list({ collection: 'tasks', tag: handleTag(handle) }, call.signal)) {
      await store.delete('tasks', key, revision, call.signal);
    }
  }

  /** Takes a snapshot on its volume's node. A name that was used before goes to that node, which knows if it is a retry. */
  async snapshot(
    request: RequestOf<'createSnapshot'>,
    owner: () => Promise<string>,
    send: Send,
    call: Call,
  ): Promise<SnapshotInfo> {
    const { store } = this.context;
    const key = `placement/${snapshotName(request.name)}`;
    const earlier = await readRecord(store, TASK_FORMAT, key, call.signal);
    const taken = earlier?.kind === 'placement' ? earlier.snapshot : undefined;
    if (taken && taken.volume !== request.volume) {
      throw new AlreadyExists(`Snapshot ${request.name} exists, of another volume. Choose another name.`);
    }
    const node = earlier && (await this.membership.has(earlier.node, call.signal)) ? earlier.node : await owner();
    const snapshot = await send(node, 'createSnapshot', request);
    const poolId = (await this.find(request.volume, call))?.poolId;
    const placed = {
      version: FORMAT_VERSION,
      kind: 'placement',
      service: ENGINE_SERVICE,
      node,
      summary: request.name,
    } as const;
    await updateRecord(store, TASK_FORMAT, key, (task) => task ?? { ...placed, snapshot, poolId }, call.signal);
    return snapshot;
  }

  /** Where a volume or a snapshot was last known to be. */
  async find(handle: string, call: Call): Promise<Placement | undefined> {
    return (await this.tagged(handleTag(handle), call))[0]?.placement;
  }

  /** Notes that a volume or a snapshot has moved, or is about to be deleted. */
  async amend(handle: string, change: Partial<Pick<Placement, 'node' | 'deleting'>>, call: Call): Promise<void> {
    for (const { key } of await this.tagged(handleTag(handle), call)) {
      await updateRecord(this.context.store, TASK_FORMAT, key, (task) => task && { ...task, ...change }, call.signal);
    }
  }

  /** What was made on a node, as it was then. */
  async placedOn(node: string, call: Call): Promise<Placement[]> {
    return (await this.tagged(placedTag(node), call)).map(({ placement }) => placement);
  }

  private async tagged(tag: string, call: Call): Promise<{ key: string; placement: Placement }[]> {
    const entries = await this.context.store.list({ collection: 'tasks', tag }, call.signal);
    return entries.flatMap(({ key, value }) => {
      const placement = TASK_FORMAT.schema.safeParse(value).data;
      return placement?.kind === 'placement' ? { key, placement } : [];
    });
  }

  private poolIdOn(node: string, pool: string | undefined): string | undefined {
    return pool === undefined ? undefined : findPool(this.membership.record(node)?.pools ?? [], pool)?.id;
  }

  /** Another controller may have placed the name elsewhere meanwhile. */
  private async unplace(key: string, node: string, call: Call): Promise<void> {
    const unlessMade = (task: Task | undefined): Task | undefined =>
      task?.kind === 'placement' && task.node === node && !task.volume ? undefined : task;
    await updateRecord(this.context.store, TASK_FORMAT, key, unlessMade, call.signal);
  }

  private rank(request: CreateVolumeRequest, pool: string | undefined): string[] {
    const promised = new Map<string, number>();
    for (const promise of this.promises) {
      if (promise.until < performance.now()) this.promises.delete(promise);
      else promised.set(promise.node, (promised.get(promise.node) ?? 0) + promise.size);
    }
    return rankNodes(this.membership.live(), request, pool, (node) => promised.get(node) ?? 0);
  }

  private nowhere({ name }: CreateVolumeRequest, pool: string | undefined): Error {
    if (this.membership.live().length === 0)
      return new Unavailable(`Volume ${name} cannot be made, because no node's agent is running.`);
    const lacking = pool === undefined ? 'is running' : `is running and has the pool ${pool}`;
    return new NoSpace(
      `No node that the topology of volume ${name} allows ${lacking}. \`hawser node list\` shows them.`,
    );
  }
}

import type { Call } from '../contracts/call.js';
import type { Json } from '../contracts/store.js';
import type { Attributes } from '../contracts/volume-manager.js';
import type {
  Caller,
  Controller,
  CreateVolumeRequest,
  HandleRequest,
  SnapshotInfo,
  VolumeInfo,
} from '../engine/api.js';
import { byHandle, notFound } from '../engine/catalog.js';
import { type RequestOf, designForCapacity } from '../engine/controller/local-controller.js';
import { type Address, homeOf } from '../engine/handle.js';
import { freeSpace } from '../engine/inventory.js';
import { DEFAULT_TIMEOUT_MS } from '../engine/operation.js';
import { liesIn } from '../engine/topology.js';
import { firstUnusable } from '../engine/usage.js';
import { InvalidArgument, NotFound, Unavailable } from '../errors.js';
import { abortable } from '../time.js';
import type { Asker } from './asker.js';
import type { ClusterContext } from './context.js';
import type { Membership } from './membership.js';
import { Placer } from './placer.js';
import { ENGINE_SERVICE, PAGE_SIZE, type Remote, type RemoteRequest, type RemoteResult, type Send } from './remote.js';

/** A node gives up this much before its caller, so that its word on what is stuck arrives in time. */
const ANSWER_MS = 500;

type ByHandle = 'getVolume' | 'expandVolume' | 'validateVolume' | 'getSnapshot';

/** The controller of a `node`-scope back end on a cluster. It carries each operation to the node that has the volume. */
export class RoutedController implements Controller {
  private readonly placer: Placer;

  constructor(
    private readonly context: ClusterContext,
    private readonly membership: Membership,
    private readonly asker: Asker,
  ) {
    this.placer = new Placer(context, membership);
  }

  createVolume(request: CreateVolumeRequest, caller?: Caller): Promise<VolumeInfo> {
    const { name, origin } = request;
    return this.run('createVolume', name, caller, (send, call) =>
      this.placer.create(request, origin && (() => this.ownerOf(origin.handle, origin.kind, send, call)), send, call),
    );
  }

  getVolume(request: HandleRequest, caller?: Caller): Promise<VolumeInfo> {
    return this.atOwner('getVolume', 'volume', request, caller);
  }

  listVolumes(caller?: Caller): Promise<VolumeInfo[]> {
    return this.run('listVolumes', 'all volumes', caller, async (send, call) => {
      const lists = this.membership.members().map(async ({ node, silent }) => {
        if (!silent) return allPages((after) => send(node, 'listVolumes', { after }));
        const problem = `Node ${node} is silent, so the volume is shown as it was made.`;
        return (await this.placer.placedOn(node, call)).map((volume) => ({ ...volume, problem }));
      });
      return byHandle((await Promise.all(lists)).flat());
    });
  }

  deleteVolume(request: HandleRequest, caller?: Caller): Promise<void> {
    const { handle } = request;
    return this.run('deleteVolume', handle, caller, async (send, call) => {
      if (!this.context.catalog.address(handle, 'volume')) return;
      await send(await this.ownerOf(handle, 'volume', send, call), 'deleteVolume', request);
      await this.placer.forget(handle, call);
    });
  }

  expandVolume(request: RequestOf<'expandVolume'>, caller?: Caller): Promise<{ size: number; onNode: boolean }> {
    return this.atOwner('expandVolume', 'volume', request, caller);
  }

  validateVolume(request: RequestOf<'validateVolume'>, caller?: Caller): Promise<{ refusal?: string }> {
    return this.atOwner('validateVolume', 'volume', request, caller);
  }

  capacity(request: RequestOf<'capacity'>, caller?: Caller): Promise<{ available: number; largest: number }> {
    const { topology = {}, usages = [] } = request;
    return this.run('capacity', 'a class', caller, () => {
      const { plan } = designForCapacity(this.context, request);
      const nodes = plan && firstUnusable(plan, usages) !== undefined ? [] : this.membership.live();
      const free = nodes
        .filter((node) => liesIn(node.topology, topology))
        .map(({ pools }) => freeSpace(pools, plan?.pool));
      return Promise.resolve({ available: free.reduce((sum, bytes) => sum + bytes, 0), largest: Math.max(0, ...free) });
    });
  }

  createSnapshot(request: RequestOf<'createSnapshot'>, caller?: Caller): Promise<SnapshotInfo> {
    return this.run('createSnapshot', request.name, caller, async (send, call) =>
      send(await this.ownerOf(request.volume, 'volume', send, call), 'createSnapshot', request),
    );
  }

  getSnapshot(request: HandleRequest, caller?: Caller): Promise<SnapshotInfo> {
    return this.atOwner('getSnapshot', 'snapshot', request, caller);
  }

  listSnapshots(caller?: Caller): Promise<SnapshotInfo[]> {
    return this.run('listSnapshots', 'all snapshots', caller, async (send) => {
      const lists = this.membership
        .members()
        .map(({ node }) => allPages((after) => send(node, 'listSnapshots', { after })));
      return byHandle((await Promise.all(lists)).flat());
    });
  }

  deleteSnapshot(request: HandleRequest, caller?: Caller): Promise<void> {
    const { handle } = request;
    return this.run('deleteSnapshot', handle, caller, async (send, call) => {
      if (!this.context.catalog.address(handle, 'snapshot')) return;
      await send(await this.ownerOf(handle, 'snapshot', send, call), 'deleteSnapshot', request);
    });
  }

  grant(request: RequestOf<'grant'>, caller?: Caller): Promise<Attributes> {
    return this.run('grant', request.handle, caller, (send) => send(request.node, 'grant', request));
  }

  withdraw(request: RequestOf<'withdraw'>, caller?: Caller): Promise<void> {
    return this.run('withdraw', request.handle, caller, async (send, call) => {
      if (!this.context.backend.grants) return;
      await send(request.node ?? (await this.ownerOf(request.handle, 'volume', send, call)), 'withdraw', request);
    });
  }

  createPool(request: RequestOf<'createPool'>, caller?: Caller): Promise<void> {
    return this.run('createPool', request.name, caller, async (send) => {
      if (request.node === undefined)
        throw new InvalidArgument(`Pool ${request.name} needs the node whose disks it uses.`);
      await send(request.node, 'createPool', request);
    });
  }

  private atOwner<Method extends ByHandle>(
    method: Method,
    kind: Address['kind'],
    request: RemoteRequest<Method> & HandleRequest,
    caller: Caller | undefined,
  ): Promise<RemoteResult<Method>> {
    return this.run(method, request.handle, caller, async (send, call): Promise<RemoteResult<Method>> =>
      send(await this.ownerOf(request.handle, kind, send, call), method, request),
    );
  }

  /** The node that it was made on, unless its pool has since been carried to another. */
  private async ownerOf(handle: string, kind: Address['kind'], send: Send, call: Call): Promise<string> {
    const { home } =
      this.context.catalog.address(handle, kind) ?? notFound(kind === 'volume' ? 'Volume' : 'Snapshot', handle);
    const live = this.membership.live().map(({ name }) => name);
    const maker = this.membership.members().find(({ node }) => homeOf(node) === home)?.node;
    // A node that lacks the pool cannot say. If nobody has the volume, the operation itself brings that error back.
    const has = (node: string): Promise<boolean> => send(node, 'has', { handle }).catch(() => false);
    if (maker !== undefined && live.includes(maker) && (await has(maker))) return maker;

    const others = live.filter((node) => node !== maker);
    const found = others[(await Promise.all(others.map(has))).indexOf(true)];
    const last = await this.placer.follow(handle, found, call);
    const owner = found ?? (last !== undefined && this.membership.record(last) ? last : maker);
    // Not NotFound: a deletion would then count as done, and its node may only be away.
    if (owner === undefined)
      throw new Unavailable(`The node of ${handle} is not in the cluster, and no other one has it.`);
    return owner;
  }

  private run<T>(
    name: string,
    subject: string,
    caller: Caller | undefined,
    work: (send: Send, call: Call) => Promise<T>,
  ): Promise<T> {
    const { asker, membership } = this;
    const deadline = performance.now() + (caller?.timeoutMs ?? DEFAULT_TIMEOUT_MS);
    return this.context.operations.run({ name, subject }, caller, async (call) => {
      await call.step('reading the nodes', () => abortable(membership.ready(), call.signal));
      const send = async (node: string, method: keyof Remote, request: object): Promise<Json> => {
        if (!membership.record(node))
          throw new NotFound(`Node ${node} is unknown. \`hawser node list\` shows the nodes.`);
        if (await membership.confirmSilent(node, call.signal)) {
          throw new Unavailable(
            `Node ${node} is silent, and ${name} of ${subject} needs it. Try again once it is back.`,
          );
        }
        const left = deadline - performance.now();
        const timeoutMs = Math.ceil(Math.max(left - ANSWER_MS, left / 2));
        return asker.ask(
          ENGINE_SERVICE,
          node,
          { method, request: request as Json, timeoutMs },
          call,
          `${method} ${subject}`,
        );
      };
      // Requests and results are plain JSON, and come back from the same typed methods on the node.
      return work(send as Send, call);
    });
  }
}

async function allPages<T extends HandleRequest>(fetch: (after: string) => Promise<T[]>): Promise<T[]> {
  const all: T[] = [];
  for (;;) {
    const page = await fetch(all.at(-1)?.handle ?? '');
    all.push(...page);
    if (page.length < PAGE_SIZE) return all;
  }
}

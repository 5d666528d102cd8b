import type { Call } from '../contracts/call.js';
import type { Attributes } from '../contracts/volume-manager.js';
import type {
  Caller,
  Controller,
  CreateVolumeRequest,
  HandleRequest,
  NodeInfo,
  SnapshotInfo,
  VolumeInfo,
} from '../engine/api.js';
import { byHandle, notFound } from '../engine/volumes/catalog.js';
import { type RequestOf, resolveClassForCapacity } from '../engine/controller/local-controller.js';
import { type Address, looksLikeHandle } from '../engine/volumes/handle.js';
import { freeSpace } from '../engine/volumes/inventory.js';
import { DEFAULT_TIMEOUT_MS } from '../engine/operations/operation.js';
import { MAX_SIZE } from '../engine/volumes/sizing.js';
import { liesIn } from '../engine/volumes/topology.js';
import { firstUnusable } from '../engine/volumes/usage.js';
import { InvalidArgument, NotFound, toHawserError } from '../errors.js';
import { abortable } from '../util/time.js';
import type { TaskClient } from './task-client.js';
import type { Core } from '../engine/core.js';
import type { Membership } from './membership.js';
import { senderOf } from './routing/node-rpc.js';
import { Owners } from './routing/owners.js';
import { Placer } from './routing/scheduler.js';
import { PAGE_SIZE, type RemoteRequest, type RemoteResult, type Send } from './remote.js';

type ByHandle = 'getVolume' | 'expandVolume' | 'validateVolume' | 'getSnapshot';

/** The controller of a `node`-scope back end on a cluster. It carries each operation to the node that has the volume. */
export class RoutedController implements Controller {
  private readonly placer: Placer;
  private readonly owners: Owners;

  constructor(
    private readonly context: Core,
    private readonly membership: Membership,
    private readonly asker: TaskClient,
  ) {
    this.placer = new Placer(context, membership);
    this.owners = new Owners(context, membership, this.placer);
  }

  createVolume(request: CreateVolumeRequest, caller?: Caller): Promise<VolumeInfo> {
    const { name, origin } = request;
    return this.run('createVolume', name, caller, (send, call) =>
      this.placer.create(request, origin && (() => this.owners.of(origin.handle, origin.kind, send, call)), send, call),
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
        return (await this.placer.placedOn(node, call)).flatMap(({ volume }) => (volume ? { ...volume, problem } : []));
      });
      return byHandle((await Promise.all(lists)).flat());
    });
  }

  deleteVolume(request: HandleRequest, caller?: Caller): Promise<void> {
    return this.remove('deleteVolume', 'volume', request, caller);
  }

  expandVolume(request: RequestOf<'expandVolume'>, caller?: Caller): Promise<{ size: number; onNode: boolean }> {
    return this.atOwner('expandVolume', 'volume', request, caller);
  }

  validateVolume(request: RequestOf<'validateVolume'>, caller?: Caller): Promise<{ refusal?: string }> {
    const { handle } = request;
    if (looksLikeHandle(handle) || !this.context.backend.statics) {
      return this.atOwner('validateVolume', 'volume', request, caller);
    }
    // A static volume's name does not tell its node. It does not exist only if every node says so.
    return this.run('validateVolume', handle, caller, async (send, call) => {
      await this.membership.catchUp(call.signal);
      const asked = this.membership.members().map(({ node }) => send(node, 'validateVolume', request));
      const outcomes = await Promise.allSettled(asked);
      const [answer] = outcomes.flatMap((outcome) => (outcome.status === 'fulfilled' ? outcome.value : []));
      if (answer) return answer;
      const errors = outcomes.flatMap((outcome) =>
        outcome.status === 'rejected' ? toHawserError(outcome.reason) : [],
      );
      throw errors.find(({ code }) => code !== 'NotFound') ?? notFound('Volume', handle);
    });
  }

  capacity(request: RequestOf<'capacity'>, caller?: Caller): Promise<{ available: number; largest: number }> {
    const { topology = {}, usages = [] } = request;
    return this.run('capacity', 'a class', caller, async (send) => {
      const { plan, maxSize = MAX_SIZE } = resolveClassForCapacity(this.context, request);
      const nodes = plan && firstUnusable(plan, usages) !== undefined ? [] : this.membership.live();
      const freeOn = async ({ name, pools }: NodeInfo): Promise<number> => {
        const published = freeSpace(pools, plan?.pool);
        if (!plan || !this.context.backend.capacity || published === 0) return published;
        const answer = await send(name, 'capacity', request).catch((error: unknown) => {
          // A node of the first release cannot be asked.
          if (toHawserError(error).code !== 'Unsupported') throw error;
        });
        return answer?.available ?? published;
      };
      const free = await Promise.all(nodes.filter((node) => liesIn(node.topology, topology)).map(freeOn));
      const largest = Math.min(Math.max(0, ...free), maxSize);
      return { available: free.reduce((sum, bytes) => sum + bytes, 0), largest };
    });
  }

  createSnapshot(request: RequestOf<'createSnapshot'>, caller?: Caller): Promise<SnapshotInfo> {
    return this.run('createSnapshot', request.name, caller, (send, call) =>
      this.placer.snapshot(request, () => this.owners.of(request.volume, 'volume', send, call), send, call),
    );
  }

  getSnapshot(request: HandleRequest, caller?: Caller): Promise<SnapshotInfo> {
    return this.atOwner('getSnapshot', 'snapshot', request, caller);
  }

  listSnapshots(caller?: Caller): Promise<SnapshotInfo[]> {
    return this.run('listSnapshots', 'all snapshots', caller, async (send, call) => {
      const lists = this.membership.members().map(async ({ node, silent }) => {
        if (!silent) return allPages((after) => send(node, 'listSnapshots', { after }));
        call.log.warn(`Node ${node} is silent, so its snapshots are listed from their placement records.`);
        return (await this.placer.placedOn(node, call)).flatMap(({ snapshot }) => snapshot ?? []);
      });
      return byHandle((await Promise.all(lists)).flat());
    });
  }

  deleteSnapshot(request: HandleRequest, caller?: Caller): Promise<void> {
    return this.remove('deleteSnapshot', 'snapshot', request, caller);
  }

  grant(request: RequestOf<'grant'>, caller?: Caller): Promise<Attributes> {
    return this.run('grant', request.handle, caller, async (send, call) =>
      send(await this.known(request.node, call), 'grant', request),
    );
  }

  withdraw(request: RequestOf<'withdraw'>, caller?: Caller): Promise<void> {
    return this.run('withdraw', request.handle, caller, async (send, call) => {
      const { handle, node } = request;
      if (!this.context.backend.grants) return;
      const isOurs = this.context.catalog.address(handle, 'volume') !== undefined;
      if (node === undefined && !isOurs) await this.membership.catchUp(call.signal);
      const everyNode = this.membership.members().map((member) => member.node);
      const nodes =
        node !== undefined ? [node] : isOurs ? [await this.owners.of(handle, 'volume', send, call)] : everyNode;
      // A node that has left the cluster took its own volumes, and the grants on them, along.
      for (const one of nodes) if (await this.membership.has(one, call.signal)) await send(one, 'withdraw', request);
    });
  }

  createPool(request: RequestOf<'createPool'>, caller?: Caller): Promise<void> {
    return this.run('createPool', request.name, caller, async (send, call) => {
      if (request.node === undefined)
        throw new InvalidArgument(`Pool ${request.name} needs the node whose disks it uses.`);
      await send(await this.known(request.node, call), 'createPool', request);
    });
  }

  private remove(
    method: 'deleteVolume' | 'deleteSnapshot',
    kind: Address['kind'],
    request: HandleRequest,
    caller: Caller | undefined,
  ): Promise<void> {
    const { handle } = request;
    return this.run(method, handle, caller, async (send, call) => {
      if (!this.context.catalog.address(handle, kind)) return;
      const owner = await this.owners.of(handle, kind, send, call);
      await this.placer.amend(handle, { deleting: true }, call);
      await send(owner, method, request).catch(async (error: unknown) => {
        if (toHawserError(error).code === 'InUse') await this.placer.amend(handle, { deleting: undefined }, call);
        throw error;
      });
      await this.placer.forget(handle, call);
    });
  }

  private atOwner<Method extends ByHandle>(
    method: Method,
    kind: Address['kind'],
    request: RemoteRequest<Method> & HandleRequest,
    caller: Caller | undefined,
  ): Promise<RemoteResult<Method>> {
    return this.run(method, request.handle, caller, async (send, call): Promise<RemoteResult<Method>> =>
      send(await this.owners.of(request.handle, kind, send, call), method, request),
    );
  }

  /** For a node that the caller has named. */
  private async known(node: string, call: Call): Promise<string> {
    if (await this.membership.has(node, call.signal)) return node;
    throw new NotFound(`Node ${node} is unknown. \`hawser node list\` shows the nodes.`);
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
      return work(senderOf({ asker, membership }, { name, subject }, deadline, call), call);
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

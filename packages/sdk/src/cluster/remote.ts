import { z } from 'zod';
import type { Call } from '../contracts/call.js';
import type { AgentHalf } from '../contracts/service.js';
import type { Json } from '../contracts/store.js';
import type { Caller, Controller, HandleRequest, SnapshotInfo, VolumeInfo } from '../engine/api.js';
import type { Core } from '../engine/core.js';
import { Unsupported } from '../errors.js';

/** The service that carries the engine's own work. */
export const ENGINE_SERVICE = 'engine';

/** etcd takes no record over 1.5 MiB, so listings travel in pages. */
export const PAGE_SIZE = 1000;

interface Page {
  /** The last handle of the page before. */
  readonly after: string;
}

/** What a controller can ask of the node that has a volume. The names and shapes are a stored format. */
export interface Remote extends Omit<Controller, 'listVolumes' | 'listSnapshots' | 'capacity'> {
  has(request: HandleRequest, caller?: Caller): Promise<boolean>;
  listVolumes(request: Page, caller?: Caller): Promise<VolumeInfo[]>;
  listSnapshots(request: Page, caller?: Caller): Promise<SnapshotInfo[]>;
}

export type RemoteRequest<Method extends keyof Remote> = Parameters<Remote[Method]>[0];
export type RemoteResult<Method extends keyof Remote> = Awaited<ReturnType<Remote[Method]>>;

/** Carries one call to a node. */
export type Send = <Method extends keyof Remote>(
  node: string,
  method: Method,
  request: RemoteRequest<Method>,
) => Promise<RemoteResult<Method>>;

const workSchema = z.object({ method: z.string(), request: z.looseObject({}), timeoutMs: z.number() });

/** The agent half that answers a controller, with this node's own back end. */
export function answerControllers({ catalog, operations }: Core, local: Controller): AgentHalf {
  const page = <T extends HandleRequest>(all: T[], { after }: Page): T[] =>
    all.filter(({ handle }) => handle > after).slice(0, PAGE_SIZE);
  const find = async (handle: string, call: Call): Promise<unknown> =>
    catalog.address(handle, 'snapshot') ? catalog.findSnapshot(handle, call) : catalog.findVolume(handle, call);
  const remote: Remote = {
    has: ({ handle }, caller) =>
      operations.run(
        { name: 'getOwner', subject: handle },
        caller,
        async (call) => (await find(handle, call)) !== undefined,
      ),
    listVolumes: async (request, caller) => page(await local.listVolumes(caller), request),
    listSnapshots: async (request, caller) => page(await local.listSnapshots(caller), request),
    createVolume: local.createVolume.bind(local),
    getVolume: local.getVolume.bind(local),
    deleteVolume: local.deleteVolume.bind(local),
    expandVolume: local.expandVolume.bind(local),
    validateVolume: local.validateVolume.bind(local),
    createSnapshot: local.createSnapshot.bind(local),
    getSnapshot: local.getSnapshot.bind(local),
    deleteSnapshot: local.deleteSnapshot.bind(local),
    grant: local.grant.bind(local),
    withdraw: local.withdraw.bind(local),
    createPool: local.createPool.bind(local),
  };
  // A request is what a controller's typed call was given, and the engine checks its values as it does any caller's.
  const methods = new Map(
    Object.entries(remote) as [string, (request: unknown, caller: Caller) => Promise<Json | undefined>][],
  );
  return {
    perform: async (work, { secrets, signal }) => {
      const { method, request, timeoutMs } = workSchema.parse(work);
      const answer = methods.get(method);
      if (!answer) throw new Unsupported(`This node's Hawser does not know the operation ${method}. Upgrade it.`);
      return (await answer(request, { secrets, signal, timeoutMs })) ?? null;
    },
  };
}

import { z } from 'zod';
import type { Call } from '../contracts/call.js';
import type { AgentHalf } from '../contracts/service.js';
import type { Json } from '../contracts/store.js';
import type { Caller, Controller, HandleRequest, SnapshotInfo, VolumeInfo } from '../engine/api.js';
import type { Core } from '../engine/core.js';
import { HawserError, Unsupported } from '../errors.js';
import { snapshotInfoSchema, volumeInfoSchema } from './formats.js';

/** The service that carries the engine's own work. */
export const ENGINE_SERVICE = 'engine';

/** etcd takes no record over 1.5 MiB, so listings travel in pages. */
export const PAGE_SIZE = 1000;

interface Page {
  /** The last handle of the page before. */
  readonly after: string;
}

interface FenceRequest {
  readonly ref: string;
  readonly client: string;
}

/** What a controller can ask of the node that has a volume. The names and shapes are a stored format. */
export interface Remote extends Omit<Controller, 'listVolumes' | 'listSnapshots'> {
  fence(request: FenceRequest, caller?: Caller): Promise<void>;
  unfence(request: FenceRequest, caller?: Caller): Promise<void>;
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

/** That the work has ended is the whole answer. */
const nothing = z.unknown();

const ANSWERS: Readonly<Record<keyof Remote, z.ZodType>> = {
  has: z.boolean(),
  fence: nothing,
  unfence: nothing,
  createVolume: volumeInfoSchema,
  getVolume: volumeInfoSchema,
  listVolumes: z.array(volumeInfoSchema),
  deleteVolume: nothing,
  expandVolume: z.object({ size: z.number(), onNode: z.boolean() }),
  validateVolume: z.object({ refusal: z.string().optional() }),
  capacity: z.object({ available: z.number(), largest: z.number() }),
  createSnapshot: snapshotInfoSchema,
  getSnapshot: snapshotInfoSchema,
  listSnapshots: z.array(snapshotInfoSchema),
  deleteSnapshot: nothing,
  grant: z.record(z.string(), z.string()),
  withdraw: nothing,
  createPool: nothing,
};

export function checkAnswer(node: string, method: keyof Remote, answer: Json): Json {
  const { error } = ANSWERS[method].safeParse(answer);
  if (!error) return answer;
  throw new HawserError('Internal', `Node ${node} gave an answer to ${method} that cannot be understood.`, {
    cause: error,
  });
}

const workSchema = z.object({ method: z.string(), request: z.looseObject({}), timeoutMs: z.number() });

/** The agent half that answers a controller, with this node's own back end. */
export function answerControllers({ catalog, operations }: Core, local: Controller): AgentHalf {
  const page = <T extends HandleRequest>(all: T[], { after }: Page): T[] =>
    all.filter(({ handle }) => handle > after).slice(0, PAGE_SIZE);
  const find = async (handle: string, call: Call): Promise<unknown> =>
    catalog.address(handle, 'snapshot') ? catalog.findSnapshot(handle, call) : catalog.findVolume(handle, call);
  const fencing =
    (name: 'fence' | 'unfence'): Remote['fence'] =>
    ({ ref, client }, caller) =>
      operations.run({ name, subject: ref }, caller, (call) =>
        catalog.ability('fencer', 'fence')[name](ref, client, call),
      );
  const remote: Remote = {
    fence: fencing('fence'),
    unfence: fencing('unfence'),
    capacity: local.capacity.bind(local),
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

import type { Caller, CreateVolumeRequest, VolumeOrigin } from '../api.js';
import type { VolumeOperations } from '../controller/table.js';
import type { Operation } from '../operations/operation.js';
import type { OperationSpec } from '../operations/runner.js';
import { parseHandle } from '../volumes/handle.js';
import { volumeName } from '../volumes/names.js';
import { liesIn } from '../volumes/topology.js';
import type { Transfers } from './api.js';
import { type TransferContext, longCaller } from './context.js';
import { isHidden } from './marks.js';
import { TRANSFER_TAG } from './records.js';

type Steps = typeof import('./steps.js');

/** Loaded at the first transfer, which keeps it out of start-up. */
const load = (): Promise<Steps> => import('./steps.js');

/** The controller's transfers, and those of its other operations that they change. */
export function transfersOf(
  context: TransferContext,
): Transfers & Pick<VolumeOperations, 'createVolume' | 'listVolumes' | 'listSnapshots'> {
  const { operations, volumes } = context;
  const run = <T>(
    spec: OperationSpec,
    caller: Caller | undefined,
    work: (steps: Steps, operation: Operation) => Promise<T>,
  ): Promise<T> => operations.run(spec, caller, async (operation) => work(await load(), operation));
  return {
    exportVolume: (request, output, caller) =>
      run({ name: 'exportVolume', subject: request.origin.handle }, longCaller(caller), (steps, call) =>
        steps.exportVolume(context, request, output, call),
      ),
    importVolume: (request, archive, caller) =>
      run({ name: 'importVolume', subject: request.name }, longCaller(caller), (steps, call) =>
        steps.importVolume(context, request, archive, call),
      ),
    rollBackVolume: (request, caller) =>
      run(
        { name: 'rollBackVolume', subject: request.handle, locks: [{ key: `rollback ${request.handle}` }], request },
        longCaller(caller),
        (steps, call) => call.longRunning('rolling back', () => steps.rollBackVolume(context, request, call)),
      ),
    moveVolume: (request, caller) =>
      run({ name: 'moveVolume', subject: request.handle }, caller, (steps, call) =>
        steps.moveVolume(context, request, call),
      ),
    getMove: (request, caller) =>
      run({ name: 'getMove', subject: request.handle }, caller, (steps, call) => steps.getMove(context, request, call)),
    cancelMove: (request, caller) =>
      run({ name: 'cancelMove', subject: request.handle }, caller, (steps, call) =>
        steps.cancelMove(context, request, call),
      ),

    async createVolume(request, caller) {
      const { name, origin } = request;
      if (!origin || !(await isElsewhere(context, request, origin, caller)))
        return volumes.createVolume(request, caller);
      return run(
        { name: 'copyVolume', subject: name, locks: [{ key: `copy ${volumeName(name)}` }], request },
        caller,
        (steps, call) =>
          call.longRunning(`copying ${origin.handle}`, () => steps.copyVolume(context, request, origin, call)),
      );
    },

    // Until a move has removed its original, two nodes have each handle.
    async listVolumes(caller, only) {
      const all = (await volumes.listVolumes(caller, only)).filter(({ transfer }) => !isHidden(transfer));
      const inCharge = new Set(all.filter(({ transfer }) => !transfer).map(({ handle }) => handle));
      return all.filter(({ handle, transfer }) => !transfer || !inCharge.has(handle));
    },
    listSnapshots: async (caller) =>
      (await volumes.listSnapshots(caller)).filter(({ handle }, at, all) => handle !== all[at - 1]?.handle),
  };
}

/** Watches for transfers that need a controller, until the signal aborts. */
export function keepTransfers(context: TransferContext, signal: AbortSignal): Promise<void> {
  let keeper: Promise<InstanceType<Steps['TransferKeeper']>> | undefined;
  const start = async (): NonNullable<typeof keeper> => {
    const started = new (await load()).TransferKeeper(context);
    void started.run(signal);
    return started;
  };
  const query = { collection: 'tasks', tag: TRANSFER_TAG } as const;
  return context.store.watch(
    query,
    (key, entry) => void (keeper ??= start()).then((one) => one.onChange(key, entry)),
    signal,
  );
}

/** Whether the back end could not make the copy by itself, where the request wants it. */
async function isElsewhere(
  { backend, membership, openStoreOf, router }: TransferContext,
  { requisite = [] }: CreateVolumeRequest,
  origin: VolumeOrigin,
  caller: Caller | undefined,
): Promise<boolean> {
  const address = parseHandle(origin.handle);
  if (address && address.backend !== backend.name) return openStoreOf !== undefined && address.kind === origin.kind;
  if (!router || requisite.length === 0) return false;
  // The ordinary way reports an origin that cannot be found, unless the request is a retry.
  const owner = await router.ownerOf(origin, caller).catch(() => undefined);
  const topology = owner === undefined ? undefined : membership.record(owner)?.topology;
  return topology !== undefined && !requisite.some((place) => liesIn(topology, place));
}

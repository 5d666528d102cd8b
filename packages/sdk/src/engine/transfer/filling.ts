import type { Call } from '../../contracts/call.js';
import { AlreadyExists } from '../../errors.js';
import type { CreateVolumeRequest, VolumeInfo, VolumeOrigin } from '../api.js';
import { type TransferContext, longCaller } from './context.js';
import { nodeOf } from './ends.js';
import { type Scratch, sweep } from './scratch.js';
import type { ReceiveRequest, Received } from './work.js';

/** A new volume that waits for its data, and the node that is to write it. */
export interface Draft extends Pick<ReceiveRequest, 'handle' | 'id' | 'room'> {
  readonly node: string;
}

/** Makes a volume that nobody sees until `fill` has succeeded. `isNew` is `false` if an earlier, identical request has done so. */
export async function makeFilled(
  context: TransferContext,
  scratch: Scratch,
  { origin, ...request }: CreateVolumeRequest,
  call: Call,
  fill: (draft: Draft) => Promise<Received>,
): Promise<{ volume: VolumeInfo; isNew: boolean }> {
  const { backend, steps, volumes } = context;
  const [{ id }, caller] = [scratch, longCaller(call)];
  const { parameters, requisite = [] } = request;
  const topology = requisite.length === 1 ? requisite[0] : undefined;
  const room = backend.traits.unknownCapacity
    ? undefined
    : (await volumes.capacity({ parameters, topology }, caller)).available;
  const volume = await createDraft(context, scratch, request, origin, call);
  if (volume.transfer?.state !== 'filling') return { volume, isNew: false };

  const { handle } = volume;
  const received = await fill({ handle, id, room, node: nodeOf(context, volume) });
  await steps.labelDraft({ handle, id, ...received, origin }, caller);
  await scratch.record({ state: 'complete', marked: handle });
  return { volume: await steps.clearMark({ handle, id }, caller), isNew: true };
}

async function createDraft(
  context: TransferContext,
  scratch: Scratch,
  request: CreateVolumeRequest,
  origin: VolumeOrigin | undefined,
  call: Call,
): Promise<VolumeInfo> {
  const { ledger, volumes } = context;
  const { id } = scratch;
  const create = (): Promise<VolumeInfo> =>
    scratch.make('volume', () =>
      volumes.createVolume({ ...request, draft: { state: 'filling', id, origin } }, longCaller(call)),
    );
  const taken = (): AlreadyExists =>
    new AlreadyExists(`Volume ${request.name} is being filled by another request. Wait, or choose another name.`);
  const first = await create();
  const { handle, transfer } = first;
  if (transfer?.state !== 'filling' || transfer.id === id) return first;

  // An earlier attempt's. If that still runs and has not begun to write, it is made to fail.
  if ((await ledger.list({ handle }, call)).some(({ holders }) => holders.some(({ transfer: writes }) => writes)))
    throw taken();
  await sweep(context, transfer.id, call);
  const second = await create();
  if (second.transfer?.state === 'filling' && second.transfer.id !== id) throw taken();
  return second;
}

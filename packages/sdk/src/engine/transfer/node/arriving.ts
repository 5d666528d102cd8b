import type { Call } from '../../../contracts/call.js';
import type { Labels } from '../../../contracts/volume-manager.js';
import { AlreadyExists, HawserError, InvalidArgument, Refused } from '../../../errors.js';
import { cleanUp } from '../../../util/clean-up.js';
import { capacity } from '../../controller/capacity.js';
import { deleteIdle, finishInterrupted } from '../../controller/deletion.js';
import type { Operation } from '../../operations/operation.js';
import type { OwnedVolume } from '../../volumes/catalog.js';
import { resolveClass } from '../../volumes/class-parameters.js';
import { type VolumeMetadata, contentsLabel, labelsOf, readMetadata, transferLabels } from '../../volumes/labels.js';
import { volumeName } from '../../volumes/names.js';
import { isCopyOfMove, isInMove } from '../marks.js';
import { type Arrival, BEFORE_SWITCH } from '../records.js';
import type { Departure, MoveStep, TransferWork } from '../work.js';
import { requireMove } from './move-check.js';
import { readArchive } from './receiving.js';
import type { TransferNode } from './transfer-node.js';

// A move's steps on the node that the volume goes to. The copy's mark has the attempt's id.

type Request<Name extends keyof TransferWork> = Parameters<TransferWork[Name]>[0];

export async function expect(
  node: TransferNode,
  request: Request<'expect'>,
  operation: Operation,
): Promise<{ base?: string; room?: number }> {
  const { backend, catalog, machine } = node;
  const { attempt, handle, departure } = request;
  await requireMove(node, request, BEFORE_SWITCH, operation);
  const present = await backend.volumes.get(departure.ref, operation);
  const earlier = present && catalog.own(present);
  if (present && !(earlier?.handle === handle && isInMove(earlier.metadata.transfer)))
    throw new AlreadyExists(`Node ${machine.node} has ${departure.ref} already. Remove that, or choose another node.`);

  const base =
    earlier && isCopyOfMove(earlier.metadata.transfer)
      ? await backend.replication?.lastMark(departure.ref, operation)
      : undefined;
  // This request can come twice, and the second must not undo the rounds that have followed the first.
  if (earlier?.metadata.transfer?.id === attempt) return { base };
  if (base !== undefined) {
    await backend.volumes.label(departure.ref, arrivingLabels(request), operation);
    return { base };
  }
  await (earlier ? deleteIdle(node, earlier, operation) : finishInterrupted(node, handle, operation));
  await backend.replication?.dropMarks(departure.ref, operation);
  return backend.replication ? {} : create(node, request, operation);
}

export function receiveRound(
  node: TransferNode,
  request: Request<'receiveRound'>,
  operation: Operation,
): Promise<void> {
  const { backend, channels } = node;
  const { attempt, departure, isLast, pass, room, via } = request;
  return channels.use(via, operation.signal, async (channel) => {
    await requireMove(node, request, [isLast ? 'finishing' : 'copying'], operation);
    if (backend.replication)
      await backend.replication.receiveChanges(departure.ref, pass, arrivingLabels(request), channel, operation);
    else
      await readArchive(
        node,
        await copyOf(node, request, 'arriving', operation),
        { id: attempt, room, isFromNode: true },
        channel,
        operation,
      );
    if (!isLast) return;

    const { volume } = await copyOf(node, request, 'arriving', operation);
    const metadata = { ...metadataOf(departure), transfer: { state: 'arriving', id: attempt } } as const;
    // A back end's own copy brings the original's labels along, and with them any blank mark that it once had.
    const used = metadata.contents === 'used' ? contentsLabel('used', volume.id) : {};
    await backend.volumes.label(volume.ref, { ...labelsOf(metadata, volume.id), ...used }, operation);
    await backend.volumes.label(volume.ref, transferLabels(metadata, { state: 'arrived', id: attempt }), operation);
  });
}

export async function activate(node: TransferNode, step: MoveStep, operation: Operation): Promise<Arrival> {
  const { backend, catalog } = node;
  const move = await requireMove(node, step, ['activating'], operation);
  const { metadata, volume } = await catalog.volume(step.handle, operation);
  if (metadata.transfer) {
    await copyOf(node, step, 'arrived', operation);
    await backend.replication?.dropMarks(volume.ref, operation);
    await backend.volumes.label(
      volume.ref,
      { ...transferLabels(metadata, undefined), movedto: catalog.home },
      operation,
    );
  }
  const snapshots = [];
  for (const handle of move.snapshots ?? []) snapshots.push(await catalog.findSnapshot(handle, operation));
  return {
    volume: catalog.describe(await catalog.volume(step.handle, operation)),
    snapshots: snapshots.flatMap((found) => (found ? catalog.describeSnapshot(found) : [])),
    pool: volume.pool,
  };
}

async function create(
  node: TransferNode,
  request: Request<'expect'>,
  operation: Operation,
): Promise<{ room?: number }> {
  const { backend, machine } = node;
  const { handle, departure } = request;
  const { name, claim, fsType: ownFsType } = metadataOf(departure);
  const { parameters, fsType } = resolveClass(backend, departure.parameters, [
    { mode: 'ReadWriteOnce', fsType: ownFsType },
  ]);
  const room = backend.traits.unknownCapacity
    ? undefined
    : (await capacity(node, { parameters: departure.parameters }, operation)).available;
  const labels = arrivingLabels(request);
  const spec = {
    name: volumeName(name),
    size: departure.size,
    parameters,
    fsType,
    topology: [],
    claim,
    labels: (): Labels => labels,
  };
  const made = await operation.step('creating', () => backend.volumes.create(spec, operation));
  const isNew = made.labels.transfer === labels.transfer;
  if (isNew && made.ref === departure.ref) return { room };
  if (isNew) await cleanUp(operation, (call) => backend.volumes.delete(made.ref, call));
  throw new InvalidArgument(
    `On node ${machine.node}, volume ${handle} would be ${made.ref}, and its handle names ${departure.ref}. Give the parameters of its class.`,
  );
}

async function copyOf(
  { catalog }: TransferNode,
  { handle, attempt }: MoveStep,
  state: 'arriving' | 'arrived',
  call: Call,
): Promise<OwnedVolume> {
  const found = await catalog.volume(handle, call);
  const { transfer } = found.metadata;
  if (transfer?.state === state && transfer.id === attempt) return found;
  throw new Refused(`The copy of volume ${handle} is not the one that this move has made.`);
}

/** Just enough for its handle to find it. It gets the others once it is whole. */
function arrivingLabels({ attempt, departure }: MoveStep & { readonly departure: Departure }): Labels {
  const { name, request, home } = metadataOf(departure);
  const transfer = { state: 'arriving', id: attempt } as const;
  return labelsOf({ name, request, home, transfer, contents: 'used', failover: 'manual', recycle: false }, undefined);
}

function metadataOf({ labels, id, ref }: Departure): VolumeMetadata {
  const metadata = readMetadata(labels, id);
  if (metadata) return metadata;
  throw new HawserError('Internal', `${ref} was sent without its labels.`);
}

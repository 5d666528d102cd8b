import type { Call } from '../../../contracts/call.js';
import { Refused } from '../../../errors.js';
import { endChannel } from '../../../util/streams.js';
import { waitUntil } from '../../../util/time.js';
import { detachAndRelease } from '../../node/detaching.js';
import { KernelView } from '../../node/kernel-view.js';
import { volumeLock } from '../../node/node-core.js';
import type { Operation } from '../../operations/operation.js';
import type { OwnedVolume } from '../../volumes/catalog.js';
import { transferLabels } from '../../volumes/labels.js';
import { isCopyOfMove, isInMove, refuseInTransfer } from '../marks.js';
import { BEFORE_SWITCH, GIVEN_UP, type MoveRecord } from '../records.js';
import type { Departure, MoveStep, RoundRequest } from '../work.js';
import { requireMove } from './move-check.js';
import { writeArchive } from './sending.js';
import { type TransferNode, reportingProgress } from './transfer-node.js';

// A move's steps on the node that the volume leaves.

const VACATE_MS = 3000;

export async function depart(node: TransferNode, step: MoveStep, operation: Operation): Promise<Departure> {
  const move = await requireMove(node, step, BEFORE_SWITCH, operation);
  const found = await node.catalog.volume(step.handle, operation);
  const { handle, metadata, volume } = found;
  if (isCopyOfMove(metadata.transfer))
    throw new Refused(
      `This node has only a copy of volume ${handle}, which an earlier move has left and which may not be whole.`,
    );
  if (!isInMove(metadata.transfer)) refuseInTransfer(found);
  if (metadata.takenOver)
    throw new Refused(
      `${metadata.takenOver.driver} has volume ${handle} on record for this node. Clone it, and move the clone.`,
    );
  if (metadata.encryption?.sharesKey)
    throw new Refused(
      `Volume ${handle} is a replica, and its key is also its original's. Clone it, and move the clone.`,
    );
  const state = move.state === 'copying' ? 'moving' : 'leaving';
  await operation.step('marking the volume', () =>
    node.backend.volumes.label(volume.ref, transferLabels(metadata, { state, id: move.id }), operation),
  );
  await admitPods(node, found, state === 'moving', operation);
  return describe(node, found, move, operation);
}

/** kubelet keeps a volume staged for a pod that waits for it, so the stage is taken from it. */
export async function vacate(
  node: TransferNode,
  step: MoveStep,
  operation: Operation,
): Promise<{ departure?: Departure }> {
  const { journal, ledger } = node;
  const move = await requireMove(node, step, ['stopping', 'finishing'], operation);
  const { key } = await leaving(node, move, operation);
  const detachIfUnused = (): Promise<boolean> =>
    operation.withLocks(volumeLock(key), async () => {
      const record = journal.get(key);
      if (record && new KernelView(node, record).liveTargets().length === 0)
        await detachAndRelease(node, record, operation);
      return journal.get(key) === undefined;
    });
  if (!(await waitUntil(detachIfUnused, VACATE_MS, operation.signal))) return {};
  if ((await ledger.get(key, operation))?.holders.length) return {};
  return { departure: await describe(node, await leaving(node, move, operation), move, operation) };
}

export function sendRound(node: TransferNode, request: RoundRequest, operation: Operation): Promise<void> {
  const { backend, catalog, channels } = node;
  const { handle, pass, via } = request;
  return channels.use(via, operation.signal, (channel) =>
    reportingProgress(node, via.channel, operation, async () => {
      const move = await requireMove(node, request, ['copying', 'finishing'], operation);
      const found =
        move.state === 'copying' ? await catalog.volume(handle, operation) : await leaving(node, move, operation);
      if (!backend.replication) return writeArchive(node, found, { opener: 'key' }, channel, operation);
      await backend.replication.sendChanges(found.volume.ref, pass, channel, operation);
      await endChannel(channel);
    }),
  );
}

export async function stay(node: TransferNode, step: MoveStep, operation: Operation): Promise<void> {
  const { backend, catalog } = node;
  const { id } = await requireMove(node, step, GIVEN_UP, operation);
  const found = await catalog.findVolume(step.handle, operation);
  if (found?.metadata.transfer?.id !== id) return;
  await admitPods(node, found, true, operation);
  await backend.replication?.dropMarks(found.volume.ref, operation);
  await backend.volumes.label(found.volume.ref, transferLabels(found.metadata, undefined), operation);
}

async function leaving({ catalog }: TransferNode, { handle, id }: MoveRecord, call: Call): Promise<OwnedVolume> {
  const found = await catalog.volume(handle, call);
  const { transfer } = found.metadata;
  if (transfer?.state === 'leaving' && transfer.id === id) return found;
  throw new Refused(`Volume ${handle} has lost the mark that keeps it from being mounted, so it is not moved.`);
}

/** The mark refuses a new attachment, and this a new pod on one that exists. */
function admitPods(node: TransferNode, { key }: OwnedVolume, isAdmitted: boolean, operation: Operation): Promise<void> {
  return operation.withLocks(volumeLock(key), async () => {
    const record = node.journal.get(key);
    if (record && isAdmitted === (record.leaving ?? false))
      await node.journal.save({ ...record, leaving: !isAdmitted });
  });
}

async function describe(
  { backend, catalog }: TransferNode,
  { handle, volume }: OwnedVolume,
  move: MoveRecord,
  call: Call,
): Promise<Departure> {
  const { ref, id, size, labels } = volume;
  const parameters = { ...(await backend.classes?.parametersOf('volume', ref, call)), ...move.parameters };
  const listed = backend.replication && backend.snapshots && !move.snapshots ? await catalog.snapshots(call) : [];
  const snapshots =
    move.snapshots ?? listed.filter(({ metadata }) => metadata.origin === handle).map((one) => one.handle);
  return { ref, id, size, labels, parameters, snapshots };
}

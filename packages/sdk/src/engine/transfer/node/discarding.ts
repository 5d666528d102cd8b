import { deleteIdle, finishInterrupted } from '../../controller/deletion.js';
import type { Operation } from '../../operations/operation.js';
import { transferLabels } from '../../volumes/labels.js';
import { isCopyOfMove } from '../marks.js';
import { GIVEN_UP } from '../records.js';
import type { MoveStep } from '../work.js';
import { requireMove } from './move-check.js';
import type { TransferNode } from './transfer-node.js';

/** Removes the one of a move's two volumes that is not in charge. Its key stays, since the other has the same. */
export async function discard(node: TransferNode, step: MoveStep, operation: Operation): Promise<void> {
  const { backend, catalog, machine } = node;
  const { handle } = step;
  const move = await requireMove(node, step, ['cleaning', 'done', ...GIVEN_UP], operation);
  const isOriginal = !GIVEN_UP.includes(move.state);
  if (machine.node !== (isOriginal ? move.from : move.to)) return;
  const found = await catalog.findVolume(handle, operation);
  const mark = found?.metadata.transfer;
  if (found && !mark && !isOriginal && move.hasSwitched) {
    // This node was given up for lost. Somebody may have written to its copy, which is therefore kept.
    operation.log.warn(
      `The original of volume ${handle} is in charge again, so its copy here is kept from being mounted.`,
    );
    return backend.volumes.label(
      found.volume.ref,
      transferLabels(found.metadata, { state: 'leaving', id: move.id }),
      operation,
    );
  }
  if (found && !(isOriginal ? mark?.state === 'leaving' && mark.id === move.id : isCopyOfMove(mark))) return;

  // Only snapshots that the other node is known to have.
  const carried = (isOriginal ? move.arrival?.snapshots.map((one) => one.handle) : move.snapshots) ?? [];
  for (const one of found ? carried : []) {
    const { snapshot } = (await catalog.findSnapshot(one, operation)) ?? {};
    if (snapshot)
      await operation.step('deleting a snapshot', async () =>
        backend.snapshots?.deleteSnapshot(snapshot.ref, operation),
      );
  }
  const ref = catalog.address(handle, 'volume')?.ref;
  if (ref !== undefined && (found || !(await backend.volumes.get(ref, operation))))
    await backend.replication?.dropMarks(ref, operation);
  await (found ? deleteIdle(node, found, operation) : finishInterrupted(node, handle, operation));
}

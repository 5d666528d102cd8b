import { InUse, Refused, Unavailable } from '../../errors.js';
import type { TransferMark } from '../volumes/transfer-mark.js';

// What may be done to a volume while a transfer has it.

type Marked = { readonly handle: string; readonly metadata?: { readonly transfer?: TransferMark } };

export const INTERRUPTED_ROLLBACK =
  'It is being rolled back. If that was interrupted, run `hawser volume rollback` again.';

/** It is no volume of a user's, or not yet. */
export function isHidden(mark: TransferMark | undefined): boolean {
  return mark?.state === 'scratch' || mark?.state === 'filling' || isCopyOfMove(mark);
}

export function isCopyOfMove(mark: TransferMark | undefined): boolean {
  return mark?.state === 'arriving' || mark?.state === 'arrived';
}

export function isInMove(mark: TransferMark | undefined): boolean {
  return mark?.state === 'moving' || mark?.state === 'leaving' || isCopyOfMove(mark);
}

/** For whatever changes a volume, or copies it. */
export function refuseInTransfer({ handle, metadata: { transfer } = {} }: Marked): void {
  if (!transfer) return;
  if (transfer.state === 'rewinding') throw new Refused(`Volume ${handle} is not whole. ${INTERRUPTED_ROLLBACK}`);
  if (isInMove(transfer)) throw beingMoved(handle);
  throw new InUse(`Volume ${handle} is being filled, and is not whole yet.`);
}

export function refuseMount(found: Marked): void {
  if (found.metadata?.transfer?.state !== 'moving') refuseInTransfer(found);
}

export function beingMoved(handle: string): Unavailable {
  return new Unavailable(`Volume ${handle} is being moved to another node. Wait for that, or cancel its job.`);
}

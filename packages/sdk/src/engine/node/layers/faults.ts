import type { AttachmentFault } from '../../../contracts/volume-manager.js';
import { seconds } from '../../../util/time.js';
import type { NodeCore } from '../node-core.js';
import type { AttachmentRecord } from '../record.js';
import type { Check } from './layer.js';
import { deviceOf } from './records.js';

// The checks that a filesystem and a raw device have in common.

/** What has not answered for this long counts as stuck. */
export const ANSWER_MS = 5000;

/** A busy disk takes long over one request, but goes on finishing others. */
const STALL_MS = 10_000;

export const GONE: AttachmentFault = {
  state: 'dead',
  problem: 'The volume is no longer attached and mounted here. Restart its pods.',
};

export async function checkPresent(
  { recovered }: AttachmentRecord,
  { kernel }: Check,
): Promise<AttachmentFault | undefined> {
  return recovered || (await kernel.isIntact()) ? undefined : GONE;
}

export async function checkStalled(
  { devices }: NodeCore,
  record: AttachmentRecord,
  { state }: Check,
): Promise<AttachmentFault | undefined> {
  const device = deviceOf(record);
  if (device === undefined) return undefined;
  const requests = (await devices.inspect(device))?.requests;
  if (!requests || requests.inFlight === 0) state.stalled = undefined;
  else if (state.stalled?.done !== requests.done) state.stalled = { done: requests.done, since: performance.now() };
  if (!state.stalled || performance.now() - state.stalled.since < STALL_MS) return undefined;
  return { state: 'stuck', problem: `${device} has finished no request for over ${seconds(STALL_MS)}.` };
}

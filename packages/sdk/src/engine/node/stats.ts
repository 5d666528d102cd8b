import type { Call } from '../../contracts/call.js';
import type { Holder } from '../../ledger/hold.js';
import type { VolumeStats } from '../api.js';
import type { NodeWithHealth } from './health.js';
import { GONE } from './layers/faults.js';
import { deviceOf, isRaw } from './layers/records.js';
import { FENCED } from './monitor.js';
import { type AttachmentRecord, rootOf } from './record.js';

/** How the volume at `path` is doing. `holder` is what the node last saw in the ledger. */
export async function statsOf(
  node: NodeWithHealth,
  record: AttachmentRecord,
  path: string,
  holder: Holder | undefined,
  call: Call,
): Promise<VolumeStats> {
  // A fenced filesystem is not asked for its usage, which could hang.
  if (holder && holder.state !== 'held') return { problem: FENCED };
  const kernel = node.health.viewOf(record);
  const isStage = record.stages.some((stage) => stage.path === path);
  const root = isStage ? rootOf(record, path) : path;
  if (!(isRaw(record) && isStage) && !kernel.showing(root)) {
    return { problem: kernel.isAt(root) ? `Another mount covers the volume at ${root}. Unmount that.` : GONE.problem };
  }

  const [{ fault, usage }, problemOf] = await Promise.all([
    node.health.examine(record, call, false, kernel),
    record.pool === undefined ? undefined : node.inventory.problems(call),
  ]);
  const problem = fault?.problem ?? problemOf?.(record.pool) ?? node.limiter.problemOf(record);
  const device = deviceOf(record);
  if (isRaw(record) && device !== undefined && fault !== GONE) {
    const total = (await node.devices.inspect(device))?.size ?? 0;
    return { bytes: { total, used: 0, available: 0 }, problem };
  }
  return { bytes: usage?.bytes, inodes: usage?.inodes.total ? usage.inodes : undefined, problem };
}

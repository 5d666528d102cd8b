import type { Call } from '../../contracts/call.js';
import type { Holder } from '../../ledger/hold.js';
import type { VolumeStats } from '../api.js';
import { GONE } from './health.js';
import { FENCED } from './monitor.js';
import type { NodeCore } from './node-core.js';
import { type Note, rootOf } from './record.js';
import { KernelView } from './kernel-view.js';

/** How the volume at `path` is doing. `holder` is what the node last heard from the ledger. */
export async function statsOf(
  node: NodeCore,
  note: Note,
  path: string,
  holder: Holder | undefined,
  call: Call,
): Promise<VolumeStats> {
  // A fenced filesystem is not asked for its usage, which could hang.
  if (holder && holder.state !== 'held') return { problem: FENCED };
  const witness = new KernelView(node, note);
  const isStage = note.stages.some((stage) => stage.path === path);
  const root = isStage ? rootOf(note, path) : path;
  if (!(note.raw && isStage) && !witness.showing(root)) {
    return { problem: witness.isAt(root) ? `Another mount covers the volume at ${root}. Unmount that.` : GONE.problem };
  }

  const [{ fault, usage }, problemOf] = await Promise.all([
    node.health.examine(note, call),
    note.pool === undefined ? undefined : node.inventory.problems(call),
  ]);
  const problem = fault?.problem ?? problemOf?.(note.pool);
  if (note.raw && note.source?.kind === 'block' && fault !== GONE) {
    const total = (await node.devices.inspect(note.source.device))?.size ?? 0;
    return { bytes: { total, used: 0, available: 0 }, problem };
  }
  return { bytes: usage?.bytes, inodes: usage?.inodes.total ? usage.inodes : undefined, problem };
}

import type { Call } from '../../contracts/call.js';
import { messageOf } from '../../errors.js';
import type { Mount } from '../../host/mount-table.js';
import type { Holder } from '../../ledger/hold.js';
import { MODES } from '../../ledger/modes.js';
import type { VolumeStats } from '../api.js';
import type { NodeCore } from './node-core.js';
import { type Note, isMountedAt, rootOf } from './note.js';
import { isIntact } from './staging.js';

/** How the volume at `path` is doing. `holder` is what the node last heard from the ledger. */
export async function statsOf(
  node: NodeCore,
  note: Note,
  path: string,
  holder: Holder | undefined,
  call: Call,
): Promise<VolumeStats> {
  // A fenced filesystem is not asked for its usage, which could hang.
  if (holder && holder.state !== 'held') return { problem: 'This node was fenced off from the volume. Stop its pods.' };
  const table = node.mounter.table();
  const isStage = note.stages.some((stage) => stage.path === path);
  const root = isStage ? rootOf(note, path) : path;
  if (!(await isIntact(node, note, table)) || !((note.raw && isStage) || isMountedAt(note, root, table))) {
    return { problem: 'The volume is no longer attached and mounted here. Restart its pods.' };
  }

  const poolProblem = note.pool === undefined ? undefined : (await node.inventory.problems(call))(note.pool);
  if (note.raw && note.source?.kind === 'block') {
    const total = (await node.devices.inspect(note.source.device))?.size ?? 0;
    return { bytes: { total, used: 0, available: 0 }, problem: poolProblem };
  }
  try {
    const usage = await call.step(`asking ${root} for its usage`, () => node.mounter.usage(root));
    return { ...usage, problem: wentReadOnly(note, table.at(root)) ?? poolProblem };
  } catch (error) {
    return { problem: `The filesystem does not answer: ${messageOf(error)}` };
  }
}

/** ext4 and btrfs stop writing when they meet an error. */
function wentReadOnly(note: Note, mount: Mount | undefined): string | undefined {
  const stopped = mount?.filesystemOptions.some((option) => ['ro', 'emergency_ro', 'shutdown'].includes(option));
  return stopped && MODES[note.holder.mode].writes && mount?.options.includes('rw')
    ? "The filesystem has stopped writing after an error. See the node's kernel log."
    : undefined;
}

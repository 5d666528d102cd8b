import { Refused } from '../../../errors.js';
import type { Operation } from '../../operations/operation.js';
import type { ResolvedVolume } from '../../volumes/catalog.js';
import type { NodeCore } from '../node-core.js';

// A blank mark that the store keeps may have come back with a backup, after the volume was used. So it only permits
// formatting, and the evidence must come from the storage, or from this node.

/** Where XFS's superblock says that mkfs has not finished. The kernel mounts no such filesystem, so it never held data. */
const XFS_IN_PROGRESS_BYTE = 126;

/** What the device's signatures say it holds. The other filesystems get theirs only when mkfs has finished. */
export async function probeFinished(node: NodeCore, device: string, operation: Operation): Promise<string | undefined> {
  const detected = await node.filesystems.probe(device, operation);
  if (detected !== 'xfs') return detected;
  const reading = ['od', '-An', '-tu1', '-N1', `-j${XFS_IN_PROGRESS_BYTE}`, device] as const;
  return (await node.executor.run(reading, operation)).stdout.trim() === '1' ? undefined : detected;
}

/** Throws unless the volume holds nothing but zeros, or what an unfinished mkfs of this node's has left. */
export async function proveBlank(
  node: NodeCore,
  found: ResolvedVolume,
  device: string,
  operation: Operation,
): Promise<void> {
  const { handle, key, metadata, volume } = found;
  // A storage system may count a copy as unwritten while it shares all of its origin's data.
  if (node.journal.isFormatting(key) || (volume.empty && metadata?.origin === undefined)) return;
  const size = (await node.devices.inspect(device))?.size ?? 0;
  const comparing = ['cmp', '--silent', `--bytes=${Math.max(size, volume.size)}`, device, '/dev/zero'] as const;
  const { exitCode } = await operation.longRunning('checking that the volume is empty', () =>
    node.executor.run(comparing, operation, { accept: [1] }),
  );
  if (exitCode === 0) return;
  throw new Refused(
    `The store says that volume ${handle} is blank, but it holds data and no filesystem, so it was not formatted. Either the ` +
      'store was restored from a backup, or mkfs was cut short on another node. Use it as a raw block device, repair its ' +
      'filesystem, or delete it if it was never used.',
  );
}

import { Refused } from '../../../errors.js';
import type { Operation } from '../../operations/operation.js';
import type { ResolvedVolume } from '../../volumes/catalog.js';
import type { NodeCore } from '../node-core.js';

/** Where XFS's superblock says that mkfs has not finished. The kernel mounts no such filesystem, so it never held data. */
const XFS_IN_PROGRESS_BYTE = 126;

/**
 * A blank mark that the store keeps may have come back with a backup, after the volume was used, and another driver keeps
 * none up to date. The evidence must then come from the storage, or from this node.
 */
export function isProofNeeded({ backend }: NodeCore, { metadata }: ResolvedVolume): boolean {
  return backend.traits.labels === 'store' || metadata?.takenOver !== undefined;
}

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
  if (node.journal.isFormatting(key)) return;
  if (metadata?.takenOver) return proveUnused(node, found, operation);
  // A storage system may count a copy as unwritten while it shares all of its origin's data.
  if (volume.empty && metadata?.origin === undefined) return;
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

async function proveUnused(
  { backend }: NodeCore,
  { handle, volume }: ResolvedVolume,
  operation: Operation,
): Promise<void> {
  const isUnused = await operation.longRunning('checking that the volume was never used', async () =>
    backend.takeover?.isForeignUnused?.(volume.ref, operation),
  );
  if (isUnused) return;
  throw new Refused(
    `Volume ${handle} shows no filesystem or LUKS header, and nothing proves that it was never used, so it was not formatted. ` +
      'Use it as a raw block device, repair it, or delete it if it holds no data.',
  );
}

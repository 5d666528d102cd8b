import { InUse, Refused } from '../../../errors.js';
import { DiskIo } from '../../../host/disk-io.js';
import { whileAttached } from '../../node/attaching.js';
import { sourceDeviceOf } from '../../node/layers/records.js';
import { type NodeCore, volumeLock } from '../../node/node-core.js';
import type { Operation } from '../../operations/operation.js';
import type { OwnedVolume } from '../../volumes/catalog.js';

/** What to do with a volume of either kind. `now` is the volume as it is under the hold. */
export interface VolumeIo<T> {
  disk(disk: DiskIo, now: OwnedVolume): Promise<T>;
  folder(root: string, now: OwnedVolume): Promise<T>;
}

/** Gives a transfer a volume to itself. */
export function withVolumeIo<T>(
  node: NodeCore,
  found: OwnedVolume,
  writes: boolean,
  operation: Operation,
  io: VolumeIo<T>,
): Promise<T> {
  const { catalog, devices, journal, loops, machine } = node;
  const { handle, key, volume } = found;
  const usage = { mode: writes ? 'ReadWriteOncePod' : 'ReadOnlyOnce', block: volume.kind === 'block' } as const;
  if (!machine.privileged)
    throw new Refused(`Volume ${handle} cannot be opened, because Hawser is not running as root.`);
  return operation.withLocks(volumeLock(key), () => {
    if (journal.get(key))
      throw new InUse(`Volume ${handle} is attached on node ${machine.node}. Stop using it there first.`);
    return whileAttached(node, { found, usage, forTransfer: true }, operation, async (record, root) => {
      const now = await catalog.volume(handle, operation);
      const device = sourceDeviceOf(record);
      if (device === undefined) return io.folder(root, now);
      const size = (await devices.inspect(device))?.size ?? 0;
      if (size < now.volume.size)
        throw new Refused(`The device of volume ${handle} has ${size} bytes, and the volume ${now.volume.size}.`);
      return DiskIo.use({ device, size: now.volume.size, writes }, loops, operation, (disk) => io.disk(disk, now));
    });
  });
}

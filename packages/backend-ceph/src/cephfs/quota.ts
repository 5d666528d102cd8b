import { type Call, NotFound } from '@hawser/sdk';
import { Leases } from '../cluster/leases.js';
import { recordsPool } from './filesystems.js';
import { SubvolumeCommands } from './subvolume-commands.js';
import type { StoredVolume } from './volume-records.js';

/**
 * Grows a subvolume to at least `wanted`, and returns its size.
 *
 * The manager sets any quota that it is sent: its `no_shrink` only compares with the bytes in use. So a controller
 * takes a lease first. The manager cannot fence a controller whose lease has expired, so each one also reads the record
 * after it has set the quota, and the quota after it has written the record. Whichever of two acts last then sees the
 * size that the other has promised.
 */
export async function growSubvolume(
  { context, records, record: seen }: StoredVolume,
  wanted: number,
  call: Call,
): Promise<number> {
  const { name, value } = seen;
  const subvolume = new SubvolumeCommands(context, value.place);
  return new Leases(await recordsPool(context, call)).withLease(name, call, async () => {
    for (let size = Math.max(wanted, value.size); ;) {
      await subvolume.raiseQuota(size, call);
      const record = await records.get(name, call);
      if (record?.value.state !== 'ready' || record.value.place.subvolume !== value.place.subvolume) {
        throw new NotFound(`Subvolume ${value.ref} was deleted while it was being grown.`);
      }
      if (record.value.size === size) return size;
      if (record.value.size < size) await records.replace(record, { ...record.value, size }, call);
      else size = record.value.size;
    }
  });
}

import { type Call, NotFound } from '@hawser/sdk';
import { Leases } from '../cluster/leases.js';
import { Subvolume } from './subvolume.js';
import type { Found } from './volume-records.js';

/**
 * Grows a subvolume to at least `wanted`, and returns its size.
 *
 * The manager sets any quota that it is sent: its `no_shrink` only compares with the bytes in use. So controllers take
 * turns. The manager cannot fence one that outstays its turn, so each also reads the record after it has set the quota,
 * and the quota after it has written the record. Whichever of two acts last then sees what the other has promised.
 */
export function growSubvolume({ site, records, record: seen }: Found, wanted: number, call: Call): Promise<number> {
  const { name, value } = seen;
  const subvolume = new Subvolume(site, value.place);
  return new Leases(records.pool).during(name, call, async () => {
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

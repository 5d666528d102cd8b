import type { OldRecords } from './old-records.js';
import { zfsLocalPvRecords } from './zfs-localpv.js';

const OLD_RECORDS: readonly OldRecords[] = [zfsLocalPvRecords];

/** Returns `undefined` for a driver that keeps no records in Kubernetes. */
export function oldRecordsOf(driver: string): OldRecords | undefined {
  return OLD_RECORDS.find((records) => records.driver === driver);
}

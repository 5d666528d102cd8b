import { randomUUID } from 'node:crypto';
import { type Call, z } from '@hawser/sdk';
import { cleanUp, waitUntil } from '@hawser/sdk/util';
import { isWriteConflict } from '../native/ceph-error.js';
import type { Pool } from '../native/pool.js';
import { OmapRecords, type Stored } from './records.js';

const leaseSchema = z.object({ token: z.string() });
type Lease = z.infer<typeof leaseSchema>;

const LEASE_MS = 30_000;

/** Named locks between controllers. They are records, because RADOS's own locks need the execute capability. */
export class Leases {
  private readonly records;

  constructor(pool: Pool) {
    this.records = new OmapRecords(pool, 'hawser.leases', leaseSchema);
  }

  /**
   * A waiter takes over a lease that it has seen unchanged for 30 seconds. A stalled holder then goes on without it.
   */
  async withLease<T>(name: string, call: Call, work: () => Promise<T>): Promise<T> {
    const lease = await call.step('waiting for another controller', () => this.take(name, call));
    try {
      return await work();
    } finally {
      await cleanUp(call, (cleanupCall) => this.records.remove(lease, cleanupCall));
    }
  }

  /** Removes the lease of a holder that crashed. */
  async forget(name: string, call: Call): Promise<void> {
    const lease = await this.records.get(name, call);
    if (lease) await this.records.remove(lease, call);
  }

  private async take(name: string, call: Call): Promise<Stored<Lease>> {
    const holder = async (): Promise<string> => (await this.records.get(name, call))?.text ?? '';
    for (;;) {
      const text = await holder();
      if (text !== '' && (await waitUntil(async () => (await holder()) !== text, LEASE_MS, call.signal))) continue;
      try {
        return await this.records.replace({ name, text }, { token: randomUUID() }, call);
      } catch (error) {
        if (!isWriteConflict(error)) throw error;
      }
    }
  }
}

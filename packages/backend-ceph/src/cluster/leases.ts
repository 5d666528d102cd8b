import { randomUUID } from 'node:crypto';
import { type Call, z } from '@hawser/sdk';
import { cleanUp, waitUntil } from '@hawser/sdk/util';
import { wasOvertaken } from '../native/ceph-error.js';
import type { Pool } from '../native/pool.js';
import { Records, type Stored } from './records.js';

const leaseSchema = z.object({ token: z.string() });
type Lease = z.infer<typeof leaseSchema>;

const LEASE_MS = 30_000;

/** Turns that controllers take, by name. They are records, because RADOS's own locks take the right to execute. */
export class Leases {
  private readonly records;

  constructor(pool: Pool) {
    this.records = new Records(pool, 'hawser.leases', leaseSchema);
  }

  /** A lease lapses once its successor has watched it for a while. A holder that stalls for longer goes on without it. */
  async during<T>(name: string, call: Call, work: () => Promise<T>): Promise<T> {
    const lease = await call.step('waiting for another controller', () => this.take(name, call));
    try {
      return await work();
    } finally {
      await cleanUp(call, (late) => this.records.remove(lease, late));
    }
  }

  /** Removes what a holder that died has left. */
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
        if (!wasOvertaken(error)) throw error;
      }
    }
  }
}

import { type Call, Machine, type PoolReport, backgroundCall, inject, messageOf } from '@hawser/sdk';
import { abortable, withTimeout } from '@hawser/sdk/util';
import type { FilesystemContext } from './cephfs/filesystems.js';
import { pendingPurges } from './cephfs/purges.js';
import type { Pool } from './native/pool.js';
import { awaitingRemoval } from './rbd/reaper.js';

type Amount = PoolReport['freeing'];

const WAIT_MS = 2000;
const LIMIT_MS = 60_000;

/** Counts deleted volumes that still take space, for the inventory. A stalled OSD or manager must not delay that. */
export class PendingDeletions {
  private readonly asking = new Map<string, Promise<void>>();
  private readonly known = new Map<string, Amount>();
  /**
   * The filesystems that may have purges pending. Asking about others would keep the manager client's process alive.
   */
  private readonly purging = new Map<string, symbol>();

  constructor(@inject(Machine) private readonly machine: Machine) {}

  inPool(pool: Pool, call: Call): Promise<Amount> {
    return this.ask(`${pool.connection.fsid}/${pool.id}/${pool.namespace}`, call, (own) => awaitingRemoval(pool, own));
  }

  expectPurge(context: FilesystemContext): void {
    if (this.machine.role !== 'node') this.purging.set(keyOf(context), Symbol());
  }

  async inFilesystem(context: FilesystemContext, call: Call): Promise<Amount> {
    const key = keyOf(context);
    const expected = this.purging.get(key);
    if (!expected) return undefined;
    return this.ask(key, call, async (own) => {
      const count = await pendingPurges(context, own);
      if (count > 0) return { count };
      if (this.purging.get(key) === expected) this.purging.delete(key);
      return undefined;
    });
  }

  /** Returns the previous answer if the new one takes long. */
  private async ask(key: string, { log, signal }: Call, read: (call: Call) => Promise<Amount>): Promise<Amount> {
    const asking =
      this.asking.get(key) ??
      withTimeout(LIMIT_MS, undefined, (limit) => read(backgroundCall(log, limit)))
        .then((amount) => void this.known.set(key, amount))
        .catch((error: unknown) => {
          log.debug('Counting the deleted volumes failed.', { place: key, error: messageOf(error) });
        })
        .finally(() => this.asking.delete(key));
    this.asking.set(key, asking);
    await withTimeout(WAIT_MS, signal, (limit) => abortable(asking, limit)).catch(() => undefined);
    return this.known.get(key);
  }
}

function keyOf({ connection, filesystem }: FilesystemContext): string {
  return `${connection.fsid}/fs${filesystem.id}`;
}

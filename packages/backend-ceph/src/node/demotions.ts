import { Logger, backgroundCall, inject, messageOf } from '@hawser/sdk';
import { Semaphore, withTimeout } from '@hawser/sdk/util';
import type { RbdAddress } from '../address.js';
import { ConnectionCache } from '../cluster/connection-cache.js';
import { isReplica } from '../rbd/mirroring.js';

const FRESH_MS = 10_000;
const READ_MS = 60_000;

/**
 * Notices mapped images that are no longer primary. The kernel goes on acknowledging their writes, which no mirror will
 * get. A check never waits for this, so that a silent OSD does not hold it up.
 */
export class Demotions {
  private readonly demoted = new Set<string>();
  private readonly fresh = new Set<string>();
  /** So that a silent OSD keeps one thread, and not one for each volume. */
  private readonly oneAtATime = new Semaphore(1);

  constructor(
    @inject(ConnectionCache) private readonly connections: ConnectionCache,
    @inject(Logger) private readonly log: Logger,
  ) {}

  /** What was last read of the image with this `Volume.id`. */
  has(address: RbdAddress, volumeId: string): boolean {
    if (!this.fresh.has(volumeId)) void this.refresh(address, volumeId);
    return this.demoted.has(volumeId);
  }

  private async refresh(address: RbdAddress, volumeId: string): Promise<void> {
    this.fresh.add(volumeId);
    const read = async (signal: AbortSignal): Promise<void> => {
      const call = backgroundCall(this.log, signal);
      const pool = await this.connections.poolAt(address, call);
      const id = volumeId.slice(volumeId.lastIndexOf('/') + 1);
      if (pool && (await isReplica({ pool, id, name: address.name }, call))) this.demoted.add(volumeId);
      else this.demoted.delete(volumeId);
    };
    await withTimeout(READ_MS, undefined, (signal) => this.oneAtATime.run(signal, () => read(signal))).catch(
      (error: unknown) => {
        this.log.debug("An image's mirror state cannot be read.", { image: address.name, error: messageOf(error) });
      },
    );
    setTimeout(() => this.fresh.delete(volumeId), FRESH_MS).unref();
  }
}

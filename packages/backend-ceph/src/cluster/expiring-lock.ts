import { randomUUID } from 'node:crypto';
import type { Call } from '@hawser/sdk';
import { Loop, cleanUp, sleep } from '@hawser/sdk/util';
import type { Pool } from '../native/pool.js';

/**
 * One attempt to hold a RADOS lock that expires, so that an owner which dies or stalls does not block others for good.
 * Such an owner may still be working when the lock expires, so no data may depend on it.
 */
export class ExpiringLock {
  private readonly cookie = randomUUID();

  constructor(
    private readonly pool: Pool,
    private readonly object: string,
    private readonly name: string,
    private readonly seconds: number,
  ) {}

  /** Takes or renews the lock. Returns `false` if another client has it. */
  tryAcquire(call: Call): Promise<boolean> {
    return this.pool.lock(this.object, this.name, this.cookie, this.seconds, call);
  }

  /** Runs `work`, and then releases the lock, even after the call's deadline. */
  async releaseAfter<T>(call: Call, work: () => Promise<T>): Promise<T> {
    try {
      return await work();
    } finally {
      await cleanUp(call, (cleanupCall) => this.pool.unlock(this.object, this.name, this.cookie, cleanupCall));
    }
  }

  /** Renews the lock while `work` runs. If that fails, the work goes on without it. */
  async renewDuring<T>(call: Call, work: () => Promise<T>): Promise<T> {
    const done = new AbortController();
    const intervalMs = (this.seconds * 1000) / 3;
    const loop = new Loop({ name: `renewing the lock ${this.name}`, log: call.log, intervalMs }, async () => {
      await this.tryAcquire(call).catch(() => false);
    });
    const renewing = sleep(intervalMs, done.signal).then(
      () => loop.run(done.signal),
      () => undefined,
    );
    try {
      return await work();
    } finally {
      done.abort();
      await renewing;
    }
  }
}

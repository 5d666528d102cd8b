import { type Call, type Lifecycle, Machine, Supervisor, backgroundCall, inject, messageOf } from '@hawser/sdk';
import { Loop, sleep, withTimeout } from '@hawser/sdk/util';
import { PARTIAL, TEMPORARY_PREFIX, splitSnapshot } from './names.js';
import { Partials } from './partials.js';
import { TemporarySnapshots } from './temporary-snapshots.js';
import { Tombstones } from './tombstones.js';
import { Zfs } from './zfs.js';

const TASK = 'sweeping the pools';
const FIRST_MS = 5 * 60_000;
const PERIOD_MS = 60 * 60_000;

/**
 * Removes what no retry will: temporary snapshots, partial copies that nobody asked for again, and tombstones
 * whose last snapshot was destroyed by another program, such as one that prunes backups.
 */
export class Sweeper implements Lifecycle {
  constructor(
    @inject(Zfs) private readonly zfs: Zfs,
    @inject(Machine) private readonly machine: Machine,
    @inject(Tombstones) private readonly tombstones: Tombstones,
    @inject(TemporarySnapshots) private readonly temporarySnapshots: TemporarySnapshots,
    @inject(Partials) private readonly partials: Partials,
    @inject(Supervisor) private readonly supervisor: Supervisor,
  ) {}

  start({ log }: Call): Promise<void> {
    if (this.machine.role === 'controller') return Promise.resolve();
    const loop = new Loop({ name: TASK, log, intervalMs: PERIOD_MS }, (signal) =>
      withTimeout(PERIOD_MS, signal, (limit) => this.sweep(backgroundCall(log, limit))).catch((error: unknown) => {
        // Nothing here is urgent, and a node may have no ZFS at all. So a failure waits a whole period too.
        if (!signal.aborted) log.warn('The pools could not be swept.', { error: messageOf(error) });
      }),
    );
    this.supervisor.run(TASK, async (signal) => {
      await sleep(FIRST_MS, signal);
      await loop.run(signal);
    });
    return Promise.resolve();
  }

  async sweep(call: Call): Promise<void> {
    const names = await this.zfs.names(['-t', 'filesystem,volume,snapshot'], call);
    const withTemporary = names
      .filter((name) => name.includes(`@${TEMPORARY_PREFIX}`))
      .map((name) => splitSnapshot(name).dataset);
    const tasks = [
      ...[...new Set(withTemporary)].map((name) => () => this.temporarySnapshots.dropAll(name, call)),
      ...names.filter((name) => name.endsWith(PARTIAL)).map((name) => () => this.partials.discardAbandoned(name, call)),
      ...(await this.tombstones.candidates(call)).map((name) => () => this.tombstones.reclaim(name, call)),
    ];
    for (const task of tasks) {
      await task().catch((error: unknown) => {
        call.signal.throwIfAborted();
        call.log.warn('A leftover could not be removed. The next sweep tries again.', { error: messageOf(error) });
      });
    }
  }
}

import { type Call, type Lifecycle, Machine, Supervisor, backgroundCall, inject, messageOf } from '@hawser/sdk';
import { Loop, sleep, withTimeout } from '@hawser/sdk/util';
import { Copies } from './copies.js';
import { PARTIAL, SCAFFOLD, looksLikeTombstone, splitSnapshot } from './names.js';
import { Scaffolds } from './scaffolds.js';
import { Tombstones } from './tombstones.js';
import { Zfs } from './zfs.js';

const TASK = 'sweeping the pools';
const FIRST_MS = 5 * 60_000;
const PERIOD_MS = 60 * 60_000;

/**
 * Clears up what no retry will come for: the half of a copy that nobody asked for again, and tombstones whose last
 * snapshot was destroyed by another program, such as one that prunes backups.
 */
export class Sweeper implements Lifecycle {
  constructor(
    @inject(Zfs) private readonly zfs: Zfs,
    @inject(Machine) private readonly machine: Machine,
    @inject(Tombstones) private readonly tombstones: Tombstones,
    @inject(Scaffolds) private readonly scaffolds: Scaffolds,
    @inject(Copies) private readonly copies: Copies,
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
    const scaffolded = names.filter((name) => name.includes(`@${SCAFFOLD}`)).map((name) => splitSnapshot(name).dataset);
    const chores = [
      ...[...new Set(scaffolded)].map((name) => () => this.scaffolds.dropAll(name, call)),
      ...names.filter((name) => name.endsWith(PARTIAL)).map((name) => () => this.copies.discardAbandoned(name, call)),
      ...names.filter(looksLikeTombstone).map((name) => () => this.tombstones.release(name, call)),
    ];
    for (const chore of chores) {
      await chore().catch((error: unknown) => {
        call.signal.throwIfAborted();
        call.log.warn('Something was left for the next sweep.', { error: messageOf(error) });
      });
    }
  }
}

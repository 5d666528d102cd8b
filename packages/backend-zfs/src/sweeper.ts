import { type Call, type Lifecycle, Machine, backgroundCall, inject, messageOf } from '@hawser/sdk';
import { sleep, withTimeout } from '@hawser/sdk/util';
import { Copies } from './copies.js';
import { PARTIAL, SCAFFOLD, looksLikeTombstone, splitSnapshot } from './names.js';
import { Scaffolds } from './scaffolds.js';
import { Tombstones } from './tombstones.js';
import { Zfs } from './zfs.js';

const FIRST_MS = 5 * 60_000;
const PERIOD_MS = 60 * 60_000;

/**
 * Clears up what no retry will come for: the half of a copy that nobody asked for again, and tombstones whose last
 * snapshot was destroyed by another program, such as one that prunes backups.
 */
export class Sweeper implements Lifecycle {
  private readonly stopping = new AbortController();
  private running: Promise<void> | undefined;

  constructor(
    @inject(Zfs) private readonly zfs: Zfs,
    @inject(Machine) private readonly machine: Machine,
    @inject(Tombstones) private readonly tombstones: Tombstones,
    @inject(Scaffolds) private readonly scaffolds: Scaffolds,
    @inject(Copies) private readonly copies: Copies,
  ) {}

  start({ log }: Call): Promise<void> {
    const { signal } = this.stopping;
    const sweepForever = async (): Promise<void> => {
      for (let pause = FIRST_MS; !signal.aborted; pause = PERIOD_MS) {
        await sleep(pause, signal)
          .then(() => withTimeout(PERIOD_MS, signal, (limit) => this.sweep(backgroundCall(log, limit))))
          .catch((error: unknown) => {
            if (!signal.aborted) log.warn('The pools could not be swept.', { error: messageOf(error) });
          });
      }
    };
    if (this.machine.role !== 'controller') this.running = sweepForever();
    return Promise.resolve();
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    await this.running;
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

import { type Call, type Expansion, type Ref, cleanUp, inject } from '@hawser/sdk';
import type { Dataset } from './dataset.js';
import { Freezer } from './freezer.js';
import { Keys } from './keys.js';
import { RESERVATION, roundUp } from './properties.js';
import { Zfs } from './zfs.js';

/** Moves a volume's limit and its reservation together, or neither. One `zfs set` of both can set just one. */
export class ZfsExpansion implements Expansion {
  constructor(
    @inject(Zfs) private readonly zfs: Zfs,
    @inject(Keys) private readonly keys: Keys,
    @inject(Freezer) private readonly freezer: Freezer,
  ) {}

  async expand(ref: Ref, size: number, call: Call): Promise<number> {
    const dataset = await this.zfs.volume(ref, call);
    if (dataset.isZvol) return this.growZvol(dataset, size, dataset.number('refreservation') > 0, call);
    for (const limit of ['quota', 'refquota'] as const) await this.raise(dataset, limit, size, call);
    return Math.max(size, dataset.size);
  }

  /** Reserves first. Left to itself, ZFS grows the device, and shrinks it again if the reservation then fails. */
  async growZvol(zvol: Dataset, wanted: number, thick: boolean, call: Call): Promise<number> {
    const { name } = zvol;
    // `zfs set volsize` shrinks a zvol without a word.
    const size = Math.max(zvol.size, roundUp(wanted, zvol.number('volblocksize')));
    const reserved = zvol.number('refreservation');
    if (size > zvol.size) await this.keys.load(zvol, call);

    const needed = thick && (size > zvol.size || reserved === 0) ? await this.reservationFor(zvol, size, call) : 0;
    if (needed > reserved) await this.zfs.set(name, { refreservation: needed }, call);
    const resize = async (): Promise<void> => {
      if (size > zvol.size) await this.zfs.set(name, { volsize: size }, call);
    };
    await this.freezer.around(name, call, resize).catch(async (error: unknown) => {
      await cleanUp(call, async (late) => {
        const unchanged = (await this.zfs.peek(name, late))?.size === zvol.size;
        if (unchanged) await this.zfs.set(name, { refreservation: reserved || 'none' }, late);
      });
      throw error;
    });
    return size;
  }

  /** ZFS refuses a reservation above the quota, so here the limit has to go first. */
  private async raise(dataset: Dataset, limit: keyof typeof RESERVATION, size: number, call: Call): Promise<void> {
    const { name } = dataset;
    const reservation = RESERVATION[limit];
    const [before, reserved] = [dataset.number(limit), dataset.number(reservation)];
    if (before === 0 || before > size) return;
    if (before < size) await this.zfs.set(name, { [limit]: size }, call);
    if (reserved === 0 || reserved >= size) return;
    await this.zfs.set(name, { [reservation]: size }, call).catch(async (error: unknown) => {
      await cleanUp(call, (late) => this.zfs.set(name, { [limit]: before }, late));
      throw error;
    });
  }

  /** It depends on the block size and the pool's layout. A dry run of `zfs create` works it out. */
  private async reservationFor(zvol: Dataset, size: number, call: Call): Promise<number> {
    const shape = ['-V', String(size), '-b', String(zvol.number('volblocksize'))];
    const rows = await this.zfs.rows(['zfs', 'create', '-nP', ...shape, `${zvol.name}.grown`], call);
    return Number(rows.find(([, property]) => property === 'refreservation')?.[2] ?? size);
  }
}

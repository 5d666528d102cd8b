import { type Call, type Expansion, NoSpace, type Ref, Refused, Unavailable, formatSize, inject } from '@hawser/sdk';
import { cleanUp } from '@hawser/sdk/util';
import { type Dataset, describeReplica } from './dataset.js';
import { Keys } from './keys.js';
import { parentOf } from './names.js';
import { RESERVATION, roundUp } from './properties.js';
import { Zfs } from './zfs.js';
import { ZvolFreeze } from './zvol-freeze.js';

/**
 * Raises a volume's limit and its reservation, and never lowers a limit. They are set one by one: a `zfs set` of both
 * can fail halfway.
 */
export class ZfsExpansion implements Expansion {
  constructor(
    @inject(Zfs) private readonly zfs: Zfs,
    @inject(Keys) private readonly keys: Keys,
    @inject(ZvolFreeze) private readonly freeze: ZvolFreeze,
  ) {}

  async expand(ref: Ref, size: number, call: Call): Promise<number> {
    const dataset = await this.zfs.volume(ref, call);
    if (dataset.isReplica) throw new Refused(describeReplica(ref));
    if (dataset.isZvol) return this.growZvol(dataset, size, dataset.number('refreservation') > 0, call);
    for (const limit of ['quota', 'refquota'] as const) await this.raise(dataset, limit, size, call);
    return Math.max(size, dataset.size);
  }

  /** Reserves first. Otherwise ZFS grows the device, and shrinks it again if the reservation then fails. */
  async growZvol(zvol: Dataset, wanted: number, thick: boolean, call: Call): Promise<number> {
    const { name } = zvol;
    const size = Math.max(zvol.size, roundUp(wanted, zvol.number('volblocksize')));
    const reserved = zvol.number('refreservation');
    if (size > zvol.size) await this.keys.load(zvol, call);

    const needed = thick && (size > zvol.size || reserved === 0) ? await this.reservationFor(zvol, size, call) : 0;
    if (needed > reserved) await this.zfs.raise(name, 'refreservation', needed, call);
    const resize = async (frozen: Call): Promise<void> => {
      if (size > zvol.size) await this.zfs.raise(name, 'volsize', size, frozen);
    };
    await this.freeze.around(name, call, resize).catch(async (error: unknown) => {
      if (needed <= reserved) throw error;
      await cleanUp(call, async (cleanUpCall) => {
        const unchanged = (await this.zfs.find(name, cleanUpCall))?.size === zvol.size;
        if (unchanged) await this.zfs.set(name, { refreservation: reserved || 'none' }, cleanUpCall);
      });
      throw error;
    });
    return size;
  }

  /** ZFS refuses a reservation above the quota, so here the limit has to go first, once it is clear that there is room. */
  private async raise(dataset: Dataset, limit: keyof typeof RESERVATION, size: number, call: Call): Promise<void> {
    const { name } = dataset;
    const reservation = RESERVATION[limit];
    const [before, reserved] = [dataset.number(limit), dataset.number(reservation)];
    if (before === 0 || before > size) return;
    const lacking = reserved === 0 ? 0 : size - reserved;
    const available = lacking > 0 ? (await this.zfs.read(parentOf(name), call)).number('available') : Infinity;
    if (lacking > available) {
      throw new NoSpace(
        `${name} needs ${formatSize(lacking)} more reserved, and its parent has ${formatSize(available)}. Free some ` +
          "space in the pool, raise the parent's quota, or ask for less.",
      );
    }
    if (before < size) await this.zfs.raise(name, limit, size, call);
    if (lacking > 0) await this.zfs.raise(name, reservation, size, call);
  }

  /** It depends on the block size and the pool's layout. A dry run of `zfs create` works it out. */
  private async reservationFor(zvol: Dataset, size: number, call: Call): Promise<number> {
    const shape = ['-V', String(size), '-b', String(zvol.number('volblocksize'))];
    const rows = await this.zfs.rows(['zfs', 'create', '-nP', ...shape, `${zvol.name}.grown`], call);
    const needed = Number(rows.find(([, property]) => property === 'refreservation')?.[2]);
    if (needed > 0) return needed;
    throw new Unavailable(`ZFS did not say how much space ${zvol.name} would need, so it was not grown.`);
  }
}

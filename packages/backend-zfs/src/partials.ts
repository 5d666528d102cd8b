import { AlreadyExists, type Call, inject } from '@hawser/sdk';
import { cleanUp } from '@hawser/sdk/util';
import { Marks } from './marks.js';
import { PARTIAL } from './names.js';
import { Tombstones } from './tombstones.js';
import { Zfs } from './zfs.js';

/** A copy is received under another name and renamed last, so that it is never seen half made. */
export class Partials {
  private readonly receiving = new Set<string>();

  constructor(
    @inject(Zfs) private readonly zfs: Zfs,
    @inject(Marks) private readonly marks: Marks,
    @inject(Tombstones) private readonly tombstones: Tombstones,
  ) {}

  /** Gives `work` the name under which to make the volume, with its labels, and removes that if `work` fails. */
  async with(volume: string, call: Call, work: (partial: string) => Promise<void>): Promise<void> {
    const partial = volume + PARTIAL;
    this.receiving.add(partial);
    try {
      await this.discard(partial, call);
      await work(partial);
    } catch (error) {
      await cleanUp(call, (cleanUpCall) => this.discard(partial, cleanUpCall));
      throw error;
    } finally {
      this.receiving.delete(partial);
    }
  }

  /** Destroys what is left of a transfer, unless the transfer is still running. */
  async discardAbandoned(partial: string, call: Call): Promise<void> {
    // The first question starts no process, and nearly always settles it.
    const isOurs = (await this.marks.ownSnapshots(partial, call)) && (await this.zfs.find(partial, call))?.isPartial;
    if (isOurs && !this.receiving.has(partial)) await this.destroy(partial, call);
  }

  private async discard(partial: string, call: Call): Promise<void> {
    const dataset = await this.zfs.find(partial, call);
    if (!dataset) return;
    if (!dataset.isPartial) throw new AlreadyExists(`${partial} already exists, and is not Hawser's. Rename it.`);
    await this.destroy(partial, call);
  }

  private async destroy(partial: string, call: Call): Promise<void> {
    await this.zfs.destroySnapshots((await this.marks.ownSnapshots(partial, call)) ?? [], call);
    await this.tombstones.destroyOrTombstone(partial, call);
  }
}

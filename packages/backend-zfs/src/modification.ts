import { type Call, InvalidArgument, type Modification, type Ref, Refused, inject } from '@hawser/sdk';
import { cleanUp } from '@hawser/sdk/util';
import { describeReplica } from './dataset.js';
import type { MutableParameters } from './parameters.js';
import { Zfs } from './zfs.js';

/** Sets the properties that ZFS applies to what is written from then on. */
export class ZfsModification implements Modification<MutableParameters> {
  constructor(@inject(Zfs) private readonly zfs: Zfs) {}

  async modifyParameters(ref: Ref, { compression, recordsize }: MutableParameters, call: Call): Promise<void> {
    const dataset = await this.zfs.volume(ref, call);
    if (dataset.isReplica) throw new Refused(describeReplica(ref));
    if (dataset.isZvol && recordsize !== undefined) {
      throw new InvalidArgument(
        `The parameter "recordsize" is for datasets, and ${ref} is a zvol, whose block size cannot change. Remove it.`,
      );
    }
    // A pool may lack the feature that one of them needs, and a `zfs set` of both would then keep the other.
    if (compression !== undefined) await this.zfs.set(ref, { compression }, call);
    if (recordsize === undefined) return;
    await this.zfs.set(ref, { recordsize }, call).catch(async (error: unknown) => {
      if (compression !== undefined) {
        await cleanUp(call, (cleanUpCall) => this.putBack(ref, dataset.own('compression'), cleanUpCall));
      }
      throw error;
    });
  }

  /** `-S` brings back a value that was received, if there is one. */
  private async putBack(ref: Ref, compression: string | undefined, call: Call): Promise<void> {
    if (compression === undefined) await this.zfs.run(['zfs', 'inherit', '-S', 'compression', ref], call);
    else await this.zfs.set(ref, { compression }, call);
  }
}

import { type Call, type Classes, NotFound, type Ref, inject } from '@hawser/sdk';
import type { Dataset } from './dataset.js';
import { type Key, Keys } from './keys.js';
import { parentOf, splitSnapshot } from './names.js';
import { parameters } from './parameters.js';
import { SnapshotIndex } from './snapshot-index.js';
import { Zfs } from './zfs.js';

type ClassParameters = Readonly<Record<string, string>>;

/** Reads a class back from a dataset's properties. */
export class ZfsClasses implements Classes {
  readonly startsZeroed = true;

  constructor(
    @inject(Zfs) private readonly zfs: Zfs,
    @inject(Keys) private readonly keys: Keys,
    @inject(SnapshotIndex) private readonly index: SnapshotIndex,
  ) {}

  async parametersOf(kind: 'volume' | 'snapshot', ref: Ref, call: Call): Promise<ClassParameters> {
    const dataset = await this.find(kind, ref, call);
    return classOf(dataset, await this.keys.describe(dataset, call));
  }

  async isEncrypted(kind: 'volume' | 'snapshot', ref: Ref, call: Call): Promise<boolean> {
    return (await this.find(kind, ref, call)).text('encryptionroot') !== undefined;
  }

  private find(kind: 'volume' | 'snapshot', ref: Ref, call: Call): Promise<Dataset> {
    return kind === 'volume' ? this.zfs.volume(ref, call) : this.datasetOf(ref, call);
  }

  /** It may be a tombstone, or a clone that was promoted. */
  private async datasetOf(snapshot: Ref, call: Call): Promise<Dataset> {
    for (;;) {
      const found = await this.zfs.withPoolCheck(snapshot, call, () => this.index.byRef(snapshot, call));
      if (!found) throw new NotFound(`The snapshot ${snapshot} does not exist.`);
      // Deleting the volume meanwhile renames it.
      const dataset = await this.zfs.find(splitSnapshot(found.name).dataset, call);
      if (dataset) return dataset;
    }
  }
}

/** What the dataset inherits is left out, and so is a value that no class could give. */
export function classOf(dataset: Dataset, key: Key | undefined): ClassParameters {
  const set = (property: 'compression' | 'dedup' | 'recordsize'): string | undefined =>
    dataset.own(property) ?? dataset.received(property);
  const isThick = dataset.number('reservation') + dataset.number('refreservation') > 0;
  const isRefquota = dataset.number('refquota') > 0 && dataset.number('quota') === 0;
  const properties = {
    compression: set('compression'),
    dedup: set('dedup'),
    recordsize: set('recordsize'),
    volblocksize: dataset.text('volblocksize'),
    encryption: key && dataset.text('encryption'),
    keyformat: key?.isParents === false ? dataset.text('keyformat') : undefined,
    keylocation: key?.isParents === false ? key.location : undefined,
  };
  const poolname = parentOf(dataset.name);
  const valid = Object.entries(properties).flatMap(([name, value]): [string, string][] =>
    value !== undefined && parameters.safeParse({ poolname, [name]: value }).success ? [[name, value]] : [],
  );
  return {
    poolname,
    ...(!dataset.isZvol && { fstype: 'zfs', quotatype: isRefquota ? 'refquota' : 'quota' }),
    // A tombstone has given up its reservation.
    ...(!dataset.isTombstone && { thinprovision: isThick ? 'no' : 'yes' }),
    ...Object.fromEntries(valid),
  };
}

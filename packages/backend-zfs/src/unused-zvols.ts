import { type Call, inject } from '@hawser/sdk';
import { TemporarySnapshots } from './temporary-snapshots.js';
import { Zfs } from './zfs.js';

/** Far more than the metadata of an empty zvol. It keeps the stream short. */
const MOST_BYTES = 2 ** 20;

/** Proves that a zvol has no data. Its size in ZFS cannot, since a small write may take no space of its own. */
export class UnusedZvols {
  constructor(
    @inject(Zfs) private readonly zfs: Zfs,
    @inject(TemporarySnapshots) private readonly temporarySnapshots: TemporarySnapshots,
  ) {}

  async isUnused(name: string, call: Call): Promise<boolean> {
    const zvol = await this.zfs.volume(name, call);
    if (!zvol.isZvol || zvol.text('origin') !== undefined || zvol.text('usedbysnapshots') !== '0') return false;
    if (zvol.number('logicalreferenced') > MOST_BYTES) return false;
    const records = await this.temporarySnapshots.with(name, call, (snapshot) =>
      this.zfs.run(['zfs', 'send', snapshot], call, { pipeTo: ['zstream', 'dump', '-v'] }),
    );
    return showsNoData(records);
  }
}

/** Reads `zstream dump -v` of a whole zvol. Object 1 is its data, and object 2, which is always written, has its size. */
export function showsNoData(records: string): boolean {
  const written = [...records.matchAll(/^WRITE\w* object = (\d+) /gm)].map(([, object]) => object);
  return /^END checksum/m.test(records) && written.length > 0 && written.every((object) => object === '2');
}

import {
  BlockDevices,
  type Call,
  Filesystems,
  InvalidArgument,
  type PoolSpec,
  type Pools,
  Refused,
  inject,
  parseSettings,
  z,
} from '@hawser/sdk';
import { compression } from './parameters.js';
import { assignments, options } from './properties.js';
import { Zfs } from './zfs.js';

const FEWEST_DISKS = { stripe: 1, mirror: 2, raidz: 2, raidz2: 3, raidz3: 4 };

const poolParameters = z.object({
  layout: z.enum(['stripe', 'mirror', 'raidz', 'raidz2', 'raidz3']).optional(),
  ashift: z.number().int().min(9).max(16).optional(),
  compression: compression.optional(),
});

export class ZfsPools implements Pools {
  constructor(
    @inject(Zfs) private readonly zfs: Zfs,
    @inject(BlockDevices) private readonly devices: BlockDevices,
    @inject(Filesystems) private readonly filesystems: Filesystems,
  ) {}

  async createPool({ name, parameters, devices }: PoolSpec, call: Call): Promise<void> {
    const given = parseSettings(poolParameters, parameters, 'pool parameter');
    if ((await this.zfs.states(call)).has(name)) return;
    // A stripe is lost with any one of its disks, and ZFS cannot make it a raidz later.
    if (given.layout === undefined && devices.length > 1) {
      throw new InvalidArgument(`Pool ${name} has several disks, so it needs a "layout": mirror, raidz or stripe.`);
    }
    const layout = given.layout ?? 'stripe';
    if (devices.length < FEWEST_DISKS[layout]) {
      throw new InvalidArgument(`Pool ${name} names too few disks: a ${layout} needs ${FEWEST_DISKS[layout]} or more.`);
    }
    for (const device of devices) await this.requireEmpty(device, call);

    const rootProperties = assignments({ compression: given.compression }).flatMap((assignment) => ['-O', assignment]);
    const settings = ['-m', 'none', ...options({ ashift: given.ashift }), ...rootProperties];
    // Without -f, zpool also refuses a disk that is in use, named twice, or of another size than its mirror.
    const vdev = layout === 'stripe' ? devices : [layout, ...devices];
    await this.zfs.run(['zpool', 'create', ...settings, name, ...vdev], call);
  }

  private async requireEmpty(device: string, call: Call): Promise<void> {
    if (!(await this.devices.inspect(device))) throw new InvalidArgument(`This node has no disk ${device}.`);
    const contents = await this.filesystems.probe(device, call);
    if (contents === undefined) return;
    throw new Refused(
      `${device} is not empty: it holds ${contents}. No pool was made. If nothing on it is needed, clear it with wipefs.`,
    );
  }
}

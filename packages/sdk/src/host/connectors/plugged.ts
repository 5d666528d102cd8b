import type { Call } from '../../contracts/call.js';
import type { PluggedDisk } from '../../contracts/remote-disk.js';
import type { AttachmentFault } from '../../contracts/volume-manager.js';
import { Unavailable, Unsupported } from '../../errors.js';
import type { HostSystem } from './host-system.js';
import { describeIdentity, identityOf, matches } from './identity.js';
import type { Device } from './sysfs.js';
import { type Transport, awaitDevice, nvmeFault, scsiFault } from './transport.js';

const WHOLE_DISK = /^(sd[a-z]+|vd[a-z]+|nvme\d+n\d+)$/;

/** A disk that something else plugs in and out. Its device is never removed, since nothing would bring it back. */
export class PluggedTransport implements Transport {
  constructor(
    private readonly host: HostSystem,
    private readonly disk: PluggedDisk,
  ) {}

  async discover(call: Call): Promise<Device> {
    const device = await awaitDevice(async () => {
      const found = await this.find();
      if (!found) return undefined;
      // It may be left over from an earlier use of its address.
      await this.rescan(found, call);
      return (await this.isWanted(found)) ? found : undefined;
    }, call);
    if (device) return device;
    throw new Unavailable(
      `No disk with ${describeIdentity(this.disk)} has appeared. Check that it is attached to this machine. ` +
        'A virtio disk shows only the first 20 characters of its serial.',
    );
  }

  async fault({ name }: Device): Promise<AttachmentFault | undefined> {
    if (name.startsWith('vd')) return undefined;
    const state = await this.host.sysfs.text(`block/${name}/device/state`);
    if (name.startsWith('sd')) return scsiFault(state);
    const [controller] = await this.controllersOf(name);
    return nvmeFault(controller && (await this.host.sysfs.text(`${controller}/state`)));
  }

  /** A virtio disk takes its new size by itself. */
  async rescan({ name }: Device, call: Call): Promise<void> {
    if (name.startsWith('sd')) await this.host.tell(`block/${name}/device/rescan`, '1', call);
    if (!name.startsWith('nvme')) return;
    for (const controller of await this.controllersOf(name)) {
      await this.host.tell(`${controller}/rescan_controller`, '1', call);
    }
  }

  private async find(): Promise<Device | undefined> {
    const { sysfs } = this.host;
    const found = [];
    for (const device of await sysfs.devices(await sysfs.list('block', WHOLE_DISK))) {
      if (await this.isWanted(device)) found.push(device);
    }
    if (found.length <= 1) return found[0];
    throw new Unsupported(
      `${found.map(({ name }) => `/dev/${name}`).join(' and ')} each have ${describeIdentity(this.disk)}. If they are ` +
        'paths to one disk, leave only one, since multipath is not supported. Otherwise give the WWN.',
    );
  }

  private async isWanted(device: Device): Promise<boolean> {
    const { sysfs } = this.host;
    return matches(await identityOf(sysfs, device), this.disk) && !(await this.fault(device)) && sysfs.hasSize(device);
  }

  /** The parent of a namespace is its controller, or with native multipath its subsystem, which links to those. */
  private async controllersOf(name: string): Promise<string[]> {
    const parent = `block/${name}/device`;
    const linked = await this.host.sysfs.list(parent, /^nvme\d+$/);
    return linked.length > 0 ? linked.map((controller) => `${parent}/${controller}`) : [parent];
  }
}

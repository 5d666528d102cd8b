import type { Call } from '../../contracts/call.js';
import type { IscsiDisk } from '../../contracts/remote-disk.js';
import type { AttachmentFault } from '../../contracts/volume-manager.js';
import { InUse, Refused, Unavailable } from '../../errors.js';
import type { DeviceUsers } from './device-users.js';
import type { HostSystem } from './host-system.js';
import { describeIdentity, identityOf, matches } from './identity.js';
import type { IscsiTarget } from './iscsi-target.js';
import type { Device } from './sysfs.js';
import { type Transport, awaitDevice, keyOf, scsiFault, sessionOf } from './transport.js';

/** One LUN of an iSCSI target. */
export class IscsiTransport implements Transport {
  readonly slot: NonNullable<Transport['slot']>;

  constructor(
    private readonly host: HostSystem,
    private readonly users: DeviceUsers,
    private readonly disk: IscsiDisk,
    readonly target: IscsiTarget,
  ) {
    const name = `LUN ${disk.lun} of ${keyOf(target)}`;
    this.slot = { name, occupant: () => this.occupant(), clear: (call) => this.clear(call) };
  }

  async discover(call: Call): Promise<Device> {
    // A scan passes over a LUN that has a device, even if the target has since put another disk there.
    const earlier = await this.occupant();
    if (earlier) {
      await this.rescan(earlier, call);
      if (!(await this.fault(earlier)) && (await this.host.sysfs.hasSize(earlier))) return earlier;
      const use = await this.users.of([earlier], call);
      if (use) throw new InUse(`${this.slot.name} has a stale device on this node, and ${use}. Stop what uses it.`);
    }
    await this.clear(call);

    const device = await awaitDevice(() => this.scan(call), call);
    if (!device) {
      throw new Unavailable(
        `${this.slot.name} has not appeared. Check that the target is up, and maps it to this node.`,
      );
    }
    const found = await identityOf(this.host.sysfs, device);
    if (matches(found, this.disk)) return device;
    throw new Refused(
      `${this.slot.name} has ${describeIdentity(found)}, not ${describeIdentity(this.disk)}, so it is left alone. ` +
        'Check which volume the target maps there.',
    );
  }

  async fault(device: Device): Promise<AttachmentFault | undefined> {
    const { sysfs } = this.host;
    const fault = scsiFault(await sysfs.text(`block/${device.name}/device/state`));
    if (fault?.state === 'dead' || matches(await identityOf(sysfs, device), this.disk)) return fault;
    return { state: 'dead', problem: `${this.slot.name} has become another disk.` };
  }

  /** The kernel reads the size and the identity again. */
  rescan({ name }: Device, call: Call): Promise<void> {
    return this.host.tell(`block/${name}/device/rescan`, '1', call);
  }

  private async scan(call: Call): Promise<Device | undefined> {
    const unit = await this.unit();
    if (!unit) throw new Unavailable(`The session with ${keyOf(this.target)} has ended. Try again.`);
    if (!(await this.host.sysfs.instance(unit.folder))) {
      const [host, ...rest] = unit.address.split(':');
      await this.host.tell(`class/scsi_host/host${host}/scan`, rest.join(' '), call);
    }
    const device = await this.occupant();
    return device && (await this.host.sysfs.hasSize(device)) ? device : undefined;
  }

  private async occupant(): Promise<Device | undefined> {
    const { sysfs } = this.host;
    const unit = await this.unit();
    return unit && (await sysfs.devices(await sysfs.list(`${unit.folder}/block`)))[0];
  }

  private async clear(call: Call): Promise<void> {
    const { sysfs } = this.host;
    const { address, folder } = (await this.unit()) ?? {};
    if (!folder || !(await sysfs.instance(folder))) return;
    // Deleting a disk, even an offline one, flushes its target's cache, which waits out the outage if the target has just
    // died. So the kernel is told that there is no cache. The disk goes offline first, so that it is never used like that.
    if ((await sysfs.text(`${folder}/state`)) === 'running') await this.host.tell(`${folder}/state`, 'offline', call);
    await this.host.tell(`class/scsi_disk/${address}/cache_type`, 'temporary write through', call);
    await this.host.tell(`${folder}/delete`, '1', call);
    if (await sysfs.instance(folder)) throw new InUse(`The kernel is still removing ${this.slot.name}. Try again.`);
  }

  /** Where the kernel has the LUN, or would have it. */
  private async unit(): Promise<{ address: string; folder: string } | undefined> {
    const session = await sessionOf(this.target);
    const address = session && `${await this.target.scsiAddress(session)}:${this.disk.lun}`;
    return address === undefined ? undefined : { address, folder: `bus/scsi/devices/${address}` };
  }
}

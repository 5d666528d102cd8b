import { lookup } from 'node:dns/promises';
import { join } from 'node:path';
import { inject } from '../../backend/inject.js';
import type { Finding } from '../../contracts/abilities.js';
import { type Call, withSignal } from '../../contracts/call.js';
import type { Initiator } from '../../contracts/node-inventory.js';
import type { IscsiDisk, NvmeDisk, RemoteDisk } from '../../contracts/remote-disk.js';
import type { AttachmentFault, Ref } from '../../contracts/volume-manager.js';
import { InUse, InvalidArgument, Refused, Timeout, Unavailable, Unsupported, messageOf } from '../../errors.js';
import { FORMAT_VERSION } from '../../store/records.js';
import { canonicalJson } from '../../util/digest.js';
import { KeyedLock } from '../../util/keyed-lock.js';
import { abortable, withTimeout } from '../../util/time.js';
import { Machine } from '../machine.js';
import { StateDir } from '../state-dir.js';
import type { Connectors } from './connectors.js';
import { DeviceUsers } from './device-users.js';
import { type Portal, formatPortal, parseDisk, parsePortal } from './disk-schema.js';
import { HostSystem } from './host-system.js';
import { IscsiTarget, checkIscsi, initiatorName } from './iscsi-target.js';
import { IscsiTransport } from './iscsi.js';
import { Logins, refuseOtherInitiator } from './logins.js';
import { NvmeTransport, checkNvme, hostNqn } from './nvme.js';
import { PluggedTransport } from './plugged.js';
import { type Connection, RecordFiles, connectionSchema, loginSchema } from './records.js';
import type { Device } from './sysfs.js';
import { type Transport, keyOf } from './transport.js';

const DEFAULT_PORTS = { iscsi: 3260, nvme: 4420 };
const FLUSH_MS = 20_000;
const MULTIPATH =
  "Multipath is not supported: blacklist these disks in the host's multipath.conf, and run `multipath -F`.";

/** Connects with the host's own initiators. It keeps the records and the locks, and each transport knows its kernel driver. */
export class HostConnectors implements Connectors {
  private readonly connections: RecordFiles<Connection>;
  private readonly logins: Logins;
  /** Memory is enough, since only one process has the node's part of a data folder. */
  private readonly locks = new KeyedLock<Ref>();

  constructor(
    @inject(HostSystem) private readonly host: HostSystem,
    @inject(DeviceUsers) private readonly users: DeviceUsers,
    @inject(Machine) private readonly machine: Machine,
    @inject(StateDir) state: StateDir,
  ) {
    this.connections = new RecordFiles(join(state.path, 'connections'), connectionSchema);
    this.logins = new Logins(new RecordFiles(join(state.path, 'logins'), loginSchema), machine.bootId, users);
  }

  async initiator(): Promise<Initiator> {
    const [iqn, nqn] = [await initiatorName(this.host), await hostNqn(this.host)];
    return { ...(iqn && { iqn }), ...(nqn && { nqn }) };
  }

  async checkSetup(kind: RemoteDisk['kind'], call: Call): Promise<readonly Finding[]> {
    if (kind === 'disk') return [];
    return kind === 'iscsi' ? checkIscsi(this.host, call) : checkNvme(this.host, call);
  }

  async connect(ref: Ref, given: RemoteDisk, { readOnly }: { readOnly: boolean }, call: Call): Promise<string> {
    const wanted = parseDisk(given);
    const earlier = await this.connections.get(ref);
    const kept = earlier && isSameDisk(earlier.disk, wanted) && (await this.deviceOf(earlier));
    if (kept && (await this.transportOf(earlier.disk).fault(kept))?.state !== 'dead') {
      // multipathd often takes a new disk only after the first attempt has found it.
      await this.refuseMultipathed(kept);
      return this.handOut({ ...earlier, readOnly }, kept, call);
    }
    await this.disconnect(ref, call);

    const failure = (await this.checkSetup(wanted.kind, call)).find(({ status }) => status === 'failure');
    if (failure) throw new Refused(`${failure.detail} ${failure.remedy}`);
    const disk = wanted.kind === 'disk' ? wanted : { ...wanted, portal: await this.resolvePortal(wanted, call) };
    const transport = this.transportOf(disk);
    return this.locked(ref, transport, call, async () => {
      const { slot, target } = transport;
      const others = await this.othersThan(ref);
      const rival = slot && others.find((other) => this.transportOf(other.disk).slot?.name === slot.name);
      if (rival) throw new InUse(`On this node, ${slot.name} is still volume ${rival.ref}. Detach that one first.`);

      const { bootId } = this.machine;
      const record: Connection = { version: FORMAT_VERSION, bootId, ref, disk: withoutSecrets(disk), readOnly };
      await this.connections.put(ref, record);
      if (target) await this.logins.open(target, call);
      const device = await transport.discover(call);
      await this.refuseTaken(device, others, call);
      return this.handOut(record, device, call);
    });
  }

  async find(ref: Ref): Promise<string | undefined> {
    const device = await this.deviceOf(await this.connections.get(ref));
    return device && `/dev/${device.name}`;
  }

  async disconnect(ref: Ref, call: Call): Promise<void> {
    const record = await this.connections.get(ref);
    if (!record) return this.connections.remove(ref);
    const transport = this.transportOf(record.disk);
    await this.locked(ref, transport, call, async () => {
      const { slot, target } = transport;
      const own = await this.deviceOf(record);
      const isCurrent = record.bootId === this.machine.bootId;
      // A device that was never handed out is removed too, unless someone else uses it.
      const device = own ?? (isCurrent ? await slot?.occupant() : undefined);
      const use = device && (await this.users.of([device], call));
      if (own && use) {
        const remedy = (await this.users.isMultipathed(own)) ? MULTIPATH : 'Stop what uses it, and try again.';
        throw new InUse(`Volume ${ref} cannot be disconnected, since ${use}. ${remedy}`);
      }
      if (isCurrent && !use) await slot?.clear(call);

      const targets = (await this.othersThan(ref)).map((other) => this.transportOf(other.disk).target);
      if (target && !targets.some((other) => other && keyOf(other) === keyOf(target))) {
        await this.logins.close(target, call);
      }
      if (own && (await this.host.sysfs.has(own))) await this.leaveBehind(own, record, call);
      await this.connections.remove(ref);
    });
  }

  async rescan(ref: Ref, call: Call): Promise<void> {
    const record = await this.connections.get(ref);
    const device = await this.deviceOf(record);
    if (!record || !device) return;
    const transport = this.transportOf(record.disk);
    await transport.rescan(device, call);
    // Older kernels forget the flag at a rescan.
    if (record.readOnly) await this.setReadOnly(device, true, call);
    const fault = await transport.fault(device);
    if (fault) throw new Unavailable(`Volume ${ref} cannot take a new size. ${fault.problem}`);
  }

  async check(ref: Ref): Promise<AttachmentFault | undefined> {
    const record = await this.connections.get(ref);
    if (!record?.device) return undefined;
    const device = await this.deviceOf(record);
    if (!device) return { state: 'dead', problem: `Its disk, /dev/${record.device.name}, has gone from this node.` };
    const fault = await this.transportOf(record.disk).fault(device);
    if (fault) return fault;
    if (!(await this.host.sysfs.hasSize(device)))
      return { state: 'dead', problem: 'Its storage has withdrawn the disk.' };
    if (record.readOnly || !(await this.isReadOnly(device))) return undefined;
    return { state: 'stuck', problem: `Its disk, /dev/${device.name}, has become read-only.` };
  }

  private async refuseTaken(device: Device, others: readonly Connection[], call: Call): Promise<void> {
    const path = `/dev/${device.name}`;
    const rival = others.find((other) => other.device?.instance === device.instance);
    if (rival) throw new InUse(`${path} is already volume ${rival.ref}. Each volume needs an identity of its own.`);
    await this.refuseMultipathed(device);
    const claim = await this.users.claimOn(device, call);
    if (claim) throw new InUse(`The disk is left alone, since ${claim}, and not by this driver. Stop what uses it.`);
  }

  private async refuseMultipathed(device: Device): Promise<void> {
    if (await this.users.isMultipathed(device))
      throw new Unsupported(`dm-multipath has claimed /dev/${device.name}. ${MULTIPATH}`);
  }

  private async handOut(record: Connection, device: Device, call: Call): Promise<string> {
    const { target } = this.transportOf(record.disk);
    if (target) await refuseOtherInitiator(target);
    await this.connections.put(record.ref, { ...record, device });
    await this.setReadOnly(device, record.readOnly, call);
    if ((await this.isReadOnly(device)) === record.readOnly) return `/dev/${device.name}`;
    throw new Refused(`The storage offers volume ${record.ref} only for reading. Let this node write to it there.`);
  }

  /** A device that stays must have nothing left to write. Its last user may still be waiting in `close`. */
  private async leaveBehind(device: Device, { disk, readOnly }: Connection, call: Call): Promise<void> {
    if ((await this.transportOf(disk).fault(device))?.state === 'dead') return;
    if (readOnly) return this.setReadOnly(device, false, call);
    await withTimeout(FLUSH_MS, call.signal, (signal) =>
      abortable(this.blockdev('--flushbufs', device, withSignal(call, signal)), signal),
    ).catch((cause: unknown) => {
      if (!(cause instanceof Timeout)) throw cause;
      throw new InUse(`Writes to /dev/${device.name} still wait for its storage. Try again later.`, { cause });
    });
  }

  private async isReadOnly({ name }: Device): Promise<boolean> {
    return (await this.host.sysfs.text(`block/${name}/ro`)) === '1';
  }

  private async setReadOnly(device: Device, readOnly: boolean, call: Call): Promise<void> {
    if (readOnly || (await this.isReadOnly(device)))
      await this.blockdev(readOnly ? '--setro' : '--setrw', device, call);
  }

  private async blockdev(action: string, { name }: Device, call: Call): Promise<void> {
    await this.host.run(['blockdev', action, `/dev/${name}`], call);
  }

  private async deviceOf(record: Connection | undefined): Promise<Device | undefined> {
    if (record?.bootId !== this.machine.bootId || !record.device) return undefined;
    return (await this.host.sysfs.has(record.device)) ? record.device : undefined;
  }

  private async othersThan(ref: Ref): Promise<Connection[]> {
    return (await this.connections.all()).filter((one) => one.ref !== ref && one.bootId === this.machine.bootId);
  }

  private locked<T>(ref: Ref, { target }: Transport, call: Call, work: () => Promise<T>): Promise<T> {
    return this.locks.run(ref, target ? [{ key: target.name }] : [], call.signal, work);
  }

  private transportOf(disk: RemoteDisk): Transport {
    if (disk.kind === 'disk') return new PluggedTransport(this.host, disk);
    if (disk.kind === 'nvme') return new NvmeTransport(this.host, disk, portalOf(disk));
    return new IscsiTransport(this.host, this.users, disk, new IscsiTarget(this.host, disk, portalOf(disk)));
  }

  /** The kernel knows a session by its address, and the host may not know the names that a pod does. */
  private async resolvePortal(disk: IscsiDisk | NvmeDisk, call: Call): Promise<string> {
    const { host, port } = portalOf(disk);
    const addresses = await abortable(lookup(host, { all: true }), call.signal).catch((cause: unknown) => {
      throw new Unavailable(`The portal ${host} has no address (${messageOf(cause)}). Check its name.`, { cause });
    });
    const portals = addresses.map(({ address }) => formatPortal({ host: address, port }));
    const sessions = (await this.transportOf(disk).target?.sessions()) ?? [];
    return sessions.find(({ portal }) => portals.includes(portal))?.portal ?? portals[0] ?? disk.portal;
  }
}

function portalOf({ kind, portal }: IscsiDisk | NvmeDisk): Portal {
  const parsed = parsePortal(portal, DEFAULT_PORTS[kind]);
  if (!parsed) throw new InvalidArgument(`"${portal}" is not a portal.`);
  return parsed;
}

function withoutSecrets(disk: RemoteDisk): RemoteDisk {
  return disk.kind === 'iscsi' ? { ...disk, chap: undefined } : disk;
}

/** A portal's name may have another address by now. */
function isSameDisk(one: RemoteDisk, other: RemoteDisk): boolean {
  const essence = (disk: RemoteDisk): string => canonicalJson({ ...withoutSecrets(disk), portal: undefined });
  return essence(one) === essence(other);
}

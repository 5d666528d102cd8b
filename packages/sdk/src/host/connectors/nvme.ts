import type { Finding } from '../../contracts/abilities.js';
import type { Call } from '../../contracts/call.js';
import type { NvmeDisk } from '../../contracts/remote-disk.js';
import type { AttachmentFault } from '../../contracts/volume-manager.js';
import { Unavailable, Unsupported } from '../../errors.js';
import { CommandFailed } from '../executor.js';
import { type Portal, bareHex, formatPortal } from './disk-schema.js';
import { type HostSystem, finding } from './host-system.js';
import type { Device } from './sysfs.js';
import {
  OUTAGE_SECONDS,
  type Session,
  type Target,
  type Transport,
  awaitDevice,
  keyOf,
  nvmeFault,
  sessionOf,
} from './transport.js';

/** One namespace of an NVMe subsystem. The kernel gives each namespace a device for as long as it is connected. */
export class NvmeTransport implements Transport, Target {
  /** The kernel shows a controller from the moment that `nvme` asks for it. */
  readonly lateMs = 1000;
  readonly target: Target = this;
  readonly name: string;
  readonly portal: string;

  constructor(
    private readonly host: HostSystem,
    private readonly disk: NvmeDisk,
    private readonly address: Portal,
  ) {
    this.name = disk.nqn;
    this.portal = formatPortal(address);
  }

  initiator(): Promise<string | undefined> {
    return hostNqn(this.host);
  }

  async sessions(): Promise<Session[]> {
    const { sysfs } = this.host;
    const sessions = [];
    for (const name of await sysfs.list('class/nvme')) {
      if ((await sysfs.text(`class/nvme/${name}/subsysnqn`)) !== this.name) continue;
      const address = (await sysfs.text(`class/nvme/${name}/address`)) ?? '';
      const [, host = address, port] = /^traddr=([^,]+),trsvcid=(\d+)/.exec(address) ?? [];
      const instance = await sysfs.instance(`class/nvme/${name}`);
      const initiator = await sysfs.text(`class/nvme/${name}/hostnqn`);
      if (instance)
        sessions.push({ name, instance, initiator, portal: formatPortal({ host, port: Number(port ?? 0) }) });
    }
    return sessions;
  }

  async devices({ name }: Session): Promise<Device[]> {
    // With native multipath, nvme0c1n2 is the hidden path by which controller 1 reaches nvme0n2.
    const paths = await this.host.sysfs.list(`class/nvme/${name}`, /^nvme\d+(c\d+)?n\d+$/);
    return this.host.sysfs.devices(paths.map((path) => path.replace(/c\d+/, '')));
  }

  async logIn(call: Call): Promise<boolean> {
    await this.refuseOtherPaths();
    await this.host.loadModule('nvme_tcp', call);
    const options = Object.entries({
      transport: 'tcp',
      traddr: this.address.host,
      trsvcid: this.address.port,
      nqn: this.name,
      hostnqn: await this.initiator(),
      'reconnect-delay': 5,
      'ctrl-loss-tmo': OUTAGE_SECONDS,
    }).map(([name, value]) => `--${name}=${value}`);
    try {
      await call.step(`connecting to ${keyOf(this)}`, () => this.host.run(['nvme', 'connect', ...options], call));
      return true;
    } catch (cause) {
      if (!(cause instanceof CommandFailed)) throw cause;
      const reason = cause.result.stderr.trim().replaceAll('\n', '; ');
      if (/already (connected|in progress)/.test(reason)) return false;
      const remedy =
        "Check that this node reaches the portal, and that the subsystem exists and admits the node's NQN.";
      throw new Unavailable(`Connecting to ${keyOf(this)} failed (${reason}). ${remedy}`, { cause });
    }
  }

  /** `nvme disconnect` does just this, but may first query every namespace of the node, and hides a failure. */
  async logOut({ name, instance }: Session, call: Call): Promise<void> {
    await this.host.tell(`class/nvme/${name}/delete_controller`, '1', call);
    const gone = async (): Promise<boolean> => (await this.host.sysfs.instance(`class/nvme/${name}`)) !== instance;
    if (!(await gone())) throw new Unavailable(`The kernel is still disconnecting from ${keyOf(this)}. Try again.`);
  }

  async discover(call: Call): Promise<Device> {
    await this.refuseOtherPaths();
    const device = await awaitDevice(async () => {
      const session = await sessionOf(this);
      if (!session) throw new Unavailable(`The connection to ${keyOf(this)} has ended. Try again.`);
      for (const one of await this.devices(session)) if (await this.isWanted(one, call)) return one;
      // One scan drops a namespace whose id has gone to another disk, and only the next one adds that disk.
      await this.rescan(undefined, call);
      return undefined;
    }, call);
    if (device) return device;
    const ids = [this.disk.uuid && `UUID ${this.disk.uuid}`, this.disk.nguid && `NGUID ${this.disk.nguid}`];
    throw new Unavailable(
      `${keyOf(this)} shows no namespace with ${ids.filter(Boolean).join(' and ')}. Check that it is up, and maps the ` +
        'namespace to this node.',
    );
  }

  async fault(): Promise<AttachmentFault | undefined> {
    const session = await sessionOf(this);
    return nvmeFault(session && (await this.host.sysfs.text(`class/nvme/${session.name}/state`)));
  }

  async rescan(_device: Device | undefined, call: Call): Promise<void> {
    const session = await sessionOf(this);
    if (session) await this.host.tell(`class/nvme/${session.name}/rescan_controller`, '1', call);
  }

  private async isWanted(device: Device, call: Call): Promise<boolean> {
    const { sysfs } = this.host;
    const ids = [];
    for (const kind of ['uuid', 'nguid'] as const) {
      const id = this.disk[kind];
      if (id === undefined) continue;
      if (bareHex((await sysfs.text(`block/${device.name}/${kind}`)) ?? '') !== id) return false;
      ids.push(id);
    }
    if ((await this.fault()) || !(await sysfs.hasSize(device))) return false;
    // sysfs has what the last scan found, and nothing says when a scan has ended. So the subsystem is asked as well.
    const answer = await this.host.run(['nvme', 'ns-descs', `/dev/${device.name}`], call).catch((error: unknown) => {
      if (!(error instanceof CommandFailed)) throw error;
      call.log.debug(error.message);
    });
    return ids.some((id) => bareHex(answer?.stdout ?? '').includes(id));
  }

  private async refuseOtherPaths(): Promise<void> {
    const sessions = await this.sessions();
    if (sessions.length <= 1 && sessions.every(({ portal }) => portal === this.portal)) return;
    throw new Unsupported(
      `This node reaches ${this.name} through ${sessions.map(({ name, portal }) => `${name} at ${portal}`).join(' and ')}, ` +
        `and multipath is not supported. Leave it only one connection, at ${this.portal}.`,
    );
  }
}

export async function hostNqn(host: HostSystem): Promise<string | undefined> {
  return /^\S+/.exec((await host.readFile('/etc/nvme/hostnqn')) ?? '')?.[0];
}

export async function checkNvme(host: HostSystem, call: Call): Promise<Finding[]> {
  return [
    await host.checkProgram('nvme', 'nvme-cli'),
    await host.checkModule('nvme_tcp', call),
    finding('NVMe host name', await hostNqn(host), {
      detail: 'The host has no /etc/nvme/hostnqn.',
      remedy: 'Run `nvme gen-hostnqn >/etc/nvme/hostnqn` there.',
    }),
  ];
}

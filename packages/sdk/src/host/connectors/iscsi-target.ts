import type { Finding } from '../../contracts/abilities.js';
import type { Call } from '../../contracts/call.js';
import type { IscsiDisk } from '../../contracts/remote-disk.js';
import { PermissionDenied, Unavailable } from '../../errors.js';
import { poll } from '../../util/time.js';
import { CommandFailed } from '../executor.js';
import { type Portal, formatPortal } from './disk-schema.js';
import { type HostSystem, finding } from './host-system.js';
import type { Device } from './sysfs.js';
import { OUTAGE_SECONDS, type Session, type Target, keyOf } from './transport.js';

const LOGIN_SECONDS = 10;

/** Exit codes of iscsiadm. */
const [NO_SUCH_SESSION, BUSY, SESSION_EXISTS, NOTHING_FOUND, NOT_AUTHORIZED, RECONNECTING] = [2, 9, 15, 21, 24, 32];

/**
 * iscsiadm takes a secret only as an argument or from its database, and hands the whole record to iscsid. So it gets a
 * database of one record, in memory, that no other process sees and that ends with it. That also leaves nothing to log in
 * with at boot, and the host's own records untouched. Distributions have the database in either folder.
 */
const WITH_PRIVATE_DATABASE = `
  record=$(cat); file=$1; shift
  for database in /etc/iscsi /var/lib/iscsi; do
    [ -d $database ] || continue
    mount -t tmpfs -o mode=700 hawser $database
    mkdir -p "$database/nodes/\${file%/*}"
    printf '%s\\n' "$record" >"$database/nodes/$file"
  done
  exec "$@"`;

/** An iSCSI target, through the host's open-iscsi. */
export class IscsiTarget implements Target {
  /** iscsid goes on without iscsiadm, and may begin a last attempt just before its time is up. */
  readonly lateMs = (2 * LOGIN_SECONDS + 3) * 1000;
  readonly name: string;
  readonly portal: string;

  constructor(
    private readonly host: HostSystem,
    private readonly disk: IscsiDisk,
    private readonly address: Portal,
  ) {
    this.name = disk.iqn;
    this.portal = formatPortal(address);
  }

  initiator(): Promise<string | undefined> {
    return initiatorName(this.host);
  }

  async sessions(): Promise<Session[]> {
    const { sysfs } = this.host;
    const sessions = [];
    for (const name of await sysfs.list('class/iscsi_session')) {
      if ((await sysfs.text(`class/iscsi_session/${name}/targetname`)) !== this.name) continue;
      // The plain `address` changes when the target redirects, and cannot be read during an outage.
      const connection = `class/iscsi_connection/${name.replace('session', 'connection')}:0`;
      const host = (await sysfs.text(`${connection}/persistent_address`)) ?? '';
      const port = Number(await sysfs.text(`${connection}/persistent_port`));
      const instance = await sysfs.instance(`class/iscsi_session/${name}`);
      const initiator = await sysfs.text(`class/iscsi_session/${name}/initiatorname`);
      if (instance) sessions.push({ name, instance, initiator, portal: formatPortal({ host, port }) });
    }
    return sessions;
  }

  async devices(session: Session): Promise<Device[]> {
    const { sysfs } = this.host;
    const units = await sysfs.list('class/scsi_device', new RegExp(`^${await this.scsiAddress(session)}:`));
    const names = await Promise.all(units.map((unit) => sysfs.list(`class/scsi_device/${unit}/device/block`)));
    return sysfs.devices(names.flat());
  }

  /** `HOST:CHANNEL:TARGET`, with which the addresses of its LUNs begin. */
  async scsiAddress({ name }: Session): Promise<string> {
    const { sysfs } = this.host;
    const host = /\/host(\d+)\/session\d+\//.exec((await sysfs.resolve(`class/iscsi_session/${name}`)) ?? '')?.[1];
    const target = await sysfs.text(`class/iscsi_session/${name}/target_id`);
    if (host && target) return `${host}:0:${target}`;
    throw new Unavailable(`The session with ${keyOf(this)} has just ended. Try again.`);
  }

  async logIn(call: Call): Promise<boolean> {
    await this.host.loadModule('iscsi_tcp', call);
    const record = nodeRecord(this.disk, this.address, (await this.host.readFile('/etc/iscsi/iscsid.conf')) ?? '');
    // iscsid would use the name that the file had when it started.
    const input = `${record}iface.initiatorname = ${await this.initiator()}\n`;
    const file = `${this.name}/${this.address.host},${this.address.port}`;
    const login = ['iscsiadm', '--mode=node', `--targetname=${this.name}`, `--portal=${this.portal}`, '--login'];
    try {
      // As a slave, the namespace keeps no filesystem busy that the host unmounts meanwhile.
      const unshare = ['unshare', '--mount', '--propagation=slave', 'sh', '-ec', WITH_PRIVATE_DATABASE, 'sh'] as const;
      await call.step(`logging in to ${keyOf(this)}`, () =>
        this.host.run([...unshare, file, ...login], call, { input }),
      );
      return true;
    } catch (cause) {
      if (!(cause instanceof CommandFailed)) throw cause;
      const { exitCode, stderr } = cause.result;
      if (exitCode === SESSION_EXISTS) return false;
      if (exitCode === NOT_AUTHORIZED) {
        const remedy = "Check the CHAP account, and that the target admits this node's initiator name.";
        throw new PermissionDenied(`${keyOf(this)} refused the login. ${remedy}`, { cause });
      }
      const reason = /reported error \((.*)\)/.exec(stderr)?.[1] ?? stderr.trim();
      const remedy =
        "Check that this node reaches the portal, and that the target exists and admits the node's initiator name.";
      throw new Unavailable(`Logging in to ${keyOf(this)} failed (${reason}). ${remedy}`, { cause });
    }
  }

  async logOut({ name, instance }: Session, call: Call): Promise<void> {
    const logout = ['iscsiadm', '--mode=session', `--sid=${name.replace('session', '')}`, '--logout'] as const;
    const end = performance.now() + this.lateMs;
    const attempt = async (): Promise<{ exitCode?: number } | undefined> => {
      try {
        return await this.host.run(logout, call, { accept: [NO_SUCH_SESSION, NOTHING_FOUND, RECONNECTING] });
      } catch (error) {
        if (!(error instanceof CommandFailed)) throw error;
        // iscsid ends a session whose login fails, and iscsiadm then reports only that it cannot read sysfs.
        if (!(await this.sessions()).some((session) => session.instance === instance)) return {};
        // iscsid refuses while it is still busy with a login or logout whose iscsiadm was killed.
        if (error.result.exitCode === BUSY && performance.now() < end) return undefined;
        throw error;
      }
    };
    const { exitCode } = await poll(attempt, call.signal);
    if (exitCode !== RECONNECTING) return;
    // The volume's device has gone by now, so this need not keep it from another node.
    call.log.warn(`This node stays logged in to ${keyOf(this)}: iscsid has restarted, and cannot reach the target.`);
  }
}

/** The host's defaults, such as digests and queue depths, and then what Hawser relies on. The last line of a name wins. */
export function nodeRecord({ iqn, chap }: IscsiDisk, { host, port }: Portal, iscsidConf: string): string {
  const settings = {
    name: iqn,
    startup: 'manual',
    'conn[0].address': host,
    'conn[0].port': port,
    'conn[0].timeo.login_timeout': LOGIN_SECONDS,
    // Without pings, a target that has gone silent is noticed only when a command times out.
    'conn[0].timeo.noop_out_interval': 5,
    'conn[0].timeo.noop_out_timeout': 5,
    'session.initial_login_retry_max': 1,
    'session.nr_sessions': 1,
    // Otherwise every LUN of the target gets a device, which stays when the LUN's number goes to another volume.
    'session.scan': 'manual',
    'session.timeo.replacement_timeout': OUTAGE_SECONDS,
    ...(chap && {
      'session.auth.authmethod': 'CHAP',
      'session.auth.username': chap.username,
      'session.auth.password': chap.password,
    }),
  };
  const defaults = iscsidConf.split('\n').filter((line) => /^\s*node\./.test(line));
  return [...defaults, ...Object.entries(settings).map(([name, value]) => `node.${name} = ${value}`), ''].join('\n');
}

export async function initiatorName(host: HostSystem): Promise<string | undefined> {
  return /^\s*InitiatorName\s*=[ \t]*(\S+)/m.exec((await host.readFile('/etc/iscsi/initiatorname.iscsi')) ?? '')?.[1];
}

export async function checkIscsi(host: HostSystem, call: Call): Promise<Finding[]> {
  // systemd may be the one that listens, and then starts iscsid when it is needed.
  const listens = (await host.readFile('/proc/1/net/unix'))?.includes('@ISCSIADM_ABSTRACT_NAMESPACE');
  return [
    await host.checkProgram('iscsiadm', 'open-iscsi'),
    await host.checkModule('iscsi_tcp', call),
    finding('iscsid', listens && 'It listens.', {
      detail: 'iscsid does not run on the host.',
      remedy: 'Run `systemctl enable --now iscsid` there.',
    }),
    finding('iSCSI initiator name', await initiatorName(host), {
      detail: 'The host has no InitiatorName in /etc/iscsi/initiatorname.iscsi.',
      remedy: 'Put a name from `iscsi-iname` there.',
    }),
  ];
}

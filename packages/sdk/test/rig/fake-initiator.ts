import { existsSync, mkdirSync, mkdtempSync, readFileSync, readdirSync, renameSync, rmSync } from 'node:fs';
import { symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join, relative } from 'node:path';
import { DeviceUsers } from '../../src/host/connectors/device-users.js';
import { HostConnectors } from '../../src/host/connectors/host-connectors.js';
import { HostSystem } from '../../src/host/connectors/host-system.js';
import { type Device, Sysfs } from '../../src/host/connectors/sysfs.js';
import { type Command, CommandFailed, type RunOptions } from '../../src/host/executor.js';

export const IQN = 'iqn.2001-04.com.example:a';
export const NQN = 'nqn.2014-08.com.example:a';
export const ADDRESS = '127.0.0.1';

const SESSION = 'class/iscsi_session/session1';
const CONTROLLER = 'class/nvme/nvme0';

/** A host whose sysfs is a folder, and whose programs only change that folder. It knows one target of each kind. */
export class FakeInitiator {
  readonly root = mkdtempSync(join(tmpdir(), 'initiator-'));
  readonly state = join(this.root, 'state');
  /** The serial of each LUN, and the UUID of each namespace, as the storage has them now. */
  readonly luns = new Map<number, string>();
  readonly namespaces = new Map<number, string>();
  /** The names of the devices that someone has mounted. */
  readonly mounted = new Set<string>();
  readonly commands: { command: Command; input?: string }[] = [];
  bootId = 'boot-1';
  /** Runs each command in its stead, to make it fail, hang or be the last. */
  around = async (_command: Command, run: () => string) => run();
  private graves = 0;

  constructor() {
    this.write('..', {
      'etc/iscsi/initiatorname.iscsi': '#InitiatorName=iqn.old\nInitiatorName=iqn.2001-04.com.example:node',
      'etc/nvme/hostnqn': 'nqn.2014-08.com.example:node',
      'proc/1/net/unix': '@ISCSIADM_ABSTRACT_NAMESPACE',
      'sbin/iscsiadm': '',
      'sbin/nvme': '',
    });
    this.write('module', { 'iscsi_tcp/refcnt': '0', 'nvme_tcp/refcnt': '0' });
  }

  /** What a new process would have. */
  start() {
    const { root, mounted } = this;
    const sysfs = new (class extends Sysfs {
      override readonly root = join(root, 'sys');
    })();
    const run = async (command: Command, _call: unknown, { input }: RunOptions = {}) => {
      this.commands.push({ command, input: input?.toString() });
      const stdout = await this.around(command, () => this.run(command, input?.toString().trim() ?? '') ?? '');
      return { stdout, stderr: '', exitCode: 0 };
    };
    const host = new (class extends HostSystem {
      protected override root = async () => root;
    })({ run }, sysfs);
    const use = (devices: readonly Device[]) => devices.filter(({ name }) => mounted.has(name)).at(0)?.name;
    const users = new (class extends DeviceUsers {
      override of = async (devices: readonly Device[]) => use(devices) && `/dev/${use(devices)} is mounted`;
      override claimOn = (device: Device) => this.of([device]);
    })(sysfs);
    const machine = { node: 'a', bootId: this.bootId, dataDir: root, role: 'node', privileged: true } as const;
    return new HostConnectors(host, users, machine, { path: this.state });
  }

  /** Every session, device and record. */
  get traces() {
    const folders = ['sys/class/iscsi_session', 'sys/class/nvme', 'sys/block', 'state/connections', 'state/logins'];
    return folders.flatMap((folder) => this.list(`../${folder}`));
  }

  records(kind: 'connections' | 'logins') {
    return this.list(`../state/${kind}`).map((name) => join(this.state, kind, name));
  }

  /** Lets so much time pass that no login can be under way. */
  wait() {
    for (const file of this.records('logins')) {
      writeFileSync(file, JSON.stringify({ ...JSON.parse(readFileSync(file, 'utf8')), startedAt: -60_000 }));
    }
  }

  write(folder: string, files: Record<string, string | Buffer>) {
    for (const [name, content] of Object.entries(files)) {
      mkdirSync(dirname(this.path(`${folder}/${name}`)), { recursive: true });
      writeFileSync(this.path(`${folder}/${name}`), typeof content === 'string' ? `${content}\n` : content);
    }
  }

  logIn() {
    const folder = 'devices/host2/session1/iscsi_session';
    this.write(folder, { targetname: IQN, target_id: '0', initiatorname: 'iqn.2001-04.com.example:node' });
    this.write('class/iscsi_connection/connection1:0', { persistent_address: ADDRESS, persistent_port: '3260' });
    this.link(SESSION, folder);
  }

  logOut() {
    for (const unit of this.list('class/scsi_device')) this.deleteLun(Number(unit.split(':')[3]));
    this.remove(SESSION, 'devices/host2');
  }

  scanLun(lun: number) {
    const unit = `bus/scsi/devices/2:0:0:${lun}`;
    if (!this.luns.has(lun) || existsSync(this.path(unit))) return;
    this.write(unit, { state: 'running', vpd_pg80: `....  ${this.luns.get(lun)}`, [`block/sd${letter(lun)}`]: '' });
    this.addDisk(`sd${letter(lun)}`);
    this.link(`block/sd${letter(lun)}/device`, unit);
    this.link(`class/scsi_device/2:0:0:${lun}/device`, unit);
  }

  deleteLun(lun: number) {
    this.remove(`bus/scsi/devices/2:0:0:${lun}`, `class/scsi_device/2:0:0:${lun}`, `block/sd${letter(lun)}`);
  }

  addDisk(name: string, files = {}) {
    this.write(`block/${name}`, { size: '2048', ro: '0', ...files });
  }

  addController(address = ADDRESS) {
    this.write(CONTROLLER, { subsysnqn: NQN, address: `traddr=${address},trsvcid=4420,src_addr=::1`, state: 'live' });
    this.write(CONTROLLER, { hostnqn: 'nqn.2014-08.com.example:node' });
    this.scanNamespaces();
  }

  /** Out of sight, but kept, so that its inode is not used again. */
  remove(...paths: string[]) {
    for (const path of paths.filter((one) => existsSync(this.path(one)))) {
      renameSync(this.path(path), join(this.root, `grave-${this.graves++}`));
    }
  }

  dispose() {
    rmSync(this.root, { recursive: true });
  }

  private run([program, ...args]: Command, input: string): string | undefined {
    const [first = '', second = ''] = args;
    if (program === 'unshare') this.logIn();
    else if (program === 'iscsiadm') this.logOut();
    else if (program === 'tee') this.tell(relative(this.path(''), first), input);
    else if (program === 'nvme' && first === 'connect') this.addController();
    else if (program === 'nvme') return `uuid    : ${this.namespaces.get(Number(second.split('n').at(-1)))}`;
    else if (program !== 'blockdev') throw new CommandFailed(program, { stdout: '', stderr: '', exitCode: 127 });
    else if (first !== '--flushbufs') this.write(`block/${second.slice(5)}`, { ro: first === '--setro' ? '1' : '0' });
    return undefined;
  }

  private tell(path: string, value: string) {
    const [folder, attribute] = [dirname(path), path.split('/').at(-1)!];
    if (attribute === 'scan') this.scanLun(Number(value.split(' ')[2]));
    else if (attribute === 'delete') this.deleteLun(Number(folder.split(':')[3]));
    else if (attribute === 'rescan_controller') this.scanNamespaces();
    else if (attribute === 'delete_controller') this.remove(CONTROLLER, ...this.list('block').map((n) => `block/${n}`));
    else if (attribute !== 'rescan') this.write(folder, { [attribute]: value });
    else {
      const serial = this.luns.get(folder.charCodeAt('block/sd'.length) - 97);
      this.write(folder, serial ? { vpd_pg80: `....${serial}` } : {});
      if (!serial) this.write(dirname(folder), { size: '0' });
    }
  }

  /** As in Linux, a namespace that has changed is dropped by one scan, and added by the next. */
  private scanNamespaces() {
    for (const [id, uuid] of this.namespaces) {
      const [head, path] = [`block/nvme0n${id}`, `${CONTROLLER}/nvme0c0n${id}`];
      if (!existsSync(this.path(head))) {
        this.addDisk(`nvme0n${id}`, { uuid });
        this.write(path, { hidden: '1' });
      } else if (readFileSync(this.path(`${head}/uuid`), 'utf8').trim() !== uuid) this.remove(head, path);
    }
  }

  private link(path: string, to: string) {
    mkdirSync(dirname(this.path(path)), { recursive: true });
    symlinkSync(this.path(to), this.path(path));
  }

  private list(folder: string) {
    return existsSync(this.path(folder)) ? readdirSync(this.path(folder)) : [];
  }

  private path(path: string) {
    return join(this.root, 'sys', path);
  }
}

/** LUN 1 is /dev/sdb. */
const letter = (lun: number) => String.fromCharCode(97 + lun);

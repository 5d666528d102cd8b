import { setMaxListeners } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { afterEach, beforeEach, describe, expect, it } from '@jest/globals';
import { backgroundCall } from '../src/contracts/call.js';
import type { IscsiDisk, NvmeDisk, RemoteDisk } from '../src/contracts/remote-disk.js';
import { mayBeDeviceNode } from '../src/host/connectors/device-users.js';
import { formatPortal, parseDisk, parsePortal } from '../src/host/connectors/disk-schema.js';
import type { HostConnectors } from '../src/host/connectors/host-connectors.js';
import { matches, scsiIdentity } from '../src/host/connectors/identity.js';
import { nodeRecord } from '../src/host/connectors/iscsi-target.js';
import { CommandFailed } from '../src/host/executor.js';
import { createLogger } from '../src/log.js';
import { ADDRESS, FakeInitiator, IQN, NQN } from './rig/fake-initiator.js';

const call = backgroundCall(createLogger('silent'), new AbortController().signal);
// Each killed command leaves a listener.
setMaxListeners(0, call.signal);
const WRITABLE = { readOnly: false };
const chap = { username: 'chap-user', password: 'chap-password' };
const uuid = (n: number) => `00000000-0000-4000-8000-00000000000${n}`;
const lun = (n: number, serial = `s${n}`): IscsiDisk => ({ kind: 'iscsi', portal: ADDRESS, iqn: IQN, lun: n, serial });
const namespace = (n: number): NvmeDisk => ({ kind: 'nvme', portal: ADDRESS, nqn: NQN, uuid: uuid(n) });
const refusal = (code: string, message: RegExp) => ({ code, message: expect.stringMatching(message) });

describe('a remote disk', () => {
  it.each([
    ['portal', { ...lun(1), portal: '--login' }],
    ['portal', { ...lun(1), portal: '127.0.0.1:3260,1' }],
    ['portal', { ...lun(1), portal: '127.0.0.1:65536' }],
    ['portal', { ...lun(1), portal: '127.1' }],
    ['portal', { ...lun(1), portal: '::1' }],
    ['iqn', { ...lun(1), iqn: 'iqn.a/../../b' }],
    ['iqn', { ...lun(1), iqn: `${IQN}\nnode.startup = automatic` }],
    ['lun', { ...lun(1), lun: '-' }],
    ['lun', lun(-1)],
    ['serial', { ...lun(1), serial: undefined }],
    ['serial', { kind: 'disk', serial: '' }],
    ['wwn', { kind: 'disk', wwn: '3600a098038303053453f463045727a6e' }],
    ['chap.password', { ...lun(1), chap: { ...chap, password: `${chap.password}\nnode.name = x` } }],
    ['chap.password', { ...lun(1), chap: { ...chap, password: `${chap.password} ` } }],
    ['chap.username', { ...lun(1), chap: { ...chap, username: 'é'.repeat(128) } }],
    ['nqn', { ...namespace(1), nqn: `${NQN},hostnqn=other` }],
    ['uuid', { ...namespace(1), uuid: undefined }],
    ['kind', { kind: 'fc' }],
    ['wwid', { ...lun(1), wwid: '1' }],
  ])('is refused for its %s, without the value (%#)', (field, disk) => {
    expect(() => parseDisk(disk)).toThrow(`"${field}"`);
    expect(() => parseDisk(disk)).not.toThrow(chap.password);
  });

  it.each([{ portal: 'a,b' }, { portal: ['127.0.0.1', '127.0.0.2'] }, { portals: ['a', 'b'] }])(
    'is refused as multipath with %j',
    (several) => expect(() => parseDisk({ ...lun(1), ...several })).toThrow(/multipath is not supported/),
  );

  it.each([
    ['san.example', 'san.example:3260'],
    ['127.0.0.1:860', '127.0.0.1:860'],
    ['[2001:DB8:0:0::01]', '[2001:db8::1]:3260'],
  ])('has the portal %s at %s', (text, portal) => expect(formatPortal(parsePortal(text, 3260)!)).toBe(portal));

  it("is known by its unit's designators, and not by its port's or a cut one", () => {
    const [naa, eui, port] = ['60014050'.repeat(4), '0011223344556677', '5000000000000001'];
    const page = Buffer.from(
      `00830000 02010002 4142 01030010${naa} 01020008${eui} 61930008${port} 010300106001`.replaceAll(' ', ''),
      'hex',
    );
    const found = scsiIdentity(Buffer.from('\0\x80\0\x08   a b\0\0', 'latin1'), page);
    expect(found).toEqual({ serial: 'a b', wwns: [naa, eui] });
    const wanted = parseDisk({ kind: 'disk', wwn: `0x${naa}` }) as IscsiDisk;
    expect([matches(found, wanted), matches(found, { ...wanted, serial: 'a' })]).toEqual([true, false]);
    expect(matches(scsiIdentity(undefined), wanted)).toBe(false);
  });

  it("logs in with the host's settings, but for those that Hawser relies on", () => {
    const conf = 'iscsid.startup = x\nnode.session.scan = auto\n#node.a = b\nnode.session.queue_depth = 64';
    const lines = nodeRecord(lun(1), { host: '::1', port: 1 }, conf).trim().split('\n');
    const settings = Object.fromEntries(lines.map((line) => line.split(' = ')));
    expect(settings).toMatchObject({ 'node.session.scan': 'manual', 'node.session.queue_depth': '64' });
    expect(lines.filter((line) => !line.startsWith('node.'))).toEqual([]);
  });
});

it.each([
  ['/dev/sdb', true],
  ['/var/lib/kubelet/plugins/kubernetes.io/csi/volumeDevices/pv/dev/pod', true],
  ['/var/lib/kubelet/pods/pod/volumes/kubernetes.io~csi/pv/mount/dev/image', false],
  ['/dev/shm/hawser/share/image', false],
])("a loop device's file %s is looked up: %s", (path, expected) => expect(mayBeDeviceNode(path)).toBe(expected));

describe('the connectors', () => {
  let node: FakeInitiator;
  let connectors: HostConnectors;
  const connect = (ref: string, disk: RemoteDisk, options = WRITABLE) => connectors.connect(ref, disk, options, call);
  const disconnect = (ref: string) => connectors.disconnect(ref, call);

  beforeEach(() => {
    node = new FakeInitiator();
    for (const n of [1, 2]) {
      node.luns.set(n, `s${n}`);
      node.namespaces.set(n, uuid(n));
    }
    connectors = node.start();
  });
  afterEach(() => node.dispose());

  it('count an iSCSI session that has just ended by itself as logged out', async () => {
    await connect('a', lun(1));
    node.around = async (command, run) => {
      if (!command.includes('--logout')) return run();
      node.logOut();
      throw new CommandFailed('iscsiadm', { stdout: '', stderr: 'could not read session targetname', exitCode: 22 });
    };
    await disconnect('a');
    expect(node.traces).toEqual([]);
  });

  it('log out of iSCSI once iscsid has finished a login that was cut short', async () => {
    await connect('a', lun(1));
    let refusals = 2;
    node.around = async (command, run) => {
      if (!command.includes('--logout') || refusals-- === 0) return run();
      throw new CommandFailed('iscsiadm', { stdout: '', stderr: '', exitCode: 9 });
    };
    await disconnect('a');
    expect(node.traces).toEqual([]);
  });

  describe.each([
    ['iSCSI', lun, ['/dev/sdb', '/dev/sdc'], 'session1', () => node.logIn(), () => node.logOut()],
    [
      'NVMe',
      namespace,
      ['/dev/nvme0n1', '/dev/nvme0n2'],
      'nvme0',
      () => node.addController(),
      () => node.remove('class/nvme', 'block'),
    ],
  ] as const)('over %s', (_name, disk, devices, session, logIn, logOut) => {
    const first = devices[0].slice('/dev/'.length);

    it('share one login, which ends with the last volume', async () => {
      expect(await Promise.all([connect('a', disk(1)), connect('b', disk(2))])).toEqual(devices);
      connectors = node.start();
      expect(await connect('a', disk(1))).toBe(devices[0]);
      await disconnect('a');
      expect([await connectors.find('a'), await connectors.find('b')]).toEqual([undefined, devices[1]]);
      await Promise.all([disconnect('b'), connect('a', disk(1))]);
      expect(await connectors.find('a')).toBe(devices[0]);
      await disconnect('a');
      expect(node.traces).toEqual([]);
    });

    describe.each(['killed', 'failed'])('leak nothing when %s at any command', (fate) => {
      /** Returns `false` if the work has fewer points. Each command has two: before it, and after. */
      async function interrupt(point: number, work: () => Promise<unknown>) {
        const { around } = node;
        const killed = new Promise((resolve) => {
          const reach = async () => {
            if (--point !== 0) return;
            if (fate === 'failed') throw new CommandFailed('it', { stdout: '', stderr: '', exitCode: 1 });
            await new Promise(() => resolve(undefined));
          };
          node.around = (_command, run) => reach().then(run).finally(reach);
        });
        await Promise.race([killed, work().catch(() => undefined)]);
        node.around = around;
        node.wait();
        connectors = node.start();
        return point <= 0;
      }

      it.each([
        ['connect', 'connect'],
        ['connect', 'disconnect'],
        ['disconnect', 'connect'],
        ['disconnect', 'disconnect'],
      ])('of %s, which %s follows', async (cut, next) => {
        const attach = () => connect('a', disk(1), { readOnly: true });
        let point = 0;
        for (let reached = true; reached;) {
          if (cut === 'disconnect') await attach();
          reached = await interrupt(++point, cut === 'connect' ? attach : () => disconnect('a'));
          if (next === 'connect') {
            expect(await attach()).toBe(devices[0]);
            expect(readFileSync(`${node.root}/sys/block/${first}/ro`, 'utf8')).toBe('1\n');
            expect(await connectors.check('a')).toBeUndefined();
          }
          await disconnect('a');
          expect({ point, traces: node.traces }).toEqual({ point, traces: [] });
        }
        expect(point).toBeGreaterThan(2);
      });
    });

    it.each(['before', 'in place of'])("never end a session that someone opened %s Hawser's", async (when) => {
      if (when === 'before') logIn();
      await connect('a', disk(1));
      if (when !== 'before') [logOut, logIn].forEach((step) => step());
      await disconnect('a');
      expect(node.traces).toContain(session);
      expect([...node.records('connections'), ...node.records('logins')]).toEqual([]);
    });

    it('keep their session while someone else uses a disk of it, and end it next time', async () => {
      await connect('a', disk(1));
      if (session === 'session1') node.scanLun(2);
      node.mounted.add(devices[1].slice('/dev/'.length));
      await disconnect('a');
      expect(node.traces).toContain(session);
      node.mounted.clear();
      await connect('a', disk(1));
      await disconnect('a');
      expect(node.traces).toEqual([]);
    });

    it('refuse a session that has an earlier name of the node, which a fence would miss', async () => {
      await connect('a', disk(1));
      node.write('../etc', { 'iscsi/initiatorname.iscsi': 'InitiatorName=iqn.new', 'nvme/hostnqn': 'nqn.new' });
      const refused = refusal('Refused', /example:node, but its name is .qn.new/);
      await expect(connect('a', disk(1))).rejects.toMatchObject(refused);
      await expect(connect('b', disk(2))).rejects.toMatchObject(refused);
      for (const ref of ['a', 'b']) await disconnect(ref);
      expect(node.traces).toEqual([]);
    });

    it('do not disconnect a device that is in use', async () => {
      await connect('a', disk(1));
      node.mounted.add(first);
      await expect(disconnect('a')).rejects.toMatchObject(refusal('InUse', /is mounted/));
      expect(await connectors.check('a')).toBeUndefined();
    });

    it('leave alone what has the same names after a reboot', async () => {
      await connect('a', disk(1));
      node.bootId = 'boot-2';
      connectors = node.start();
      expect(await connectors.find('a')).toBeUndefined();
      await disconnect('a');
      expect(node.traces.filter((trace) => trace === session || trace === first || trace.endsWith('json'))).toEqual([
        session,
        first,
      ]);
    });

    it('do not take a later device of the same name for their own', async () => {
      await connect('a', disk(1));
      node.remove(`block/${first}`);
      node.addDisk(first);
      expect(await connectors.find('a')).toBeUndefined();
      expect(await connectors.check('a')).toMatchObject({ state: 'dead' });
    });

    it('refuse a device that dm-multipath has claimed', async () => {
      logIn();
      if (session === 'session1') node.scanLun(1);
      node.write('block', { [`${first}/holders/dm-0`]: '', 'dm-0/dm/uuid': 'mpath-3600' });
      await expect(connect('a', disk(1))).rejects.toMatchObject(refusal('Unsupported', /dm-multipath has claimed/));
    });
  });

  it('give a CHAP account only to standard input', async () => {
    await connect('a', { ...lun(1), chap });
    const records = [...node.records('connections'), ...node.records('logins')].map((file) =>
      readFileSync(file, 'utf8'),
    );
    expect(JSON.stringify([records, node.commands.map(({ command }) => command)])).not.toMatch(/chap-/);
    expect(node.commands[0].input).toContain(`\nnode.session.auth.password = ${chap.password}\n`);
  });

  it('end a login that iscsid finishes after its caller was killed', async () => {
    await new Promise((killed) => {
      node.around = () => new Promise(() => killed(undefined));
      void connect('a', lun(1));
    });
    node.around = async (_command, run) => run();
    const step = <T>(description: string, work: () => Promise<T>) => {
      if (description.includes('cut short')) setImmediate(() => node.logIn());
      return work();
    };
    await node.start().disconnect('a', { ...call, step });
    expect(node.commands.at(-1)?.command).toContain('--logout');
    expect(node.traces).toEqual([]);
  });

  it('refuse a LUN that is another disk, whatever a stale device of it says', async () => {
    node.logIn();
    node.scanLun(1);
    node.luns.set(1, 'other');
    await expect(connect('a', lun(1))).rejects.toMatchObject(refusal('Refused', /has serial "other", not serial "s1"/));
    await disconnect('a');
    expect(node.traces).toEqual(['session1']);
  });

  it('replace a dead device of an earlier use of the LUN, unless it is in use', async () => {
    node.logIn();
    node.scanLun(1);
    node.write('block/sdb/device', { state: 'offline' });
    node.mounted.add('sdb');
    await expect(connect('a', lun(1))).rejects.toMatchObject(refusal('InUse', /stale device/));
    await disconnect('a');
    expect(node.traces).toContain('sdb');
    node.mounted.clear();
    await connect('a', lun(1));
    expect(await connectors.check('a')).toBeUndefined();
  });

  it('do not give a LUN or a device to a second volume', async () => {
    await connect('a', lun(1));
    await expect(connect('b', { kind: 'disk', serial: 's1' })).rejects.toThrow(/already volume a/);
    node.luns.set(1, 'next');
    await expect(connect('b', lun(1, 'next'))).rejects.toMatchObject(refusal('InUse', /still volume a/));
    await disconnect('b');
    expect(await connectors.find('a')).toBe('/dev/sdb');
  });

  it('find a namespace that has moved, and pass over its stale device', async () => {
    node.addController();
    node.namespaces.set(1, uuid(2)).set(2, uuid(1));
    expect(await connect('a', namespace(1))).toBe('/dev/nvme0n2');
  });

  it('open no second path to a subsystem', async () => {
    node.addController('127.0.0.2');
    await expect(connect('a', namespace(1))).rejects.toMatchObject(refusal('Unsupported', /127.0.0.2.*multipath/));
    expect(node.commands).toEqual([]);
  });

  it.each([
    [lun, 'block/sdb/device/state', 'blocked', 'stuck'],
    [lun, 'block/sdb/device/state', 'transport-offline', 'dead'],
    [lun, 'block/sdb/device/vpd_pg80', '....other', 'dead'],
    [lun, 'block/sdb/size', '0', 'dead'],
    [lun, 'block/sdb/ro', '1', 'stuck'],
    [namespace, 'class/nvme/nvme0/state', 'connecting', 'stuck'],
    [namespace, 'class/nvme/nvme0/state', 'deleting (no IO)', 'dead'],
  ])('tell a fault with no command (%#)', async (disk, file, value, state) => {
    await connect('a', disk(1));
    node.write('', { [file]: value });
    node.commands.length = 0;
    expect(await connectors.check('a')).toMatchObject({ state });
    expect(node.commands).toEqual([]);
  });

  it('find a plugged disk by its whole serial or its WWN, and leave it writable', async () => {
    node.addDisk('vda', { serial: 'vol-10' });
    node.addDisk('vdb', { serial: 'vol-1' });
    node.addDisk('nvme1n1', { 'device/serial': 'vol2  ', 'device/state': 'live', eui: '00 11 22 33 44 55 66 77' });
    expect(await connect('a', { kind: 'disk', serial: 'vol-1' }, { readOnly: true })).toBe('/dev/vdb');
    expect(await connect('b', { kind: 'disk', serial: 'vol2', wwn: '0011223344556677' })).toBe('/dev/nvme1n1');
    await disconnect('a');
    expect(readFileSync(`${node.root}/sys/block/vdb/ro`, 'utf8')).toBe('0\n');

    node.addDisk('vdc', { serial: 'vol-1' });
    await expect(connect('a', { kind: 'disk', serial: 'vol-1' })).rejects.toThrow(/vdb and .*vdc.*multipath/);
    node.mounted.add('vda');
    await expect(connect('a', { kind: 'disk', serial: 'vol-10' })).rejects.toThrow(/left alone/);
    await disconnect('a');
  });

  it('say what the host lacks, and do not try to log in', async () => {
    expect(await connectors.initiator()).toEqual({
      iqn: 'iqn.2001-04.com.example:node',
      nqn: 'nqn.2014-08.com.example:node',
    });
    node.remove('../proc');
    await expect(connect('a', lun(1))).rejects.toMatchObject(refusal('Refused', /iscsid does not run/));
    expect(node.traces).toEqual([]);
  });

  it('read format 1 of their records, and refuse a newer one', async () => {
    await connect('a', lun(1));
    const [[file], [login]] = [node.records('connections'), node.records('logins')];
    const read = (path: string) => JSON.parse(readFileSync(path, 'utf8'));
    const [header, instance] = [{ version: 1, bootId: 'boot-1' }, expect.stringMatching(/^\d+$/)];
    const disk = { ...lun(1), portal: '127.0.0.1:3260' };
    expect(file).toMatch(/\/ca978112ca1bbdcafac231b39a23dc4d\.json$/);
    expect(read(file)).toEqual({ ...header, ref: 'a', disk, readOnly: false, device: { name: 'sdb', instance } });
    expect(read(login)).toEqual({
      ...header,
      target: `${IQN} at ${disk.portal}`,
      startedAt: expect.any(Number),
      session: instance,
    });
    writeFileSync(file, '{"version":2}');
    await expect(disconnect('a')).rejects.toThrow(/newer Hawser/);
  });
});

import { readFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import type { IscsiDisk } from '@hawser/sdk';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { type ConnectorsLab, startConnectors } from '../connectors.js';
import { type GuestLab, HAWSER, LAB_START_MS, REPO, eventually, startGuest } from '../labs.js';
import { startMultipathd } from '../multipathd.js';

const MIB = 2 ** 20;

let guest: GuestLab;
let lab: ConnectorsLab;

beforeAll(async () => {
  guest = await startGuest();
  lab = await startConnectors(guest);
}, LAB_START_MS);

afterAll(async () => {
  await lab?.stop();
  await guest?.stop();
});

const refusal = (code: string, message: RegExp) => ({ code, message: expect.stringMatching(message) });
const sizeOf = async (device: string) => Number(await lab.sh(`cat /sys/block/${basename(device)}/size`)) * 512;
const becomes = (ref: string, state: string | undefined) =>
  eventually(async () => expect((await lab.ask('check', ref))?.state).toBe(state), 60_000, 1000);
const sessionOf = (iqn: string) => lab.sh(`dirname $(grep -lxF ${iqn} /sys/class/iscsi_session/*/targetname)`);

/** Runs `work` while a process of the guest has the device open, though not exclusively, and by a node of its own. */
async function whileOpen(device: string, work: () => Promise<unknown>) {
  const script = 'cp -a $0 $1; exec 3<>$1; rm $1; echo; read -r || :';
  const holder = guest.run(['bash', '-ec', script, device, `${lab.dir}/node`]);
  await new Promise((resolve) => holder.stdout.once('data', resolve));
  await work().finally(async () => {
    holder.stdin.end();
    await holder;
  });
}

it("has the host's names and programs, from a pod that has none", async () => {
  expect(await lab.ask('initiator')).toEqual({
    iqn: await lab.sh("sed -n 's/^InitiatorName=//p' /etc/iscsi/initiatorname.iscsi"),
    nqn: await lab.sh('cat /etc/nvme/hostnqn'),
  });
  const findings = [...(await lab.ask('checkSetup', 'iscsi')), ...(await lab.ask('checkSetup', 'nvme'))];
  expect(findings).toEqual(Array(7).fill(expect.objectContaining({ status: 'ok' })));
});

describe('iSCSI', () => {
  /** As an administrator would, which scans every LUN. */
  async function logInByHand({ iqn, portal }: IscsiDisk, luns: number) {
    const node = `iscsiadm -m node -T ${iqn} -p ${portal}`;
    await lab.sh(`${node} -o new; ${node} --login`);
    await eventually(async () => expect(await disksOf(iqn)).toHaveLength(luns));
    return () => lab.sh(`${node} --logout; ${node} -o delete`);
  }
  const disksOf = async (iqn: string) =>
    (await lab.sh(`shopt -s nullglob; echo ${await sessionOf(iqn)}/device/target*/*/block/*`))
      .split(' ')
      .filter(Boolean);

  it('logs in only with the right CHAP account, and leaves it in no file', async () => {
    const chap = { username: 'chap-user', password: 'chap-$ecret#1\\n' };
    const { iqn, tid, addLun } = await lab.addTarget('chap', chap);
    const disk = await addLun(1);
    for (const wrong of [{ ...chap, password: 'chap-$ecret#2' }, undefined]) {
      const error = await lab.connect('chap', { ...disk, chap: wrong }).catch((thrown) => thrown);
      expect(error).toMatchObject(refusal('PermissionDenied', /Check the CHAP account/));
      expect(error.message).not.toContain('ecret');
    }
    await lab.write(await lab.connect('chap', disk), 'written');
    expect(readFileSync(lab.tgt.fileOf(tid, 1)).toString('latin1', 0, 7)).toBe('written');
    expect(await lab.sh(`grep -rlsF -e 'chap-$ecret' -e ${iqn} /etc/iscsi /var/lib/iscsi /run/lock || :`)).toBe('');
    expect(await lab.sh(`cat ${lab.dir}/engine/*/{connections,logins}/*`)).not.toMatch(/chap-user|ecret/);
    await lab.disconnect('chap');
    expect(await lab.sessions(iqn)).toBe(0);
  });

  it('adds only the LUNs that are asked for, and logs out after the last', async () => {
    const { iqn, addLun } = await lab.addTarget('two');
    const [one, two] = [await addLun(1), await addLun(2), await addLun(3)];
    const [, second] = [await lab.connect('one', one), await lab.connect('two', two)];
    expect([await lab.sessions(iqn), (await disksOf(iqn)).length]).toEqual([1, 2]);
    await lab.disconnect('one');
    expect((await disksOf(iqn)).map((path) => basename(path))).toEqual([basename(second)]);
    await lab.write(second, 'still');
    await lab.disconnect('two');
    expect(await lab.sessions(iqn)).toBe(0);
  });

  it('refuses a disk of another serial or WWN', async () => {
    const { iqn, addLun } = await lab.addTarget('identity');
    const wwn = '60014050123456789abcdef012345678';
    const disk = await addLun(1, 'right', wwn);
    for (const wrong of [{ serial: 'wrong' }, { wwn: wwn.replace(/8$/, '9') }]) {
      const refused = refusal('Refused', /has serial "right"/);
      await expect(lab.connect('identity', { ...disk, ...wrong })).rejects.toMatchObject(refused);
    }
    await lab.connect('identity', { ...disk, wwn });
    await lab.disconnect('identity');
    expect(await lab.sessions(iqn)).toBe(0);
  });

  it("sees through a stale device, and leaves an administrator's session alone", async () => {
    const { iqn, tid, addLun } = await lab.addTarget('stale');
    const [old] = [await addLun(1, 'old'), await addLun(2)];
    const logOut = await logInByHand(old, 2);
    await lab.tgt.tgtd.admin('logicalunit', 'delete', { tid, lun: 1 });
    const next = await addLun(1, 'next');
    await expect(lab.connect('stale', old)).rejects.toMatchObject(refusal('Refused', /has serial "next"/));
    await lab.write(await lab.connect('stale', next), 'next');
    await lab.disconnect('stale');
    expect(await disksOf(iqn)).toHaveLength(1);
    await logOut();
  });

  it('takes a new size, and stays read-only', async () => {
    const { tid, addLun } = await lab.addTarget('grow');
    const device = await lab.connect('grow', await addLun(1), true);
    await lab.tgt.growLun(tid, 1, 96 * MIB);
    await lab.ask('rescan', 'grow');
    expect(await sizeOf(device)).toBe(96 * MIB);
    await expect(lab.write(device, 'no')).rejects.toThrow(/not permitted|Read-only/);
    await lab.disconnect('grow');
  });

  it('does not disconnect a device that is open, or that dm-multipath has claimed', async () => {
    const { iqn, addLun } = await lab.addTarget('busy');
    const disk = await addLun(1);
    const device = await lab.connect('busy', disk);
    const refused = (why: RegExp) => expect(lab.disconnect('busy')).rejects.toMatchObject(refusal('InUse', why));
    await whileOpen(device, () => refused(/open in process/));
    const loop = await lab.sh(`losetup --find --show ${device}`);
    await refused(/behind \/dev\/loop/).finally(() => lab.sh(`losetup --detach ${loop}`));
    await lab.sh(`dmsetup create ${disk.serial} --uuid mpath-${disk.serial} --table '0 8 linear ${device} 0'`);
    await refused(/Multipath is not supported/).finally(() => lab.sh(`dmsetup remove --retry ${disk.serial}`));
    await lab.disconnect('busy');
    expect(await lab.sessions(iqn)).toBe(0);
  });

  it('names the remedy if multipathd takes its disks, and works once that is followed', async () => {
    const { iqn, addLun } = await lab.addTarget('multipathd');
    const disk = await addLun(1);
    const multipathd = await startMultipathd(lab);
    try {
      // Either may be first. If Hawser is, multipathd still takes the disk before anything has mounted it.
      const first = await lab.connect('multipathd', disk).then(
        () => 'Hawser',
        ({ message }) => message,
      );
      expect(first).toMatch(/^Hawser$|blacklist these disks/);
      await eventually(async () => expect(await lab.sh('dmsetup ls --target multipath')).toMatch(/\(\d+, \d+\)/));
      await expect(lab.connect('multipathd', disk)).rejects.toThrow('blacklist these disks');

      await multipathd.blacklist();
      await lab.write(await lab.connect('multipathd', disk), 'written');
      await lab.disconnect('multipathd');
      expect(await lab.sessions(iqn)).toBe(0);
    } finally {
      await multipathd.stop();
    }
  });

  it('is stuck and then dead when the target has gone, and disconnects in either state', async () => {
    for (const [state, seconds] of Object.entries({ stuck: 120, dead: 1 })) {
      const { iqn, addLun } = await lab.addTarget(state);
      await lab.connect(state, await addLun(1));
      const limit = `${await sessionOf(iqn)}/recovery_tmo`;
      expect(await lab.sh(`udevadm settle; cat ${limit}; echo ${seconds} >${limit}`)).toBe('120');
      await lab.tgt.tgtd.paused(async () => {
        await becomes(state, state);
        await lab.disconnect(state);
      });
      expect(await lab.sessions(iqn)).toBe(0);
    }
  });

  it('disconnects from a target that has only just gone silent', async () => {
    const { iqn, addLun } = await lab.addTarget('silent');
    await lab.connect('silent', await addLun(1));
    await lab.sh('udevadm settle');
    await lab.tgt.tgtd.paused(() => lab.disconnect('silent'));
    expect(await lab.sessions(iqn)).toBe(0);
  });

  it('logs in with the name that the host has now, and not the one that iscsid started with', async () => {
    const { iqn, addLun } = await lab.addTarget('renamed');
    const [disk, file] = [await addLun(1), '/etc/iscsi/initiatorname.iscsi'];
    await lab.sh(`cp ${file} ${lab.dir}/name; echo InitiatorName=${iqn}-node >${file}`);
    await lab.connect('renamed', disk).finally(() => lab.sh(`cp ${lab.dir}/name ${file}`));
    expect(await lab.sh(`cat ${await sessionOf(iqn)}/initiatorname`)).toBe(`${iqn}-node`);
    await expect(lab.connect('renamed', disk)).rejects.toMatchObject(refusal('Refused', /could not be fenced/));
    await lab.disconnect('renamed');
  });

  it('says so when the target does not exist', async () => {
    const disk = await (await lab.addTarget('missing')).addLun(1);
    const refused = refusal('Unavailable', /Logging in to .* failed \(.+\)\. Check/);
    await expect(lab.connect('missing', { ...disk, iqn: `${disk.iqn}-not` })).rejects.toMatchObject(refused);
    await lab.disconnect('missing');
  });

  it('finds a SCSI disk that something else plugged in, and leaves it there', async () => {
    const { iqn, tid, addLun } = await lab.addTarget('plugged');
    const [, second] = [await addLun(1), await addLun(2)];
    const logOut = await logInByHand(second, 2);
    await lab.write(await lab.connect('plugged', { kind: 'disk', serial: second.serial }), 'second');
    await lab.disconnect('plugged');
    expect(readFileSync(lab.tgt.fileOf(tid, 2)).toString('latin1', 0, 6)).toBe('second');
    expect(await disksOf(iqn)).toHaveLength(2);
    await logOut();
  });
});

it('finds a virtio disk by its serial', async () => {
  expect(await lab.connect('virtio', { kind: 'disk', serial: 'blank' })).toBe('/dev/vdb');
  await lab.disconnect('virtio');
});

describe('NVMe', () => {
  it('tells namespaces apart when their ids are used again, and grows one', async () => {
    const { nqn, addNamespace, fileOf } = await lab.addSubsystem('ids');
    const [kept, old] = [await addNamespace(1), await addNamespace(2)];
    const device = await lab.connect('kept', kept);
    await lab.connect('old', old);
    const next = await addNamespace(2);
    await lab.write(await lab.connect('next', next), 'next');
    expect(await lab.sh(`head -c4 ${fileOf(2)}`)).toBe('next');
    expect(await lab.ask('check', 'old')).toMatchObject({ state: 'dead' });

    await lab.sh(`truncate -s 96M ${fileOf(1)}`);
    await lab.ask('rescan', 'kept');
    await eventually(async () => expect(await sizeOf(device)).toBe(96 * MIB));
    await whileOpen(device, () => expect(lab.disconnect('kept')).rejects.toMatchObject({ code: 'InUse' }));
    for (const ref of ['old', 'kept', 'next']) await lab.disconnect(ref);
    expect(await lab.sessions(nqn)).toBe(0);
  });

  it('waits out an outage, and disconnects during one', async () => {
    const { nqn, addNamespace, goAway, comeBack } = await lab.addSubsystem('outage');
    const device = await lab.connect('first', await addNamespace(1));
    await lab.connect('second', await addNamespace(2));
    await lab.sh('udevadm settle');
    await goAway();
    await becomes('first', 'stuck');
    await lab.disconnect('second');
    await Promise.all([lab.write(device, 'waited'), comeBack()]);
    await becomes('first', undefined);
    await lab.sh('udevadm settle');
    await goAway();
    await becomes('first', 'stuck');
    await lab.disconnect('first');
    expect(await lab.sessions(nqn)).toBe(0);
  });

  it('refuses a second path, and says when the subsystem does not exist', async () => {
    const { nqn, addNamespace } = await lab.addSubsystem('paths');
    const [one, two] = [await addNamespace(1), await addNamespace(2)];
    await lab.connect('near', one);
    const elsewhere = { ...two, portal: two.portal.replace('127.0.0.1', '127.0.0.2') };
    await expect(lab.connect('far', elsewhere)).rejects.toMatchObject(refusal('Unsupported', /multipath/));
    const refused = refusal('Unavailable', /Connecting to .* failed \(.+\)\. Check/);
    await expect(lab.connect('far', { ...two, nqn: `${nqn}-not` })).rejects.toMatchObject(refused);
    for (const ref of ['far', 'near']) await lab.disconnect(ref);
    expect(await lab.sessions(nqn)).toBe(0);
  });

  it("passes the whole kit against the kernel's target", async () => {
    const { nqn, portal } = await lab.addSubsystem('kit');
    const dir = `${lab.dir}/kit`;
    await lab.sh(`mkdir ${dir}`);
    const settings = Object.entries({ dir, nqn, portal }).map(([key, value]) => `--set=${key}=${value}`);
    const command = ['node', HAWSER, 'conformance', join(REPO, 'test/lab/fixtures/nvmet-backend.js'), ...settings];
    const { stdout } = await guest.run(command, { stdout: ['pipe', 'inherit'] });
    expect(stdout).toMatch(/^[1-9]\d* passed, 0 failed/m);
    expect([await lab.sh(`ls ${dir}`), await lab.sessions(nqn)]).toEqual(['', 0]);
  }, 3600_000);
});

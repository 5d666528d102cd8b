// Node.js, its native addons, Ceph's libraries, the commands and the kernel are all arm64's. The Ceph cluster is the host's.
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { startCephWithGuest } from '../ceph-guest.js';
import { startDriver } from '../driver.js';
import { checkFlexCalls, flexDriver } from '../flex-calls.js';
import { type GuestLab, HAWSER, LAB_START_MS, REPO } from '../labs.js';
import { FENCE_TRIAL, MIB, expectSafeFences } from '../suites/ceph/harness.js';

const config = { user: 'both' };

let guest: GuestLab;
let stop: () => Promise<unknown>;

const sh = async (script: string) => (await guest.run(['sh', '-ec', script])).stdout;

/** Few checks, since each takes seconds when emulated. */
async function expectToPass(checks: string[], ...flags: string[]) {
  const command = ['node', HAWSER, 'conformance', ...flags, `--only=${checks.join()}`];
  const { stdout } = await guest.run(command, { stdout: ['pipe', 'inherit'] });
  expect(stdout).toContain(`\n${checks.length} passed, 0 failed, 0 skipped.`);
}

beforeAll(async () => void ({ guest, stop } = await startCephWithGuest({}, 'arm64')), LAB_START_MS);
afterAll(() => stop?.());

it('is on arm64, with pages of 16 KiB', async () => {
  expect(await sh('uname -m; node -p process.arch; getconf PAGESIZE')).toBe('aarch64\narm64\n16384');
});

describe('local', () => {
  const basic = ['volume/data', 'mount/read-only', 'mount/restart', 'snapshot/data', 'clone/data'];
  const ofDevices = ['attach/busy', 'expand/in-use', 'encrypt/data', 'trim/free'];

  it('passes checks of the kit with images', () => expectToPass([...basic, ...ofDevices], 'local'));

  // There the state file needs an ioctl.
  it('passes checks of the kit with directories on btrfs', async () => {
    await sh('mkfs.btrfs --quiet /dev/vdb; mount --mkdir /dev/vdb /btrfs');
    await expectToPass(basic, 'local', '--parameter=type=directory', '--temp-dir=/btrfs');
  });

  it("makes a volume through CSI, and mounts it through Flex, with the image's own Hawser", async () => {
    const prefix = [`${REPO}/test/lab/rigs/vm-lab.sh`, 'exec', guest.dir, '--'];
    const flags = ['--backend=local', '--flex-dir=/run/flex'];
    const driver = await startDriver('/var/lib/hawser', flags, prefix, '/usr/local/bin/hawser');
    try {
      const { handle } = await driver.json('volume', 'create', 'flex', '--size=32Mi', `--endpoint=${driver.endpoint}`);
      await checkFlexCalls(flexDriver(guest.run, 'local', '/run/flex', '/var/lib/kubelet'), handle, 32 * MIB);
    } finally {
      await driver.stop();
    }
  });
});

describe('ZFS', () => {
  beforeAll(() => sh('truncate -s 1G /tank.img; zpool create -m none tank /tank.img'));

  it.each([
    ['datasets', 'zfs', []],
    ['zvols', 'ext4', ['attach/busy', 'fence/filesystem', 'trim/free']],
  ])('passes checks of the kit with %s', (_what, fstype, more) =>
    expectToPass(
      ['volume/data', 'volume/labels', 'snapshot/data', 'clone/data', 'expand/in-use', 'fence/writer', ...more],
      'zfs',
      '--parameter=poolname=tank',
      `--fs-type=${fstype}`,
    ),
  );
});

describe('Ceph', () => {
  it('passes checks of the kit through librbd', () =>
    expectToPass(
      ['volume/labels', 'snapshot/data', 'clone/data', 'expand/idle', 'pool/report'],
      'ceph',
      '--set=user=both',
      '--parameter=pool=rbd',
    ));

  it.each([
    ['krbd', { pool: 'rbd', fstype: 'ext4' }, 'fsync'],
    ['qemu-storage-daemon', { pool: 'rbd', fstype: 'xfs' }, 'fsync'],
    ['kernel', { fsName: 'cephfs' }, 'fdatasync'],
  ])('fences a writer on %s and no other, and grows a mounted volume', async (mounter, parameters, flush) => {
    const request = { config, dir: `/tmp/${mounter}`, classes: [{ ...parameters, mounter }], flush };
    expectSafeFences((await guest.run(['node', FENCE_TRIAL, JSON.stringify(request)], { timeout: 400_000 })).stdout, 1);
  });
});

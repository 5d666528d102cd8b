import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { BOTH, addUser } from '../ceph-users.js';
import {
  type CephLab,
  type GuestLab,
  HAWSER,
  LAB_START_MS,
  REPO,
  install,
  scratch,
  startCeph,
  startGuest,
} from '../labs.js';
import { startNfsServer } from '../nfs-server.js';
import { FENCE_TRIAL, RAW, RWO, expectSafeFences } from './ceph/harness.js';

let ceph: CephLab;
let guest: GuestLab;

/** Holds the network namespace in which Ceph and the guest meet, until its input ends. */
const network = execa('unshare', ['--net', 'sh', '-c', 'echo; exec cat']);

beforeAll(async () => {
  await new Promise((resolve) => network.stdout.once('data', resolve));
  await install('ceph', 'guest');
  const prefix = ['nsenter', `--target=${network.pid}`, '--net'];
  const link = 'link set lo up\ntuntap add tap0 mode tap\naddress add 10.78.0.1/24 dev tap0\nlink set tap0 up\n';
  await execa(prefix[0], [...prefix.slice(1), 'ip', '-batch', '-'], { input: link });
  [ceph, guest] = await Promise.all([
    startCeph({ prefix, address: '10.78.0.1' }),
    startGuest({ prefix, env: { VM_NIC: 'tap,ifname=tap0,script=no,downscript=no,model=virtio-net-pci' } }),
  ]);
  const { secrets, config } = await addUser(ceph, 'both', BOTH, scratch());
  const setUp = `modprobe virtio_net && udevadm settle && link=$(ls /sys/class/net | grep ^e) &&
    ip address add 10.78.0.2/24 dev $link && ip link set $link up && mkdir -p /etc/ceph && cat >/etc/ceph/ceph.conf`;
  await guest.run(['sh', '-c', setUp], { input: readFileSync(config.configFile) });
  await guest.run(['sh', '-c', 'cat >/etc/ceph/keyring'], { input: `[client.both]\nkey = ${secrets.userKey}\n` });
}, LAB_START_MS);

afterAll(async () => {
  await guest?.stop();
  await ceph?.stop();
  network.stdin.end();
  await network;
});

it.each([
  ['kernel rbd', { pool: 'rbd', fstype: 'ext4', imageFeatures: 'exclusive-lock' }, 'fsync'],
  ['rbd-nbd', { pool: 'rbd', fstype: 'ext4', mounter: 'rbd-nbd' }, 'fsync'],
  // Its fsync drops the first error of a write-back, which is why this client is refused for automatic failover.
  ['kernel CephFS', { fsName: 'cephfs', mounter: 'kernel' }, 'fdatasync'],
])('fences a writer on %s and no other, and grows a mounted volume', async (name, parameters, flush) => {
  const request = { config: { user: 'both' }, dir: `/tmp/${name.replace(' ', '-')}`, classes: [parameters], flush };
  expectSafeFences((await guest.run(['node', FENCE_TRIAL, JSON.stringify(request)], { timeout: 240_000 })).stdout, 1);
});

const KERNEL_FLAGS = { ...RWO, mountFlags: ['rasize=65536', 'max_read=65536'] };

it.each([
  ['krbd', { pool: 'rbd' }, RAW, { states: ['healthy', 'dead', 'healthy'], notZeroed: 0 }],
  ['rbd-nbd', { pool: 'rbd' }, RAW, { states: ['healthy', 'stuck', 'dead', 'healthy'], notZeroed: 0 }],
  [
    'rbd-nbd',
    { pool: 'rbd', mapOptions: 'nbd:try-netlink' },
    RAW,
    { states: ['healthy', 'stuck', 'dead', 'healthy'], notZeroed: 0 },
  ],
  [
    'kernel',
    { fsName: 'cephfs' },
    KERNEL_FLAGS,
    { states: ['healthy', 'dead', 'healthy'], options: expect.arrayContaining(['rasize=65536']) },
  ],
])(
  'tells the health of a volume on the mounter %s, and attaches it afresh',
  async (mounter, given, usage, expected) => {
    const request = {
      config: { user: 'both' },
      dir: `/tmp/health-${mounter}`,
      parameters: { ...given, mounter },
      usage,
    };
    const trial = join(REPO, 'test/lab/suites/ceph/health-trial.mjs');
    const { stdout } = await guest.run(['node', trial, JSON.stringify(request)], { timeout: 240_000 });
    expect(JSON.parse(String(stdout))).toEqual(expected);
  },
);

// It is here because this guest is up already. The rest is in long/nfs.test.ts.
it("keeps an nfs volume mounted through a restart, on the kernel's NFS server", async () => {
  const server = await startNfsServer(guest);
  const flags = ['--parameter', 'server=127.0.0.1', '--parameter', `share=${server.share}`, '--only', 'mount/restart'];
  const { stdout } = await guest.run(['node', HAWSER, 'conformance', 'nfs', ...flags]).finally(server.stop);
  expect(stdout).toContain('1 passed, 0 failed');
});

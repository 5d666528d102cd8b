import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { startCephWithGuest } from '../ceph-guest.js';
import { type GuestLab, HAWSER, LAB_START_MS } from '../labs.js';
import { startNfsServer } from '../nfs-server.js';
import { healthInGuest } from './ceph/guest-health.js';
import { FENCE_TRIAL, RAW, expectSafeFences } from './ceph/harness.js';

let guest: GuestLab;
let stop: () => Promise<unknown>;

beforeAll(async () => void ({ guest, stop } = await startCephWithGuest()), LAB_START_MS);
afterAll(() => stop?.());

it.each([
  ['kernel rbd', { pool: 'rbd', fstype: 'ext4', imageFeatures: 'exclusive-lock' }, 'fsync'],
  ['rbd-nbd', { pool: 'rbd', fstype: 'ext4', mounter: 'rbd-nbd' }, 'fsync'],
  // Its fsync drops the first error of a write-back, which is why this client is refused for automatic failover.
  ['kernel CephFS', { fsName: 'cephfs', mounter: 'kernel' }, 'fdatasync'],
])('fences a writer on %s and no other, and grows a mounted volume', async (name, parameters, flush) => {
  const request = { config: { user: 'both' }, dir: `/tmp/${name.replace(' ', '-')}`, classes: [parameters], flush };
  expectSafeFences((await guest.run(['node', FENCE_TRIAL, JSON.stringify(request)], { timeout: 240_000 })).stdout, 1);
});

// The other mounters are in long/ceph-kernel-health.test.ts.
it("tells the health of a volume on the kernel's RBD client, and attaches it afresh", async () => {
  expect(await healthInGuest(guest, { pool: 'rbd', mounter: 'krbd' }, RAW)).toEqual({
    states: ['healthy', 'dead', 'healthy'],
    notZeroed: 0,
  });
});

// It is here because this guest is up already. The rest is in long/nfs.test.ts.
it("keeps an nfs volume mounted through a restart, on the kernel's NFS server", async () => {
  const server = await startNfsServer(guest);
  const flags = ['--parameter', 'server=127.0.0.1', '--parameter', `share=${server.share}`, '--only', 'mount/restart'];
  const { stdout } = await guest.run(['node', HAWSER, 'conformance', 'nfs', ...flags]).finally(server.stop);
  expect(stdout).toContain('1 passed, 0 failed');
});

// The kernel's RBD client is in suites/ceph-kernel.test.ts.
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { startCephWithGuest } from '../ceph-guest.js';
import { type GuestLab, LAB_START_MS } from '../labs.js';
import { healthInGuest } from '../suites/ceph/guest-health.js';
import { RAW, RWO } from '../suites/ceph/harness.js';

let guest: GuestLab;
let stop: () => Promise<unknown>;

beforeAll(async () => void ({ guest, stop } = await startCephWithGuest()), LAB_START_MS);
afterAll(() => stop?.());

it.each([{}, { mapOptions: 'nbd:try-netlink' }])(
  'tells the health of a volume on rbd-nbd with %j, and attaches it afresh',
  async (options) => {
    expect(await healthInGuest(guest, { pool: 'rbd', mounter: 'rbd-nbd', ...options }, RAW)).toEqual({
      states: ['healthy', 'stuck', 'dead', 'healthy'],
      notZeroed: 0,
    });
  },
);

it("tells the health of a volume on the kernel's CephFS client, and attaches it afresh", async () => {
  const usage = { ...RWO, mountFlags: ['rasize=65536', 'max_read=65536'] };
  expect(await healthInGuest(guest, { fsName: 'cephfs', mounter: 'kernel' }, usage)).toEqual({
    states: ['healthy', 'dead', 'healthy'],
    options: expect.arrayContaining(['rasize=65536']),
  });
});

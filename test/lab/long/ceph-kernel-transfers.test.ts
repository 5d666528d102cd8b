// Export, import and rollback through the kernel's clients. long/ceph-transfers has the others, and the hard cases.
import { afterAll, beforeAll, it } from '@jest/globals';
import { startCephWithGuest } from '../ceph-guest.js';
import { ENCRYPTED, expectToWorkInUse } from '../in-use.js';
import { LAB_START_MS } from '../labs.js';

let lab: Awaited<ReturnType<typeof startCephWithGuest>>;

beforeAll(async () => void (lab = await startCephWithGuest()), LAB_START_MS);
afterAll(() => lab?.stop());

it.each([
  { pool: 'rbd', mounter: 'krbd' },
  { pool: 'rbd', mounter: 'krbd', ...ENCRYPTED },
  { pool: 'rbd', mounter: 'rbd-nbd' },
  { fsName: 'cephfs', mounter: 'kernel' },
])('exports, imports and rolls back a volume with %j', (parameters) =>
  expectToWorkInUse(lab.guest, {
    module: '@hawser/backend-ceph',
    config: { user: 'both' },
    classes: [parameters],
    steps: ['transfer'],
    mib: 16,
  }),
);

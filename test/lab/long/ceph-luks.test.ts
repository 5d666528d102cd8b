// RBD under dm-crypt, and trimming with each mounter. The guest has no QEMU, and the host no device mapper.
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { startCephWithGuest } from '../ceph-guest.js';
import { ENCRYPTED, expectToWorkInUse } from '../in-use.js';
import { LAB_START_MS } from '../labs.js';
import { healthInGuest } from '../suites/ceph/guest-health.js';
import { FENCE_TRIAL, RWO, expectSafeFences } from '../suites/ceph/harness.js';

const config = { user: 'both' };
const [KRBD, NBD] = ['krbd', 'rbd-nbd'].map((mounter) => ({ pool: 'rbd', mounter }));
const RBD = {
  module: '@hawser/backend-ceph',
  config,
  usedCommand: `rbd --id "\${CEPH_USER:-both}" diff "rbd/$0" | awk '$3 == "data" { sum += $2 } END { print sum }'`,
};

let lab: Awaited<ReturnType<typeof startCephWithGuest>>;

beforeAll(async () => void (lab = await startCephWithGuest({ CEPH_LAB_FS: '0' })), LAB_START_MS);
afterAll(() => lab?.stop());

const runTrial = async (program: string, request: object) =>
  String((await lab.guest.run(['node', program, JSON.stringify({ config, ...request })], { timeout: 240_000 })).stdout);

it('gives space back through qemu-storage-daemon', () =>
  expectToWorkInUse(lab.ceph, {
    ...RBD,
    config: { configFile: lab.ceph.configFile },
    usedCommand: `CEPH_USER=admin; ${RBD.usedCommand}`,
    classes: [{ pool: 'rbd', mounter: 'qemu-storage-daemon' }],
    steps: ['trim'],
  }));

it('detaches an rbd-nbd that has died under dm-crypt, and attaches it afresh', async () => {
  const parameters = { ...NBD, encrypted: 'true', mapOptions: 'nbd:try-netlink' };
  expect(await healthInGuest(lab.guest, parameters, RWO)).toEqual({
    states: ['healthy', 'stuck', 'dead', 'healthy'],
    options: expect.arrayContaining(['rw']),
  });
});

it("gives space back through the kernel's drivers, plain and encrypted", () =>
  expectToWorkInUse(lab.guest, {
    ...RBD,
    classes: [KRBD, NBD].flatMap((parameters) => [parameters, { ...parameters, ...ENCRYPTED }]),
    steps: ['trim'],
  }));

it('fences a writer under dm-crypt, hands the volume on, and grows another', async () => {
  const classes = [{ ...KRBD, encrypted: 'true', fstype: 'ext4' }];
  expectSafeFences(await runTrial(FENCE_TRIAL, { dir: '/tmp/fence', classes }), 1);
});

it('copies an encrypted image that is in use', () =>
  expectToWorkInUse(lab.guest, { ...RBD, classes: [{ ...KRBD, ...ENCRYPTED }], steps: ['snapshot', 'raw'] }));

// Local images and zvols, under dm-crypt and without it. The host's kernel has no device mapper.
import { afterAll, beforeAll, it } from '@jest/globals';
import { ENCRYPTED, expectToWorkInUse } from '../in-use.js';
import { type GuestLab, LAB_START_MS, startGuest } from '../labs.js';

const POOL = `inuse${process.pid}`;
const LOCAL = { module: '@hawser/backend-local', usedCommand: 'du -B1 backends/local/volumes/$0/data | cut -f1' };
const ZFS = {
  module: '@hawser/backend-zfs',
  usedCommand: `zpool sync ${POOL}; zfs get -Hpo value referenced ${POOL}/$0`,
};
const THIN = { poolname: POOL, thinprovision: 'yes' };

let guest: GuestLab;
const sh = (script: string) => guest.run(['sh', '-ec', script]);

beforeAll(async () => {
  guest = await startGuest();
  await sh(`truncate -s 768M /dev/shm/${POOL}.img; zpool create -m none ${POOL} /dev/shm/${POOL}.img`);
}, LAB_START_MS);

afterAll(() => guest && sh(`zpool destroy ${POOL}; rm /dev/shm/${POOL}.img`).finally(guest.stop));

it('copies, grows and trims an encrypted local image', () =>
  expectToWorkInUse(guest, { ...LOCAL, classes: [ENCRYPTED], steps: ['trim', 'snapshot', 'clone', 'grow', 'raw'] }));

it('finds the mount of an encrypted btrfs, which has a device number of its own', () =>
  expectToWorkInUse(guest, { ...LOCAL, classes: [{ ...ENCRYPTED, fstype: 'btrfs' }], steps: ['clone'], mib: 256 }));

it('copies, grows and trims an encrypted zvol', () =>
  expectToWorkInUse(guest, {
    ...ZFS,
    classes: [{ ...THIN, ...ENCRYPTED }],
    steps: ['trim', 'snapshot', 'clone', 'grow', 'raw'],
  }));

it('exports, imports and rolls back an encrypted local image', () =>
  expectToWorkInUse(guest, { ...LOCAL, classes: [ENCRYPTED], steps: ['transfer'], mib: 16 }));

it('exports, imports and rolls back an encrypted zvol', () =>
  expectToWorkInUse(guest, { ...ZFS, classes: [{ ...THIN, ...ENCRYPTED }], steps: ['transfer'], mib: 16 }));

it('trims a plain local image', () => expectToWorkInUse(guest, { ...LOCAL, classes: [{}], steps: ['trim'] }));

it('trims a plain zvol', () => expectToWorkInUse(guest, { ...ZFS, classes: [THIN], steps: ['trim'] }));

it('leaves a thick zvol its whole size after a trim', () => {
  // This fails unless the data and the reservation together cover the volume.
  const covered = `[ "$(zfs get -Hpo value used ${POOL}/$0)" -ge "$(zfs get -Hpo value volsize ${POOL}/$0)" ]`;
  const usedCommand = `zpool sync ${POOL}; ${covered}; ${ZFS.usedCommand}`;
  return expectToWorkInUse(guest, { ...ZFS, usedCommand, classes: [{ poolname: POOL }], steps: ['trim'] });
});

import { type Access, createLogger } from '@hawser/sdk';
import { expect, it } from '@jest/globals';
import { formatRef, parseRef } from '../src/address.js';
import { accessToTakenOver } from '../src/ceph-csi/attributes.js';
import { parseHandle, siblingHandle, storageOf } from '../src/ceph-csi/handle.js';

const [UUID, OTHER] = ['b0285c97-a0ce-11eb-8c66-0242ac110002', '17b6a7a5-5f1a-4a0b-9d3c-1c2f7e0e6d11'];
const HANDLE = `0001-0009-rook-ceph-000000000000001a-${UUID}`;

it.each([
  ['rbd.csi.ceph.com', 'rbd'],
  ['rook-ceph.cephfs.csi.ceph.com', 'cephfs'],
  ['nfs.csi.ceph.com', undefined],
  ['myrbd.csi.ceph.com', undefined],
])('takes the driver %s for %s', (driver, storage) => expect(storageOf(driver)).toBe(storage));

it('reads a handle', () => {
  expect(parseHandle(HANDLE)).toEqual({ cluster: 'rook-ceph', location: 26, uuid: UUID });
  expect(siblingHandle(HANDLE, `db-${OTHER}`)).toBe(HANDLE.replace(UUID, OTHER));
});

it.each([HANDLE.replace('0009', '0008'), HANDLE.replace('0001', '0002'), `${HANDLE}-static`, `csi-vol-${UUID}`])(
  'takes %s for no handle',
  (text) => expect(parseHandle(text)).toBeUndefined(),
);

it.each([`east/csi.2/tenant/csi-snap-${UUID}`, `east/csi.fs1/csi-vol-${UUID}`])('keeps the ref %s', (ref) => {
  expect(parseRef(ref)).toMatchObject({ inJournal: true });
  expect(formatRef(parseRef(ref)!)).toBe(ref);
});

it.each([
  [
    'rbd',
    'auto',
    { mapOptions: 'krbd:exclusive,lock_on_read;nbd:try-netlink' },
    { mapOptions: 'krbd:lock_on_read;nbd:try-netlink' },
  ],
  [
    'cephfs',
    'manual',
    { kernelMountOptions: 'recover_session=clean,ms_mode=secure' },
    { kernelMountOptions: 'ms_mode=secure' },
  ],
  ['cephfs', 'auto', {}, { mounter: 'fuse', tryOtherMounters: 'false' }],
  ['cephfs', 'auto', { mounter: 'kernel' }, { mounter: 'kernel' }],
] as const)('makes do with a PV of %s with failover %s and %j', (storage, failover, attributes, expected) => {
  const access: Access = { readOnly: false, shared: false, failover, attributes, knows: () => Promise.resolve(false) };
  expect(accessToTakenOver(access, storage, createLogger('silent')).attributes).toEqual(expected);
});

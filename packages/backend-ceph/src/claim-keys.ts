import type { Claim } from '@hawser/sdk';

/** What else ceph-csi notes on an image. It would be wrong on a copy. */
export const OWNER_KEYS = [
  'csi.storage.k8s.io/pv/name',
  'csi.storage.k8s.io/volumesnapshot/name',
  'csi.storage.k8s.io/volumesnapshot/namespace',
  'csi.storage.k8s.io/volumesnapshotcontent/name',
];

/** A claim under the keys that ceph-csi gives it, where people and their scripts look. With none, the values are missing. */
export function claimEntries(claim: Claim | undefined): [key: string, value: string | undefined][] {
  return [
    ['csi.storage.k8s.io/pvc/name', claim?.name],
    ['csi.storage.k8s.io/pvc/namespace', claim?.namespace],
  ];
}

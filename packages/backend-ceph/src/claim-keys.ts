import type { Claim } from '@hawser/sdk';

/** A claim under the keys that ceph-csi gives it, where people and their scripts look. With none, the values are missing. */
export function claimEntries(claim: Claim | undefined): [key: string, value: string | undefined][] {
  return [
    ['csi.storage.k8s.io/pvc/name', claim?.name],
    ['csi.storage.k8s.io/pvc/namespace', claim?.namespace],
  ];
}

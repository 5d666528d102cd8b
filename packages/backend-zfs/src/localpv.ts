// How OpenEBS ZFS LocalPV names things. A volume's handle is its dataset's last name, and a snapshot's is VOLUME@SNAPSHOT.
import { type Attributes, type ForeignDriver, Refused } from '@hawser/sdk';
import {
  PARTIAL,
  isDatasetName,
  isSnapshotName,
  lastNameOf,
  looksLikeTombstone,
  parentOf,
  splitSnapshot,
} from './names.js';

export const LOCALPV = 'zfs.csi.openebs.io';
export const POOL_ATTRIBUTE = 'openebs.io/poolname';

/** Each part is also the name of a custom resource. */
const HANDLES = { volume: /^[a-z0-9][a-z0-9.-]*$/, snapshot: /^[a-z0-9][a-z0-9.-]*@[a-z0-9][a-z0-9.-]*$/ };
const ENDS_IN_UID = /-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;

export const localPv: ForeignDriver = {
  isHandle: (handle, kind) => HANDLES[kind].test(handle),
  // Its older volumes have the second, and so do the classes in its manual.
  nodeLabels: ['openebs.io/nodeid', 'openebs.io/nodename'],
};

/** The name in ZFS that a PersistentVolume gives a handle, if it gives one. */
export function nameByAttributes(handle: string, attributes: Attributes = {}): string | undefined {
  const parent = attributes[POOL_ATTRIBUTE];
  if (parent === undefined) return undefined;
  if (isDatasetName(parent)) return `${parent}/${handle}`;
  throw new Refused(
    `The "${POOL_ATTRIBUTE}" of ${handle} is "${parent}", which Hawser does not take for a dataset's name.`,
  );
}

/** Throws for a name that this back end would misread once it had labels. */
export function refuseReservedName(name: string): void {
  const { dataset, snapshot } = splitSnapshot(name);
  if (dataset.endsWith(PARTIAL) || looksLikeTombstone(dataset))
    throw new Refused(`${name} is not taken over, since Hawser gives such names to datasets that it sweeps away.`);
  if (snapshot && !isSnapshotName(snapshot))
    throw new Refused(`${name} is not taken over, since a snapshot's name must start with a letter and have no dot.`);
}

/** Whether it took this snapshot only to make this clone. It names that after the clone, and gives it no handle. */
export function isMadeForClone(origin: string, clone: string): boolean {
  const { dataset, snapshot } = splitSnapshot(origin);
  return snapshot === lastNameOf(clone) && parentOf(dataset) === parentOf(clone) && ENDS_IN_UID.test(snapshot);
}

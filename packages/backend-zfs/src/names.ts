// The names that this back end makes or accepts. The engine's names have no dots, so none can be mistaken for these.

const DATASET = /^[A-Za-z][\w.:-]*(\/\w[\w.:-]*)*$/;
const SNAPSHOT = /^[a-z][a-z0-9-]*$/;

/** Ends the name of a copy from another pool or node, until it is complete. */
export const PARTIAL = '.partial';

/** Starts the name of a temporary snapshot. Existing pools have this prefix, so it must not change. */
export const TEMPORARY_PREFIX = 'hawser.scaffold.';

/** Starts the name of a snapshot that marks a round of a move. */
export const MARK_PREFIX = 'hawser.move.';

/** Whether ZFS would read this as one pool or dataset, and not as an option, a snapshot, a range or a path. */
export function isDatasetName(name: string): boolean {
  return DATASET.test(name);
}

export function isVolumeRef(ref: string): boolean {
  return isDatasetName(ref) && ref.includes('/');
}

export function isSnapshotName(name: string): boolean {
  return SNAPSHOT.test(name);
}

export function poolOf(name: string): string {
  return name.replace(/[/@].*/, '');
}

export function parentOf(dataset: string): string {
  return dataset.replace(/\/[^/]*$/, '');
}

export function lastNameOf(dataset: string): string {
  return dataset.replace(/.*\//, '');
}

export function splitSnapshot(name: string): { dataset: string; snapshot: string } {
  const [dataset = '', ...rest] = name.split('@');
  return { dataset, snapshot: rest.join('@') };
}

/** `tank/k8s/volume@snap` has the ref `tank/k8s@snap`, which stays true when its volume becomes a tombstone. */
export function snapshotRef(name: string): string {
  const { dataset, snapshot } = splitSnapshot(name);
  return `${parentOf(dataset)}@${snapshot}`;
}

/** What a deleted volume is called while snapshots still need it. */
export function tombstoneName(name: string, guid: string): string {
  return `${name}.deleted-${guid}`;
}

export function looksLikeTombstone(name: string): boolean {
  return /\.deleted-\d+$/.test(name);
}

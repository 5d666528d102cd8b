/** What one of ceph-csi's handles says. Those of RBD and CephFS, and of volumes and snapshots, have one form. */
export interface CsiHandle {
  readonly cluster: string;
  /** The id of a pool or of a filesystem. */
  readonly location: number;
  readonly uuid: string;
}

const UUID = /[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}$/;
const HANDLE = new RegExp(`^0001-([\\da-f]{4})-(.+)-(0{8}[\\da-f]{8})-(${UUID.source})`);

/** Which of ceph-csi's drivers has this name. Rook puts its namespace and a dot before each. */
export function storageOf(driver: string): 'rbd' | 'cephfs' | undefined {
  const storage = /^(?:[a-z\d][a-z\d-]*\.)?(rbd|cephfs)\.csi\.ceph\.com$/.exec(driver)?.[1];
  return storage === 'rbd' || storage === 'cephfs' ? storage : undefined;
}

export function parseHandle(handle: string): CsiHandle | undefined {
  const [, length = '', cluster, location = '', uuid] = HANDLE.exec(handle) ?? [];
  if (uuid === undefined || cluster?.length !== parseInt(length, 16)) return undefined;
  return { cluster, location: parseInt(location, 16), uuid };
}

/** Kubernetes makes such a handle for a volume of its former in-tree RBD plugin. */
export function isMigrationHandle(handle: string): boolean {
  return /^mig_mons-.*_image-/.test(handle);
}

/** The name of each image, subvolume and snapshot ends with the UUID of its handle. */
export function uuidIn(name: string): string | undefined {
  return UUID.exec(name)?.[0];
}

/** The handle of what has this name, in the same pool or filesystem as `handle`. */
export function siblingHandle(handle: string, name: string | undefined): string | undefined {
  const uuid = uuidIn(name ?? '');
  return uuid && handle.replace(UUID, uuid);
}

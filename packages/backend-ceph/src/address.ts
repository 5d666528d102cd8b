import { InvalidArgument, MAX_REF_LENGTH, type Ref, fitsHandle } from '@hawser/sdk';

// A ref names a pool or a filesystem by its id, which is short and survives a rename.

/** An RBD image or one of Hawser's snapshots: `CLUSTER/POOL/NAME` or `CLUSTER/POOL/NAMESPACE/NAME`. */
export interface RbdAddress {
  readonly type: 'rbd';
  readonly cluster: string;
  readonly pool: number;
  readonly namespace: string;
  readonly name: string;
  /** Its record is in ceph-csi's journal. The ref then has `csi.` before the number. Only for a snapshot. */
  readonly inJournal?: boolean;
}

/** One of Hawser's subvolumes or their snapshots: `CLUSTER/fsN/NAME`. */
export interface SubvolumeAddress {
  readonly type: 'subvolume';
  readonly cluster: string;
  readonly filesystem: number;
  readonly name: string;
  /** Its record is in ceph-csi's journal. The ref then has `csi.` before the number. */
  readonly inJournal?: boolean;
}

/** Any folder of a filesystem: `CLUSTER/pathN/A/B`. */
export interface PathAddress {
  readonly type: 'path';
  readonly cluster: string;
  readonly filesystem: number;
  readonly path: string;
}

export type Address = RbdAddress | SubvolumeAddress | PathAddress;

/** Returns `undefined` for a ref that this back end would not have made. */
export function parseRef(ref: Ref): Address | undefined {
  const [cluster = '', place = '', ...parts] = ref.split('/');
  const [, csi, prefix, digits] = /^(csi\.(?!path))?(|fs|path)(0|[1-9]\d{0,9})$/.exec(place) ?? [];
  const mark = csi === undefined ? {} : { inJournal: true };
  const [id, name] = [Number(digits), parts.at(-1)];
  if (prefix === 'path') return { type: 'path', cluster, filesystem: id, path: `/${parts.join('/')}` };
  if (name === undefined) return undefined;
  if (prefix === 'fs' && parts.length === 1) return { type: 'subvolume', cluster, filesystem: id, name, ...mark };
  if (prefix !== '' || parts.length > 2) return undefined;
  return { type: 'rbd', cluster, pool: id, namespace: parts.at(-2) ?? '', name, ...mark };
}

export function formatRef(address: Address): Ref {
  const csi = address.type !== 'path' && address.inJournal ? 'csi.' : '';
  const parts =
    address.type === 'rbd'
      ? [`${csi}${address.pool}`, address.namespace, address.name]
      : address.type === 'subvolume'
        ? [`${csi}fs${address.filesystem}`, address.name]
        : [`path${address.filesystem}`, ...address.path.split('/')];
  return [address.cluster, ...parts.filter(Boolean)].join('/');
}

/** The ref of something that is about to be created. Throws if it is too long for a handle. */
export function newRef(address: Address): Ref {
  const ref = formatRef(address);
  if (fitsHandle(ref)) return ref;
  throw new InvalidArgument(
    `"${ref}" does not fit the ${MAX_REF_LENGTH} characters that a handle has for it. Shorten the name's prefix, the ` +
      'clusterID or the RADOS namespace.',
  );
}

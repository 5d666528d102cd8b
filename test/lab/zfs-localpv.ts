// What OpenEBS ZFS LocalPV 2.6 runs on a node, and keeps in Kubernetes. A volume is given as POOLNAME/HANDLE.
import { randomUUID } from 'node:crypto';
import { basename, dirname } from 'node:path';

export const LOCALPV = 'zfs.csi.openebs.io';

const SIZE = 32 * 2 ** 20;

export const newVolume = (poolname: string) => `${poolname}/pvc-${randomUUID()}`;
export const newSnapshot = (volume: string) => `${volume}@snapshot-${randomUUID()}`;
export const handleOf = (name: string) => basename(name);

/** What its PersistentVolume says of a volume. */
export const pvOf = (name: string) => ({
  handle: handleOf(name),
  attributes: { 'openebs.io/poolname': dirname(name), 'openebs.io/cas-type': 'localpv-zfs' },
});

function datasetOptions({ size = SIZE, quotatype = 'quota', thick = false, mountpoint = 'legacy' }) {
  const reservation = thick ? `-o ${quotatype.replace('quota', 'reservation')}=${size}` : '';
  return `-o ${quotatype}=${size} ${reservation} -o mountpoint=${mountpoint}`;
}

const awaitDevice = (name: string) => `until [[ -b /dev/zvol/${name} ]]; do sleep 0.2; done`;

export const localPv = {
  dataset: (name: string, options = {}) => `zfs create ${datasetOptions(options)} ${name}`,
  zvol: (name: string, { size = SIZE, thin = false, more = '' } = {}) =>
    `zfs create ${thin ? '-s' : ''} -V ${size} ${more} ${name}; ${awaitDevice(name)}`,
  format: (name: string) => `mkfs.ext4 -q -F -m0 /dev/zvol/${name}`,
  snapshot: (name: string) => `zfs snapshot ${name}`,
  restore: (snapshot: string, name: string, kind: 'dataset' | 'zvol' = 'dataset') =>
    `zfs clone ${kind === 'dataset' ? datasetOptions({}) : ''} ${snapshot} ${name}`,
  clone: (volume: string, name: string, kind: 'dataset' | 'zvol' = 'dataset') =>
    `zfs snapshot ${volume}@${handleOf(name)}; ${localPv.restore(`${volume}@${handleOf(name)}`, name, kind)}`,
  destroy: (name: string) => `zfs destroy ${name.includes('@') ? '' : '-r'} ${name}`,
  /** Runs the script in the volume's folder, as a pod would. */
  inPod: (name: string, script: string, kind: 'dataset' | 'zvol' = 'dataset') =>
    `dir=$(mktemp -d); mount ${kind === 'dataset' ? `-t zfs ${name}` : `/dev/zvol/${name}`} $dir
    (cd $dir; ${script}); umount $dir`,
};

const GROUP = 'zfs.openebs.io';

/** Stand-ins for its definitions. */
export const LOCALPV_CRDS = ['ZFSVolume', 'ZFSSnapshot'].map((kind) => ({
  apiVersion: 'apiextensions.k8s.io/v1',
  kind: 'CustomResourceDefinition',
  metadata: { name: `${kind.toLowerCase()}s.${GROUP}` },
  spec: {
    group: GROUP,
    scope: 'Namespaced',
    names: { kind, plural: `${kind.toLowerCase()}s` },
    versions: [
      {
        name: 'v1',
        served: true,
        storage: true,
        schema: { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } },
      },
    ],
  },
}));

/** The ZFSVolume or ZFSSnapshot of something on the node with this `openebs.io/nodeid`. */
export function recordOf(name: string, ownerNodeID: string, metadata = {}) {
  const [volume, snapshot] = handleOf(name).split('@');
  return {
    apiVersion: `${GROUP}/v1`,
    kind: snapshot ? 'ZFSSnapshot' : 'ZFSVolume',
    metadata: {
      name: snapshot ?? volume,
      namespace: 'default',
      finalizers: [`${GROUP}/finalizer`],
      labels: { 'kubernetes.io/nodename': ownerNodeID, ...(snapshot && { 'openebs.io/persistent-volume': volume }) },
      ...metadata,
    },
    spec: { capacity: String(SIZE), ownerNodeID, poolName: dirname(name) },
    status: { state: 'Ready' },
  };
}

// The Kubernetes objects that ceph-csi and the standard sidecars leave behind.
import type { FailoverCluster } from '../failover-cluster.js';
import { writerOf } from '../failover-workload.js';
import { fillVolume } from './contents.js';
import { type Made, imageOf, selfMadeCephCsi } from './layouts.js';
import { addCsiUsers } from './users.js';

export const OLD_DRIVER = 'rbd.csi.ceph.com';
export const OLD_CLASS = 'csi-rbd-sc';
export const OLD_FINALIZERS = [
  'external-provisioner.volume.kubernetes.io/finalizer',
  'external-attacher/rbd-csi-ceph-com',
];

const PARAMETERS = { clusterID: 'default', pool: 'rbd', imageFeatures: 'layering' };
const SIZE = { storage: '32Mi' };
const [PROVISIONER, NODE] = ['provisioner', 'node'].map((role) => ({ name: `csi-rbd-${role}`, namespace: 'default' }));

export const secretKeys = (stem: string, { name, namespace } = PROVISIONER) => ({
  [`${stem}-name`]: name,
  [`${stem}-namespace`]: namespace,
});

export const claimOf = (name: string, spec = {}) => ({
  apiVersion: 'v1',
  kind: 'PersistentVolumeClaim',
  metadata: { name },
  spec: { accessModes: ['ReadWriteOnce'], storageClassName: OLD_CLASS, resources: { requests: SIZE }, ...spec },
});

function volumeOf({ name, handle, attributes }: Made, claim: string, annotations: Record<string, string>) {
  return {
    apiVersion: 'v1',
    kind: 'PersistentVolume',
    metadata: {
      name,
      finalizers: OLD_FINALIZERS,
      annotations: {
        'pv.kubernetes.io/provisioned-by': OLD_DRIVER,
        ...secretKeys('volume.kubernetes.io/provisioner-deletion-secret'),
        ...annotations,
      },
    },
    spec: {
      accessModes: ['ReadWriteOnce'],
      capacity: SIZE,
      claimRef: { namespace: 'default', name: claim },
      storageClassName: OLD_CLASS,
      persistentVolumeReclaimPolicy: 'Delete',
      csi: {
        driver: OLD_DRIVER,
        fsType: 'ext4',
        volumeHandle: handle,
        volumeAttributes: { ...attributes, 'storage.kubernetes.io/csiProvisionerIdentity': `1-8081-${OLD_DRIVER}` },
        controllerExpandSecretRef: PROVISIONER,
        nodeStageSecretRef: NODE,
      },
    },
  };
}

/** Installs ceph-csi's CSIDriver, Secrets and StorageClass. */
export async function leftByCephCsi(cluster: Pick<FailoverCluster, 'kube' | 'ceph' | 'follow'>) {
  const { kube, ceph } = cluster;
  const { rbd: users } = await addCsiUsers(ceph);
  const cephCsi = selfMadeCephCsi(ceph, { clusterID: PARAMETERS.clusterID });
  const apiVersion = 'storage.k8s.io/v1';
  await kube.apply(
    { apiVersion: 'v1', kind: 'Secret', metadata: PROVISIONER, stringData: users.provisioner },
    { apiVersion: 'v1', kind: 'Secret', metadata: NODE, stringData: users.node },
    {
      apiVersion,
      kind: 'CSIDriver',
      metadata: { name: OLD_DRIVER },
      spec: { attachRequired: true, podInfoOnMount: false, fsGroupPolicy: 'File' },
    },
    {
      apiVersion,
      kind: 'StorageClass',
      metadata: { name: OLD_CLASS },
      provisioner: OLD_DRIVER,
      allowVolumeExpansion: true,
      parameters: {
        ...PARAMETERS,
        'csi.storage.k8s.io/fstype': 'ext4',
        ...secretKeys('csi.storage.k8s.io/provisioner-secret'),
        ...secretKeys('csi.storage.k8s.io/controller-expand-secret'),
        ...secretKeys('csi.storage.k8s.io/node-stage-secret', NODE),
      },
    },
  );
  const lines = async (command: string) => String((await ceph.run(command.split(' '))).stdout).split('\n');

  return {
    cephCsi,
    /** A volume whose file `greeting` has the name, with its PV, its claim and a StatefulSet that writes to it. */
    async statefulSet(name: string, annotations = {}) {
      const made = await cephCsi.createVolume(PARAMETERS);
      await fillVolume(ceph, made, { greeting: name });
      cluster.follow(name, made.handle, imageOf(made));
      await kube.apply(volumeOf(made, name, annotations), claimOf(name, { volumeName: made.name }), writerOf(name));
      return made;
    },
    greetingOf: (name: string) => kube.kubectl('exec', `${name}-0`, '--', 'cat', '/data/greeting'),
    /** The pool's images, and the entries of ceph-csi's journal. */
    async leftovers() {
      const objects = (await lines('rados -p rbd ls')).filter((name) => name.startsWith('csi.'));
      const entries = objects.map((name) =>
        name.endsWith('.default') ? lines(`rados -p rbd listomapkeys ${name}`) : name,
      );
      return (await Promise.all([lines('rbd ls'), ...entries])).flat().filter(Boolean);
    },
  };
}

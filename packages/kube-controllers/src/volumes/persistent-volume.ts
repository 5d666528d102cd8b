import { type KubeClient, NODES } from '@hawser/kube';
import type { Topology } from '@hawser/sdk';
import type { VolumeInfo } from '@hawser/sdk/engine';
import type { PersistentVolume } from '../kinds.js';
import { type BackendNames, type FrontEnd, driverOf } from '../names.js';
import { HOSTNAME } from '../scheduling.js';
import type { ProvisioningIntent } from './provisioning-intent.js';
import { quantityOf } from './quantity.js';
import { secretAnnotations } from './secrets.js';

export const PROVISIONED_BY = 'pv.kubernetes.io/provisioned-by';
export const RECYCLE = 'hawser.dev/recycle';

/** Keeps a PV whose policy is Delete until its volume is gone, even if the PV is deleted before its claim. */
export const DELETION_FINALIZER = 'hawser.dev/delete-volume';

/** The standard provisioner uses the same annotations, so either can delete a volume that the other created. */
export const PROVISIONER_SECRET = 'volume.kubernetes.io/provisioner-deletion-secret';

/** The standard resizer reads the same annotations. */
export const MODIFY_SECRET = 'volume.kubernetes.io/controller-modify-secret';

export type NodeAffinity = NonNullable<PersistentVolume['spec']>['nodeAffinity'];

/** kubelet labels a node with a driver's topology only when a CSI driver registers, so Flex uses the host name label. */
export async function nodeLabelsOf(
  client: KubeClient,
  frontEnd: FrontEnd,
  volume: VolumeInfo,
  signal: AbortSignal,
): Promise<Topology | undefined> {
  if (frontEnd === 'csi' || volume.node === undefined) return volume.topology;
  const node = await client.get(NODES, { name: volume.node }, signal);
  return { [HOSTNAME]: node?.metadata.labels?.[HOSTNAME] ?? volume.node };
}

export function nodeAffinityOf(nodeLabels: Topology = {}): NodeAffinity {
  const matchExpressions = Object.entries(nodeLabels).map(([key, value]) => ({ key, operator: 'In', values: [value] }));
  return matchExpressions.length > 0 ? { required: { nodeSelectorTerms: [{ matchExpressions }] } } : undefined;
}

/** The PV for a volume, pre-bound to its claim. `nodeLabels` are those of the nodes that can reach it. */
export function persistentVolume(
  backend: BackendNames,
  intent: ProvisioningIntent,
  volume: VolumeInfo,
  nodeLabels: Topology = {},
): PersistentVolume {
  const driver = driverOf(backend, intent.frontEnd);
  return {
    metadata: {
      name: intent.name,
      finalizers: intent.reclaimPolicy === 'Delete' ? [DELETION_FINALIZER] : [],
      annotations: {
        [PROVISIONED_BY]: driver,
        ...secretAnnotations(PROVISIONER_SECRET, intent.secrets.provisioner),
        ...secretAnnotations(MODIFY_SECRET, intent.secrets.controllerModify),
        ...(volume.recycle && { [RECYCLE]: 'true' }),
      },
    },
    spec: {
      claimRef: { apiVersion: 'v1', kind: 'PersistentVolumeClaim', ...intent.claim },
      storageClassName: intent.className,
      volumeAttributesClassName: intent.attributesClass?.name,
      capacity: { storage: quantityOf(volume.size) },
      accessModes: intent.accessModes,
      volumeMode: intent.block ? 'Block' : 'Filesystem',
      mountOptions: intent.mountOptions,
      persistentVolumeReclaimPolicy: intent.reclaimPolicy,
      nodeAffinity: nodeAffinityOf(nodeLabels),
      ...sourceOf(driver, intent, volume),
    },
  };
}

function sourceOf(
  driver: string,
  intent: ProvisioningIntent,
  { handle, attributes, ...volume }: VolumeInfo,
): PersistentVolume['spec'] {
  const { secrets } = intent;
  const fsType = intent.block ? undefined : volume.fsType;
  if (intent.frontEnd === 'flex') {
    const options = { ...attributes, volumeId: handle };
    const readOnly = intent.accessModes.every((mode) => mode === 'ReadOnlyMany');
    return { flexVolume: { driver, fsType, options, readOnly, secretRef: secrets.nodePublish ?? secrets.nodeStage } };
  }
  return {
    csi: {
      driver,
      fsType,
      volumeHandle: handle,
      volumeAttributes: attributes,
      controllerPublishSecretRef: secrets.controllerPublish,
      controllerExpandSecretRef: secrets.controllerExpand,
      nodeStageSecretRef: secrets.nodeStage,
      nodePublishSecretRef: secrets.nodePublish,
      nodeExpandSecretRef: secrets.nodeExpand,
    },
  };
}

import type { KubeObject, Plain, Resource } from '@hawser/kube';
import type * as k8s from '@kubernetes/client-node';
import type { Condition } from './conditions.js';

export type Claim = Plain<k8s.V1PersistentVolumeClaim>;
export type PersistentVolume = Plain<k8s.V1PersistentVolume>;
export type StorageClass = Plain<k8s.V1StorageClass>;
export type AttributesClass = Plain<k8s.V1VolumeAttributesClass>;
export type VolumeAttachment = Plain<k8s.V1VolumeAttachment>;
export type StorageCapacity = Plain<k8s.V1CSIStorageCapacity>;
export type ConfigMap = Plain<k8s.V1ConfigMap>;
export type Pod = Plain<k8s.V1Pod>;
export type DisruptionBudget = Plain<k8s.V1PodDisruptionBudget>;

/** The controller reports these to the operator, whose image may not contain the back end's code. */
export interface DriverCapabilities {
  scope: 'cluster' | 'node';
  grants: boolean;
  /** Whether it can move volumes off a lost node. An older controller does not say. */
  failover?: boolean;
}

/** The part of a StorageBackend that a driver writes. The operator has the whole type. */
export interface StorageBackend extends KubeObject {
  status?: { driver?: DriverCapabilities; workNamespaces?: Record<string, boolean> };
}

export interface StoragePool extends KubeObject {
  spec: { backend: string; name?: string; node?: string; devices?: string[]; parameters?: Record<string, string> };
  status?: { conditions?: Condition[] };
}

export type VolumeMovePhase =
  | 'Pending'
  | 'Copying'
  | 'Stopping'
  | 'Finishing'
  | 'Switching'
  | 'Cleaning'
  | 'Succeeded'
  | 'Undoing'
  | 'Failed'
  | 'Cancelled';

/** The CRD says what each field means. */
export interface VolumeMove extends KubeObject {
  spec: { claimName: string; node: string };
  status?: {
    phase?: VolumeMovePhase;
    message?: string;
    from?: string;
    progress?: { done: number; total: number; percent: number };
    backend?: string;
    volumeHandle?: string;
    moveId?: string;
    request?: { at: string; after: string };
    conditions?: Condition[];
  };
}

export interface VolumeSnapshot extends KubeObject {
  status?: { boundVolumeSnapshotContentName?: string; readyToUse?: boolean };
}

export interface SnapshotClass extends KubeObject {
  driver?: string;
  parameters?: Record<string, string>;
}

export interface SnapshotContent extends KubeObject {
  spec: {
    driver: string;
    deletionPolicy: 'Delete' | 'Retain';
    source: { volumeHandle?: string; snapshotHandle?: string };
    sourceVolumeMode?: string;
    volumeSnapshotClassName?: string;
    volumeSnapshotRef: { name: string; namespace: string; uid?: string };
  };
  status?: {
    snapshotHandle?: string;
    volumeGroupSnapshotHandle?: string;
    /** In nanoseconds since 1970. */
    creationTime?: number;
    restoreSize?: number;
    readyToUse?: boolean;
    error?: { message?: string; time?: string };
  };
}

/** One of a group's snapshots. The snapshot controller makes a VolumeSnapshotContent from it. */
export interface GroupMember {
  volumeHandle: string;
  snapshotHandle: string;
  /** In nanoseconds since 1970. */
  creationTime?: number;
  restoreSize?: number;
  readyToUse?: boolean;
}

export interface GroupSnapshotContent extends KubeObject {
  spec: {
    driver: string;
    deletionPolicy: 'Delete' | 'Retain';
    source: {
      volumeHandles?: string[];
      groupSnapshotHandles?: { volumeGroupSnapshotHandle: string; volumeSnapshotHandles: string[] };
    };
    volumeGroupSnapshotClassName?: string;
    volumeGroupSnapshotRef: { name: string; namespace: string; uid?: string };
  };
  status?: {
    volumeGroupSnapshotHandle?: string;
    /** In ISO 8601. */
    creationTime?: string;
    readyToUse?: boolean;
    error?: { message?: string; time?: string };
    volumeSnapshotInfoList?: GroupMember[];
    /** What v1beta1 has in place of that list. */
    volumeSnapshotHandlePairList?: Pick<GroupMember, 'volumeHandle' | 'snapshotHandle'>[];
  };
}

function resource<T extends KubeObject>(apiVersion: string, kind: string): Resource<T> {
  return { apiVersion, kind, plural: `${kind.toLowerCase().replace(/s$/, 'se').replace(/y$/, 'ie')}s` };
}

const STORAGE = 'storage.k8s.io/v1';
const SNAPSHOT = 'snapshot.storage.k8s.io/v1';
/** Which versions a cluster serves depends on the age of its snapshot CRDs. */
const GROUP_SNAPSHOT = ['v1', 'v1beta2', 'v1beta1'].map((version) => `groupsnapshot.storage.k8s.io/${version}`);
const HAWSER = 'hawser.dev/v1alpha1';

export const CLAIMS = resource<Claim>('v1', 'PersistentVolumeClaim');
export const VOLUMES = resource<PersistentVolume>('v1', 'PersistentVolume');
export const CONFIG_MAPS = resource<ConfigMap>('v1', 'ConfigMap');
export const SECRETS = resource<Plain<k8s.V1Secret>>('v1', 'Secret');
export const PODS = resource<Pod>('v1', 'Pod');
export const BUDGETS = resource<DisruptionBudget>('policy/v1', 'PodDisruptionBudget');
export const CLASSES = resource<StorageClass>(STORAGE, 'StorageClass');
/** They are stable since Kubernetes 1.34. */
export const ATTRIBUTES_CLASSES = [STORAGE, `${STORAGE}beta1`].map((apiVersion) =>
  resource<AttributesClass>(apiVersion, 'VolumeAttributesClass'),
);
export const ATTACHMENTS = resource<VolumeAttachment>(STORAGE, 'VolumeAttachment');
export const CSI_NODES = resource<Plain<k8s.V1CSINode>>(STORAGE, 'CSINode');
export const CAPACITIES = resource<StorageCapacity>(STORAGE, 'CSIStorageCapacity');
export const SNAPSHOTS = resource<VolumeSnapshot>(SNAPSHOT, 'VolumeSnapshot');
export const SNAPSHOT_CLASSES = resource<SnapshotClass>(SNAPSHOT, 'VolumeSnapshotClass');
export const SNAPSHOT_CONTENTS = resource<SnapshotContent>(SNAPSHOT, 'VolumeSnapshotContent');
export const GROUP_SNAPSHOT_CLASSES = GROUP_SNAPSHOT.map((apiVersion) =>
  resource<SnapshotClass>(apiVersion, 'VolumeGroupSnapshotClass'),
);
export const GROUP_SNAPSHOT_CONTENTS = GROUP_SNAPSHOT.map((apiVersion) =>
  resource<GroupSnapshotContent>(apiVersion, 'VolumeGroupSnapshotContent'),
);
export const BACKENDS = resource<StorageBackend>(HAWSER, 'StorageBackend');
export const MOVES = resource<VolumeMove>(HAWSER, 'VolumeMove');
export const POOLS = resource<StoragePool>(HAWSER, 'StoragePool');

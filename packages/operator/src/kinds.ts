import type { KubeObject, Plain, Resource } from '@hawser/kube';
import type { Condition, DriverCapabilities } from '@hawser/kube-controllers/internal';
import type * as k8s from '@kubernetes/client-node';

export type CsiDriver = Plain<k8s.V1CSIDriver>;
export type DaemonSet = Plain<k8s.V1DaemonSet>;
export type Deployment = Plain<k8s.V1Deployment>;
export type DisruptionBudget = Plain<k8s.V1PodDisruptionBudget>;
export type Node = Plain<k8s.V1Node>;
export type Toleration = Plain<k8s.V1Toleration>;

/** Where a driver's node pods, or its controller pods, may run. */
export interface PodPlacement {
  nodeSelector?: Record<string, string>;
  tolerations?: Toleration[];
  affinity?: Plain<k8s.V1Affinity>;
}

/**
 * One entry of `spec.files`. The CRD requires exactly one of `configMap` and `secret`, and a key that no other entry
 * has.
 */
export interface BackendFile {
  configMap?: string;
  secret?: string;
  /** The key in that object, and the file's name. */
  key: string;
  /** The back end's setting that is given the file's path. */
  setting?: string;
  /** With this, a missing ConfigMap is created. One that exists is never changed. */
  initialContent?: string;
}

/** Has the name of the back end that it deploys. */
export interface StorageBackend extends KubeObject {
  spec: {
    package?: string;
    image?: string;
    driverName?: string;
    takeOver?: string[];
    config?: Record<string, unknown>;
    secretName?: string;
    controllerSecretName?: string;
    nodeSecretName?: string;
    files?: BackendFile[];
    keyProviders?: { configMap?: string; key?: string; secret?: string };
    privilegedController?: boolean;
    csi: boolean;
    flex: boolean;
    flexInline?: boolean;
    nodePort?: number;
    placement?: { node?: PodPlacement; controller?: PodPlacement };
  };
  status?: {
    conditions?: Condition[];
    driver?: DriverCapabilities;
    driverName?: string;
    takeOver?: string[];
    nodePort?: number;
    flexDir?: string;
  };
}

export const BACKENDS: Resource<StorageBackend> = {
  apiVersion: 'hawser.dev/v1alpha1',
  kind: 'StorageBackend',
  plural: 'storagebackends',
};
export const CSI_DRIVERS: Resource<CsiDriver> = {
  apiVersion: 'storage.k8s.io/v1',
  kind: 'CSIDriver',
  plural: 'csidrivers',
};
export const DAEMON_SETS: Resource<DaemonSet> = { apiVersion: 'apps/v1', kind: 'DaemonSet', plural: 'daemonsets' };
export const DEPLOYMENTS: Resource<Deployment> = { apiVersion: 'apps/v1', kind: 'Deployment', plural: 'deployments' };
export const DISRUPTION_BUDGETS: Resource<DisruptionBudget> = {
  apiVersion: 'policy/v1',
  kind: 'PodDisruptionBudget',
  plural: 'poddisruptionbudgets',
};
export const SERVICE_ACCOUNTS: Resource<KubeObject> = {
  apiVersion: 'v1',
  kind: 'ServiceAccount',
  plural: 'serviceaccounts',
};

import type { KubeObject, Resource } from '@hawser/kube';

// The built-in kinds that the Flex check and the doctor read, with only the fields that they look at.

interface Pod extends KubeObject {
  spec?: { volumes?: { name: string; flexVolume?: object }[] };
}

interface PersistentVolume extends KubeObject {
  spec?: { csi?: { volumeHandle: string }; flexVolume?: { options?: Record<string, string> } };
}

export const PODS: Resource<Pod> = { apiVersion: 'v1', kind: 'Pod', plural: 'pods' };

export const PERSISTENT_VOLUMES: Resource<PersistentVolume> = {
  apiVersion: 'v1',
  kind: 'PersistentVolume',
  plural: 'persistentvolumes',
};

import type { KubeObject, Resource } from '@hawser/kube';

// What the Flex check reads. It runs on every node, so it does not load the controllers for their kinds.

interface Pod extends KubeObject {
  spec?: { volumes?: { name: string; flexVolume?: object }[] };
}

export const PODS: Resource<Pod> = { apiVersion: 'v1', kind: 'Pod', plural: 'pods' };

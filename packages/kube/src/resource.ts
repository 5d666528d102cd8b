import type { CoreV1Event, V1Lease, V1Node, V1ObjectMeta } from '@kubernetes/client-node';

/** One of client-node's models as it is sent: plain JSON, whose dates are strings. */
export type Plain<T> = T extends Date ? string : T extends object ? { [K in keyof T]: Plain<T[K]> } : T;

/** What every object has. The client fills in `apiVersion` and `kind`. */
export interface KubeObject {
  apiVersion?: string;
  kind?: string;
  metadata?: Plain<V1ObjectMeta>;
}

/** An object that came from the API server. */
export type Stored<T extends KubeObject> = T & {
  apiVersion: string;
  kind: string;
  metadata: { name: string; uid: string; resourceVersion: string };
};

/** Where objects of one kind are served: `const PODS: Resource<Plain<V1Pod>> = { apiVersion: 'v1', … }`. */
export interface Resource<T extends KubeObject> {
  readonly apiVersion: string;
  readonly kind: string;
  readonly plural: string;
  /** Never set. It carries the objects' type. */
  readonly type?: T;
}

/** Names one object. Leave out the namespace for a cluster-wide kind. An object's `metadata` will do. */
export interface ObjectName {
  readonly name: string;
  readonly namespace?: string;
}

/** A JSON merge patch, in which `null` removes a field. With `metadata.resourceVersion` it is a compare-and-swap. */
export type MergePatch<T> = T extends readonly unknown[]
  ? T
  : T extends object
    ? { [K in keyof T]?: MergePatch<T[K]> | null }
    : T;

/** `namespace/name`, or the name alone: an object's key in a watch, and a good one for a work queue. */
export function keyOf({ name, namespace }: ObjectName): string {
  return namespace === undefined ? name : `${namespace}/${name}`;
}

/** The cluster's machines. */
export const NODES: Resource<Plain<V1Node>> = { apiVersion: 'v1', kind: 'Node', plural: 'nodes' };

/** What `kubectl describe` shows under an object. */
export const EVENTS: Resource<Plain<CoreV1Event>> = { apiVersion: 'v1', kind: 'Event', plural: 'events' };

/** Locks and heartbeats. */
export const LEASES: Resource<Plain<V1Lease>> = {
  apiVersion: 'coordination.k8s.io/v1',
  kind: 'Lease',
  plural: 'leases',
};

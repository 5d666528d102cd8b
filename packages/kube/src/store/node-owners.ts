import { NotFound } from '@hawser/sdk';
import type { V1OwnerReference } from '@kubernetes/client-node';
import type { KubeClient } from '../client.js';
import { type KubeObject, NODES, type ObjectName, type Resource } from '../resource.js';

/** Makes a Node the owner of its records, so that Kubernetes removes them with it. */
export class NodeOwners {
  private readonly known = new Map<string, V1OwnerReference[]>();

  constructor(private readonly client: KubeClient) {}

  /** What `ofNew` or `ofExisting` last returned. */
  last(node: string): V1OwnerReference[] | undefined {
    return this.known.get(node);
  }

  /** A machine that never was a Node can still take part, and its records have no owner. */
  async ofNew(node: string, signal: AbortSignal): Promise<V1OwnerReference[]> {
    const owners = await this.lookUp(node, signal);
    if (!owners && this.known.get(node)?.length) {
      throw new NotFound(`The Node ${node} was removed from the cluster, so it is not published until it joins again.`);
    }
    return this.remember(node, owners);
  }

  /** If the Node was just deleted, the record keeps it as owner. Otherwise this write would stop its garbage collection. */
  async ofExisting(
    node: string,
    resource: Resource<KubeObject>,
    record: ObjectName,
    signal: AbortSignal,
  ): Promise<V1OwnerReference[]> {
    const owners =
      (await this.lookUp(node, signal)) ?? (await this.client.get(resource, record, signal))?.metadata.ownerReferences;
    return this.remember(node, owners ?? this.known.get(node));
  }

  private async lookUp(name: string, signal: AbortSignal): Promise<V1OwnerReference[] | undefined> {
    const node = /^[a-z0-9][a-z0-9.-]{0,252}$/.test(name) ? await this.client.get(NODES, { name }, signal) : undefined;
    return node && [{ apiVersion: 'v1', kind: 'Node', name, uid: node.metadata.uid }];
  }

  private remember(node: string, owners: V1OwnerReference[] = []): V1OwnerReference[] {
    this.known.set(node, owners);
    return owners;
  }
}

import { NotFound } from '@hawser/sdk';
import type { V1OwnerReference } from '@kubernetes/client-node';
import type { KubeClient } from '../client.js';
import { NODES } from '../resource.js';

/** Ties a node's records to its Node, so that Kubernetes removes them with it. */
export class NodeOwners {
  private readonly known = new Map<string, V1OwnerReference[]>();

  constructor(private readonly client: KubeClient) {}

  /**
   * The Node is looked up for each new record, as the last may have gone because the Node did. A machine that never was
   * a Node can still take part, and its records have no owner.
   */
  async of(name: string, isNew: boolean, signal: AbortSignal): Promise<V1OwnerReference[]> {
    const known = this.known.get(name);
    if (known && !isNew) return known;
    const node = /^[a-z0-9][a-z0-9.-]{0,252}$/.test(name) ? await this.client.get(NODES, { name }, signal) : undefined;
    if (!node && known?.length) {
      throw new NotFound(`The Node ${name} was removed from the cluster, so it is not published until it joins again.`);
    }
    const owners = node ? [{ apiVersion: 'v1', kind: 'Node', name, uid: node.metadata.uid }] : [];
    this.known.set(name, owners);
    return owners;
  }
}

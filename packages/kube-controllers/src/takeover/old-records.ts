import type { KubeClient } from '@hawser/kube';
import type { ForeignHandle } from '@hawser/sdk';
import type { ForeignRequest } from '@hawser/sdk/engine';

/**
 * The Kubernetes objects in which a driver that was taken over keeps records of its own. They must stay right, so that it can
 * serve its volumes again. Each call may be repeated, and must succeed if there is no such record.
 */
export interface OldRecords {
  readonly driver: string;
  /** Follows an expansion. `size` is in bytes. */
  expanded(client: KubeClient, handle: string, size: number, signal: AbortSignal): Promise<void>;
  /** Comes before a deletion, and throws if the records forbid it. */
  checkDeletion?(client: KubeClient, foreign: ForeignHandle, signal: AbortSignal): Promise<void>;
  /** Follows the deletion of a volume or a snapshot, and comes before its PV or its content goes. */
  deleted(client: KubeClient, foreign: ForeignHandle, signal: AbortSignal): Promise<void>;
  /** Where a snapshot is, if no PV tells that any more. */
  locateSnapshot?(
    client: KubeClient,
    handle: string,
    signal: AbortSignal,
  ): Promise<Pick<ForeignRequest, 'node' | 'attributes'> | undefined>;
}

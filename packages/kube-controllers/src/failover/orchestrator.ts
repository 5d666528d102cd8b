/** What failover needs to know of a Node. */
export interface NodeState {
  /** Somebody has put Kubernetes's `out-of-service` taint on it. */
  readonly outOfService: boolean;
  /** It has this back end's taint, which is the durable record that a failover has begun and is not cleaned up yet. */
  readonly tainted: boolean;
  /** Kubernetes has not heard from its kubelet for its own grace period, and has marked it as unreachable. */
  readonly unreachable: boolean;
  /** Its IP address in the cluster. */
  readonly address?: string;
  readonly kubeletPort?: number;
}

/** A volume of a pod that outlives it. Scratch space and projections are not listed. */
export interface PodVolume {
  /** Its name in the pod's spec. */
  readonly name: string;
  /** This back end, another one of Hawser's, or something that Hawser cannot fence. */
  readonly driver: 'own' | 'sibling' | 'foreign';
  readonly handle?: string;
  /** Whether its PersistentVolume says `failover: auto`. */
  readonly auto: boolean;
  /** Its driver was taken over, so that driver's plugin may be the one that has mounted it. */
  readonly takenOver?: boolean;
}

/** A pod that is bound to a node, and has not finished. */
export interface BoundPod {
  readonly uid: string;
  /** The UID that kubelet uses, and so the one in the ledger. */
  readonly uidOnNode: string;
  readonly namespace: string;
  readonly name: string;
  readonly terminating: boolean;
  /** Its replacement would come back to the same node, taint or not. */
  readonly pinned: boolean;
  readonly volumes: readonly PodVolume[];
}

/** Becomes an Event. */
export interface EventReport {
  readonly about: { readonly node: string } | { readonly pod: BoundPod };
  readonly type: 'Normal' | 'Warning';
  readonly reason: string;
  readonly message: string;
}

/** What failover needs from Kubernetes. Every read is fresh, and every change is safe to repeat. */
export interface Orchestrator {
  /** Reports the existing Nodes, resolves, and reports changes until the signal aborts. */
  watchNodes(listener: (node: string, state: NodeState | undefined) => void, signal: AbortSignal): Promise<void>;
  /** Likewise for the revision of each kubelet's Lease. */
  watchLeases(listener: (node: string, revision: string | undefined) => void, signal: AbortSignal): Promise<void>;
  /** Follows the pods that have not finished. Resolves to a function that tells whether a UID is among them, and may lag. */
  watchPods(signal: AbortSignal): Promise<(uid: string) => boolean>;
  node(node: string, signal: AbortSignal): Promise<NodeState | undefined>;
  lease(node: string, signal: AbortSignal): Promise<string | undefined>;
  pods(node: string, signal: AbortSignal): Promise<BoundPod[]>;
  /** Adds or removes this back end's taint, and keeps all others. Returns whether that changed anything. */
  setTaint(node: string, tainted: boolean, signal: AbortSignal): Promise<boolean>;
  /** Deletes the pod by UID, so never a later one with the same name. Returns `false` if it was gone. */
  deletePod(pod: BoundPod, how: 'gracefully' | 'at once', signal: AbortSignal): Promise<boolean>;
  /** Under each of the driver names that the volume may have. */
  deleteAttachment(node: string, handle: string, signal: AbortSignal): Promise<void>;
  /** Never throws, and does not wait for the write. */
  report(event: EventReport): void;
}

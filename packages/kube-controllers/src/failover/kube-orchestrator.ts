import { createHash } from 'node:crypto';
import { isIP } from 'node:net';
import {
  Conflict,
  type EventRecorder,
  type KubeClient,
  LEASES,
  NODES,
  type Plain,
  type Stored,
  Watch,
  watchUids,
} from '@hawser/kube';
import type { Logger } from '@hawser/sdk';
import { driverName } from '@hawser/sdk/engine';
import type { V1Node, V1Pod } from '@kubernetes/client-node';
import { ATTACHMENTS, PODS } from '../kinds.js';
import type { BackendNames } from '../names.js';
import type { BoundPod, NodeState, EventReport, Orchestrator } from './orchestrator.js';
import { volumesOf } from './pod-volumes.js';

const OUT_OF_SERVICE = 'node.kubernetes.io/out-of-service';
const UNREACHABLE = 'node.kubernetes.io/unreachable';
const KUBELET_LEASES = 'kube-node-lease';
const UNFINISHED = 'status.phase!=Succeeded,status.phase!=Failed';

type Node = Stored<Plain<V1Node>>;

/** The `Orchestrator` on a real API server. */
export class KubeOrchestrator implements Orchestrator {
  /** Each back end has its own, so that a node takes pods again only once all of them have cleaned up. */
  private readonly taint: string;
  private readonly nodes: Watch<Plain<V1Node>>;

  constructor(
    private readonly client: KubeClient,
    private readonly recorder: EventRecorder,
    private readonly backend: BackendNames,
    private readonly log: Logger,
  ) {
    // Whatever its driver is called, since the operator knows such a taint by its ending.
    this.taint = `${driverName(backend.name)}/fenced`;
    const trim = ({ apiVersion, kind, metadata: { name, uid, resourceVersion }, spec, status }: Node): Node => ({
      apiVersion,
      kind,
      metadata: { name, uid, resourceVersion },
      spec: { taints: spec?.taints },
      status: { addresses: status?.addresses, daemonEndpoints: status?.daemonEndpoints },
    });
    this.nodes = new Watch(client, NODES, { log, trim });
  }

  watchNodes(listener: (node: string, state: NodeState | undefined) => void, signal: AbortSignal): Promise<void> {
    return this.nodes.onChange((name, node) => listener(name, node && this.stateOf(node))).start(signal);
  }

  watchLeases(listener: (node: string, revision: string | undefined) => void, signal: AbortSignal): Promise<void> {
    return new Watch(this.client, LEASES, { namespace: KUBELET_LEASES, log: this.log })
      .onChange((_key, lease, previous) => {
        const name = (lease ?? previous)?.metadata.name;
        if (name !== undefined) listener(name, lease?.metadata.resourceVersion);
      })
      .start(signal);
  }

  watchPods(signal: AbortSignal): Promise<(uid: string) => boolean> {
    return watchUids(this.client, PODS, { fieldSelector: UNFINISHED, log: this.log }, signal);
  }

  async node(name: string, signal: AbortSignal): Promise<NodeState | undefined> {
    const node = await this.client.get(NODES, { name }, signal);
    return node && this.stateOf(node);
  }

  async lease(name: string, signal: AbortSignal): Promise<string | undefined> {
    return (await this.client.get(LEASES, { name, namespace: KUBELET_LEASES }, signal))?.metadata.resourceVersion;
  }

  async pods(node: string, signal: AbortSignal): Promise<BoundPod[]> {
    const fieldSelector = `spec.nodeName=${node},${UNFINISHED}`;
    const describe = async (pod: Stored<Plain<V1Pod>>): Promise<BoundPod> => {
      const { uid, name, namespace = '', deletionTimestamp, annotations } = pod.metadata;
      return {
        uid,
        name,
        namespace,
        // A static pod's mirror has a UID of its own, and kubelet goes by the one in this annotation.
        uidOnNode: annotations?.['kubernetes.io/config.mirror'] ?? uid,
        terminating: deletionTimestamp !== undefined,
        pinned: (pod.spec?.tolerations ?? []).some(
          ({ key, effect }) => (!key || key === this.taint) && effect !== 'NoExecute',
        ),
        volumes: await volumesOf(this.client, this.backend, pod, signal),
      };
    };
    return Promise.all((await this.client.list(PODS, { fieldSelector }, signal)).map(describe));
  }

  async setTaint(name: string, tainted: boolean, signal: AbortSignal): Promise<boolean> {
    for (;;) {
      const node = await this.client.get(NODES, { name }, signal);
      if (!node || this.stateOf(node).tainted === tainted) return false;
      const others = (node.spec?.taints ?? []).filter(({ key }) => key !== this.taint);
      const taints = tainted ? [...others, { key: this.taint, effect: 'NoSchedule' }] : others;
      // A patch replaces the whole list, so it must fail if anyone else has changed that meanwhile.
      const patch = { metadata: { resourceVersion: node.metadata.resourceVersion }, spec: { taints } };
      if (await this.client.patch(NODES, { name }, patch, signal).catch(unlessConflict)) return true;
    }
  }

  async deletePod(
    { name, namespace, uid }: BoundPod,
    how: 'gracefully' | 'at once',
    signal: AbortSignal,
  ): Promise<boolean> {
    const options = how === 'at once' ? { gracePeriodSeconds: 0 } : {};
    return this.client.delete(PODS, { name, namespace, uid }, signal, options).catch(unlessConflict);
  }

  async deleteAttachment(node: string, handle: string, signal: AbortSignal): Promise<void> {
    for (const driver of [this.backend.driverName, ...(this.backend.takenOver ?? [])]) {
      // This is how Kubernetes names a VolumeAttachment.
      const name = `csi-${createHash('sha256').update(`${handle}${driver}${node}`).digest('hex')}`;
      await this.client.delete(ATTACHMENTS, { name }, signal);
    }
  }

  report({ about, type, reason, message }: EventReport): void {
    const subject =
      'pod' in about
        ? { ...PODS, metadata: about.pod }
        : (this.nodes.get(about.node) ?? { ...NODES, metadata: { name: about.node } });
    this.recorder.record(subject, type, reason, message);
  }

  private stateOf(node: Node): NodeState {
    const has = (wanted: string): boolean => node.spec?.taints?.some(({ key }) => key === wanted) ?? false;
    return {
      outOfService: has(OUT_OF_SERVICE),
      tainted: has(this.taint),
      unreachable: has(UNREACHABLE),
      address: addressOf(node),
      // It is 0 until kubelet has reported.
      kubeletPort: node.status?.daemonEndpoints?.kubeletEndpoint?.Port || undefined,
    };
  }
}

/** The node's primary address. Any other may be one that moves between machines, or that all of them have. */
export function addressOf({ status }: Node): string | undefined {
  const first = (wanted: string): string | undefined =>
    status?.addresses?.find(({ type, address }) => type === wanted && isIP(address))?.address;
  return first('InternalIP') ?? first('ExternalIP');
}

function unlessConflict(error: unknown): false {
  if (!(error instanceof Conflict)) throw error;
  return false;
}

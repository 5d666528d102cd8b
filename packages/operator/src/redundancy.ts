// Keeps a back end's controllers on different nodes. The scheduler enforces that, so it holds while the operator is
// away. The price is a pod that waits whenever only one node is open, which must hold up no rollout and no drain.
import type { Plain } from '@hawser/kube';
import { type Pod, isDeleting, isReady, labelsOf } from '@hawser/kube-controllers/internal';
import type { V1PodSpec, V1Taint, V1TopologySpreadConstraint } from '@kubernetes/client-node';
import type { Deployment, Node, Toleration } from './kinds.js';

const REVISION_LABEL = 'pod-template-hash';

const LOST_NODE_TAINTS = ['node.kubernetes.io/not-ready', 'node.kubernetes.io/unreachable'];
/** Kubernetes would wait for five minutes. A controller has no state, so moving it for nothing costs little. */
const LOST_NODE_SECONDS = 15;

/** Taints that tell of a node's present state, such as a cordon, and not of what the node is for. */
const PASSING_TAINT = /^node\.kubernetes\.io\/|\.hawser\.dev\/fenced$/;

/** How long a drain waits for a controller that has a node, and does not become ready. */
const REPLACEMENT_MS = 120_000;

/** Not an anti-affinity, which cannot be limited to one revision before Kubernetes 1.31, and which `placement` replaces. */
export function spreadOverNodes(backend: string): Plain<V1TopologySpreadConstraint> {
  return {
    topologyKey: 'kubernetes.io/hostname',
    labelSelector: { matchLabels: labelsOf(backend, 'controller') },
    // A new pod may start beside an old one, so a rollout needs no spare node.
    matchLabelKeys: [REVISION_LABEL],
    maxSkew: 1,
    // While only one node is open, the second pod waits. Nothing would move it away after an uncordon.
    minDomains: 2,
    nodeTaintsPolicy: 'Honor',
    whenUnsatisfiable: 'DoNotSchedule',
  };
}

/**
 * Adds a short toleration for each taint of a lost node, unless one names it already. Nor if a pod may be scheduled
 * despite that taint: its replacement would go to the same node, and be evicted again, for ever.
 */
export function leavingLostNodes(given: readonly Toleration[]): Toleration[] {
  const isGiven = (taint: string): boolean =>
    given.some((one) => one.key === taint || tolerates(one, { key: taint, effect: 'NoSchedule' }));
  const brief = { operator: 'Exists', effect: 'NoExecute', tolerationSeconds: LOST_NODE_SECONDS };
  // The first toleration that matches a taint counts.
  return [...LOST_NODE_TAINTS.filter((key) => !isGiven(key)).map((key) => ({ key, ...brief })), ...given];
}

/**
 * Whether two nodes could take this pod, once they are up and uncordoned. Affinity is ignored: the worst outcome is a
 * pod that waits. A deleted node counts while it has a pod, or scaling down could keep that pod and end the live one.
 */
export function hasSecondNode(
  spec: Plain<V1PodSpec> | undefined,
  nodes: readonly Node[],
  pods: readonly Pod[],
): boolean {
  const { nodeSelector = {}, tolerations = [] } = spec ?? {};
  const admits = (taint: Plain<V1Taint>): boolean =>
    taint.effect === 'PreferNoSchedule' ||
    PASSING_TAINT.test(taint.key) ||
    tolerations.some((toleration) => tolerates(toleration, taint));
  const names = nodes
    .filter(({ metadata }) => Object.entries(nodeSelector).every(([key, value]) => metadata?.labels?.[key] === value))
    .filter((node) => (node.spec?.taints ?? []).every(admits))
    .flatMap(({ metadata }) => metadata?.name ?? []);
  return new Set([...names, ...pods.flatMap((pod) => pod.spec?.nodeName ?? [])]).size > 1;
}

/** How many pods lack only a node: another pod of their revision is ready. A rollout must not wait for these. */
export function countSpares(pods: readonly Pod[]): number {
  const revisionOf = ({ metadata }: Pod): string | undefined => metadata?.labels?.[REVISION_LABEL];
  const live = pods.filter((pod) => !isDeleting(pod));
  const working = new Set(live.filter(isReady).map(revisionOf));
  return live.filter((pod) => whyUnschedulable(pod) !== undefined && working.has(revisionOf(pod))).length;
}

/** Whether a drain would wait in vain for a missing controller. */
export function isReplacementStuck({ status }: Deployment, pods: readonly Pod[], now: number): boolean {
  const shortage = status?.conditions?.find(({ type, status }) => type === 'Available' && status === 'False');
  const isOverdue = now - Date.parse(shortage?.lastTransitionTime ?? '') > REPLACEMENT_MS;
  return isOverdue || pods.some((pod) => whyUnschedulable(pod) !== undefined);
}

/** The scheduler's message, if it has found no node for the pod. */
export function whyUnschedulable({ status }: Pod): string | undefined {
  return status?.conditions?.find(({ reason }) => reason === 'Unschedulable')?.message;
}

function tolerates({ key, operator, value = '', effect }: Toleration, taint: Plain<V1Taint>): boolean {
  if ((key && key !== taint.key) || (effect && effect !== taint.effect)) return false;
  return operator === 'Exists' || value === (taint.value ?? '');
}

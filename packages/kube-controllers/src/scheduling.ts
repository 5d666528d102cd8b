// The scheduler's rules that can be decided from a few objects. Whether a node has room for a pod is not among them.
import type { Plain } from '@hawser/kube';
import { z } from '@hawser/sdk';
import type * as k8s from '@kubernetes/client-node';
import type { PersistentVolume, Pod } from './kinds.js';

export const HOSTNAME = 'kubernetes.io/hostname';

/** The node that the scheduler chose for a claim's first pod. */
export const SELECTED_NODE = 'volume.kubernetes.io/selected-node';

const MANAGES_NODE_NAME = z.object({ 'f:spec': z.object({ 'f:nodeName': z.object({}) }) });

type Node = Plain<k8s.V1Node>;
type Labels = Readonly<Record<string, string | undefined>>;

/** Completes "the pod cannot run on that node, because …". `neighbours` are the other pods of its namespace. */
export function whyNotOn(node: Node, { spec }: Pod, neighbours: readonly Pod[]): string | undefined {
  const { nodeSelector, affinity, tolerations = [] } = spec ?? {};
  if (node.spec?.unschedulable) return 'the node is cordoned';
  if (!hasLabels(node.metadata?.labels, nodeSelector)) return 'its nodeSelector rules that out';
  if (!selects(affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution, node))
    return 'its node affinity rules that out';
  const taint = node.spec?.taints?.find(
    (one) => one.effect !== 'PreferNoSchedule' && !tolerations.some((toleration) => tolerates(toleration, one)),
  );
  if (taint) return `it does not tolerate the taint ${taint.key}`;
  const terms = affinity?.podAntiAffinity?.requiredDuringSchedulingIgnoredDuringExecution ?? [];
  const rival = neighbours.find(
    (other) => other.spec?.nodeName === node.metadata?.name && terms.some((term) => repels(term, other)),
  );
  return rival && `its anti-affinity keeps it from the pod ${rival.metadata?.name ?? ''}`;
}

export function isReachableFrom(node: Node, { spec }: PersistentVolume): boolean {
  return selects(spec?.nodeAffinity?.required, node);
}

/** Whether the nodes that can run it depend on where other pods are. */
export function dependsOnOtherPods({ spec }: Pod): boolean {
  const rules = [spec?.affinity?.podAffinity, spec?.affinity?.podAntiAffinity];
  return (
    rules.some((rule) => rule?.requiredDuringSchedulingIgnoredDuringExecution?.length) ||
    (spec?.topologySpreadConstraints ?? []).some(({ whenUnsatisfiable }) => whenUnsatisfiable === 'DoNotSchedule')
  );
}

/** Whether its author set `nodeName`. The scheduler sets that through a binding, which makes nobody the field's manager. */
export function namesItsNode({ metadata }: Pod): boolean {
  return (metadata?.managedFields ?? []).some(({ fieldsV1 }) => MANAGES_NODE_NAME.safeParse(fieldsV1).success);
}

function selects(selector: Plain<k8s.V1NodeSelector> | undefined, { metadata }: Node): boolean {
  const matches = ({ matchExpressions = [], matchFields = [] }: Plain<k8s.V1NodeSelectorTerm>): boolean =>
    matchExpressions.length + matchFields.length > 0 &&
    matchExpressions.every((one) => meets(metadata?.labels, one)) &&
    matchFields.every((one) => meets({ 'metadata.name': metadata?.name }, one));
  return selector?.nodeSelectorTerms.some(matches) ?? true;
}

function repels(term: Plain<k8s.V1PodAffinityTerm>, pod: Pod): boolean {
  const { metadata } = pod;
  const { labelSelector, namespaces, namespaceSelector, topologyKey } = term;
  const coversNamespace = namespaces?.length ? namespaces.includes(metadata?.namespace ?? '') : !namespaceSelector;
  return coversNamespace && topologyKey === HOSTNAME && isSelected(pod, labelSelector);
}

/** An empty selector takes every pod, and a missing one none. */
export function isSelected({ metadata }: Pod, selector: Plain<k8s.V1LabelSelector> | undefined): boolean {
  if (!selector) return false;
  const { matchLabels, matchExpressions = [] } = selector;
  return hasLabels(metadata?.labels, matchLabels) && matchExpressions.every((one) => meets(metadata?.labels, one));
}

function hasLabels(labels: Labels | undefined, wanted: Labels = {}): boolean {
  return Object.entries(wanted).every(([key, value]) => labels?.[key] === value);
}

function meets(labels: Labels | undefined, { key, operator, values = [] }: k8s.V1NodeSelectorRequirement): boolean {
  const value = labels?.[key];
  if (value === undefined) return operator === 'NotIn' || operator === 'DoesNotExist';
  const verdicts: Readonly<Record<string, boolean>> = {
    In: values.includes(value),
    NotIn: !values.includes(value),
    DoesNotExist: false,
    Gt: Number(value) > Number(values[0]),
    Lt: Number(value) < Number(values[0]),
  };
  return verdicts[operator] ?? true;
}

function tolerates(
  { key, effect, operator = 'Equal', value = '' }: k8s.V1Toleration,
  taint: Plain<k8s.V1Taint>,
): boolean {
  if ((key && key !== taint.key) || (effect && effect !== taint.effect)) return false;
  return operator !== 'Equal' || value === (taint.value ?? '');
}

import {
  type ConditionState,
  type DriverCapabilities,
  type Pod,
  controllerNodes,
  redundancyOf,
} from '@hawser/kube-controllers/internal';
import type { DaemonSet, Deployment } from './kinds.js';

/** Says why one of the workload's pods is not ready. It takes requests, so it is called only if the answer is needed. */
export type FindFailure = () => Promise<string | undefined>;

export function controllerReadiness(
  { metadata, spec, status = {} }: Deployment,
  findFailure: FindFailure,
): Promise<ConditionState> {
  const { observedGeneration, replicas = 0, updatedReplicas = 0, availableReplicas = 0 } = status;
  const wanted = spec?.replicas ?? 1;
  const seen = observedGeneration === metadata?.generation;
  const rolled = seen && replicas === wanted && updatedReplicas === wanted;
  const replicaFailure = status.conditions?.find(({ type }) => type === 'ReplicaFailure')?.message;
  const progress = seen
    ? `${availableReplicas} of ${wanted} controller pods are ready, and ${updatedReplicas} up to date.`
    : 'The controller pods are about to be updated.';
  // One is enough: only the leader works.
  return readinessOf(rolled && availableReplicas > 0, progress, async () => replicaFailure ?? (await findFailure()));
}

export async function nodeReadiness(
  { metadata, status }: DaemonSet,
  givingBack: readonly string[],
  findFailure: FindFailure,
): Promise<ConditionState> {
  const { desiredNumberScheduled: wanted = 0, updatedNumberScheduled: updated = 0, numberReady = 0 } = status ?? {};
  const seen = status?.observedGeneration === metadata?.generation;
  if (seen && wanted === 0)
    return { ok: false, reason: 'NoNodes', message: "No node matches the back end's placement." };
  const progress = seen
    ? `${numberReady} of ${wanted} node pods are ready, and ${updated} up to date.`
    : 'The node pods are about to be updated.';
  if (givingBack.length > 0) {
    const next = `The others still serve ${givingBack.join(' and ')}. Drain each such node, and then delete its Hawser pod.`;
    return { ok: false, reason: 'GivingBack', message: `${progress} ${next}` };
  }
  return readinessOf(seen && updated === wanted && numberReady === wanted, progress, findFailure);
}

/** Whether a controller would outlast the loss of any node. `undefined` for a back end that cannot fail over. */
export async function failoverReadiness(
  capabilities: DriverCapabilities | undefined,
  controllers: readonly Pod[],
  findFailure: FindFailure,
): Promise<ConditionState | undefined> {
  if (!(capabilities?.failover ?? capabilities?.scope === 'cluster')) return undefined;
  const { detail, remedy } = redundancyOf(controllerNodes(controllers));
  if (remedy === undefined) return { ok: true, reason: 'ControllersApart', message: detail };
  return { ok: false, reason: 'NoSpareController', message: [detail, remedy, await findFailure()].join(' ').trim() };
}

async function readinessOf(ok: boolean, progress: string, findFailure: FindFailure): Promise<ConditionState> {
  if (ok) return { ok, reason: 'Running', message: progress };
  const failure = await findFailure();
  return failure === undefined
    ? { ok, reason: 'RollingOut', message: progress }
    : { ok, reason: 'PodFailing', message: `${progress} ${failure}` };
}

import type { Pod, ConditionState } from '@hawser/kube-controllers/internal';
import type { DaemonSet, Deployment } from './kinds.js';

export function controllerReadiness({ metadata, spec, status = {} }: Deployment, pods: readonly Pod[]): ConditionState {
  const { observedGeneration, replicas = 0, updatedReplicas = 0, availableReplicas = 0 } = status;
  const wanted = spec?.replicas ?? 1;
  const rolled = observedGeneration === metadata?.generation && replicas === wanted && updatedReplicas === wanted;
  const replicaFailure = status.conditions?.find(({ type }) => type === 'ReplicaFailure')?.message;
  const progress = `${availableReplicas} of ${wanted} controller pods are ready, and ${updatedReplicas} up to date.`;
  // One is enough: only the leader works.
  return readinessOf(rolled && availableReplicas > 0, progress, replicaFailure ?? podFailureOf(pods));
}

export function nodeReadiness({ metadata, status }: DaemonSet, pods: readonly Pod[]): ConditionState {
  const { desiredNumberScheduled: wanted = 0, updatedNumberScheduled: updated = 0, numberReady = 0 } = status ?? {};
  const seen = status?.observedGeneration === metadata?.generation;
  if (seen && wanted === 0)
    return { ok: false, reason: 'NoNodes', message: "No node matches the back end's placement." };
  const progress = `${numberReady} of ${wanted} node pods are ready, and ${updated} up to date.`;
  return readinessOf(seen && updated === wanted && numberReady === wanted, progress, podFailureOf(pods));
}

function readinessOf(ok: boolean, progress: string, failure: string | undefined): ConditionState {
  if (ok) return { ok, reason: 'Running', message: progress };
  return failure === undefined
    ? { ok, reason: 'RollingOut', message: progress }
    : { ok, reason: 'PodFailing', message: `${progress} ${failure}` };
}

/** Why the first failing pod fails: its last log line, or else the message of kubelet or the scheduler. */
function podFailureOf(pods: readonly Pod[]): string | undefined {
  for (const { metadata, status } of pods) {
    const [container] = status?.containerStatuses ?? [];
    if (container?.ready || metadata?.deletionTimestamp) continue;
    const ended = container?.state?.terminated ?? container?.lastState?.terminated;
    const why =
      ended?.message?.trim().split('\n').at(-1) ??
      ended?.reason ??
      container?.state?.waiting?.message ??
      status?.conditions?.find(({ reason }) => reason === 'Unschedulable')?.message;
    if (why) return `Pod ${metadata?.name ?? ''}: ${why}`;
  }
  return undefined;
}

import { Conflict, type KubeClient, type Stored } from '@hawser/kube';
import { isReady } from './conditions.js';
import type { DisruptionBudget, Pod } from './kinds.js';
import { isSelected } from './scheduling.js';

/** Evicts this very pod. Returns `false` if it is gone, or if another pod has its name by now. */
export function evict(
  client: KubeClient,
  { metadata }: Stored<Pod>,
  signal: AbortSignal,
  options?: { readonly dryRun: boolean },
): Promise<boolean> {
  return client.evict(metadata, signal, options).catch((error: unknown) => {
    if (error instanceof Conflict) return false;
    throw error;
  });
}

/** Why the budgets would not let all of these pods go at once. Only a pod that is ready counts against one. */
export function whyNotTogether(pods: readonly Pod[], budgets: readonly DisruptionBudget[]): string | undefined {
  for (const { metadata, spec, status } of budgets) {
    const covered = pods.filter(
      (pod) => pod.metadata?.namespace === metadata?.namespace && isSelected(pod, spec?.selector),
    );
    const [needed, allowed] = [covered.filter(isReady).length, status?.disruptionsAllowed ?? 0];
    if (needed > allowed)
      return `The disruption budget ${metadata?.name ?? ''} lets ${allowed} of its pods go, and ${needed} must go together.`;
  }
  return undefined;
}

import type { Engine } from '@hawser/sdk/engine';
import { isReady } from '../conditions.js';
import type { Pod } from '../kinds.js';
import { isDeleting } from '../metadata.js';

/** Whether failover would outlast the loss of any one node, in words for the StorageBackend and the doctor. */
export interface Redundancy {
  readonly detail: string;
  /** Present if it would not. */
  readonly remedy?: string;
}

export function canFailOver({ scope, abilities }: Engine): boolean {
  return scope === 'cluster' && abilities.fencing !== undefined;
}

/** The nodes on which one of these controller pods is ready. */
export function controllerNodes(pods: readonly Pod[]): string[] {
  const working = pods.filter((pod) => isReady(pod) && !isDeleting(pod));
  return [...new Set(working.flatMap(({ spec }) => spec?.nodeName ?? []))].sort();
}

export function redundancyOf(nodes: readonly string[]): Redundancy {
  const [only] = nodes;
  if (nodes.length > 1) return { detail: `Controllers are ready on the nodes ${nodes.join(', ')}.` };
  if (only === undefined)
    return {
      detail: 'No controller is ready, so nothing may fail over.',
      remedy: 'See the condition ControllerReady.',
    };
  return {
    detail: `Only node ${only} has a ready controller. If it is lost, nothing fails over until another has started.`,
    remedy: 'Uncordon or add a node that placement.controller allows, and keep controllerReplicas at 2 or more.',
  };
}

import type { MergePatch } from '@hawser/kube';
import type { Claim, PersistentVolume } from '../kinds.js';
import { conditionOf, replacingConditions } from './claim-conditions.js';
import { bytesOf } from './quantity.js';

// A claim's status is how the controller, kubelet and the quota system agree on an expansion. The quota counts the larger
// of the request and `allocatedResources`, so lowering the request frees no quota that the volume may have taken.
// Before Kubernetes 1.32 the API server drops `allocatedResources` and its statuses, and only the conditions remain.

const CONDITIONS = ['Resizing', 'ControllerResizeError', 'FileSystemResizePending', 'NodeResizeError'] as const;
type ResizeCondition = (typeof CONDITIONS)[number];

/** The controller's own states. kubelet goes on from the last with `NodeResizeInProgress` and `NodeResizeInfeasible`. */
type ResizeState = 'ControllerResizeInProgress' | 'ControllerResizeInfeasible' | 'NodeResizePending';

/** The size that the controller should now grow the claim's volume to, if it has anything to do. */
export function sizeToGrowTo(claim: Claim, volume: PersistentVolume): number | undefined {
  const { metadata, spec, status } = claim;
  if (status?.phase !== 'Bound' || volume.spec?.claimRef?.uid !== metadata?.uid) return undefined;
  const wanted = bytesOf(spec?.resources?.requests);
  const allocated = bytesOf(status.allocatedResources);
  const provided = bytesOf(volume.spec?.capacity);
  const state = status.allocatedResourceStatuses?.storage;
  // The last attempt may have grown the volume, so it is finished whatever the claim asks for now.
  if (state === 'ControllerResizeInProgress') return Math.max(allocated, provided);
  if (state === 'NodeResizeInProgress') return undefined;
  const awaitsNode = state
    ? state === 'NodeResizePending'
    : allocated === 0 && conditionOf(claim, 'FileSystemResizePending');
  const reached = awaitsNode ? Math.max(allocated, provided) : bytesOf(status.capacity);
  return wanted > reached ? Math.max(wanted, provided) : undefined;
}

/** Whether the controller is growing the claim's volume, or waits to try that again. */
export function isResizing(claim: Claim): boolean {
  return conditionOf(claim, 'Resizing') !== undefined;
}

/** The status with this state, and with these conditions and their messages in place of an expansion's earlier ones. */
export function resizeStatus(
  claim: Claim,
  state: ResizeState | undefined,
  messages: Partial<Record<ResizeCondition, string>>,
): MergePatch<NonNullable<Claim['status']>> {
  const own = CONDITIONS.filter((type) => messages[type] !== undefined).map((type) => ({
    type,
    message: messages[type],
  }));
  return {
    allocatedResourceStatuses: { storage: state ?? null },
    conditions: replacingConditions(claim, CONDITIONS, own),
  };
}

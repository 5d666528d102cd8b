import { isDeepStrictEqual } from 'node:util';
import type { MergePatch } from '@hawser/kube';
import { type ErrorCode, toHawserError } from '@hawser/sdk';
import type { Claim, PersistentVolume } from '../kinds.js';
import { conditionOf, replacingConditions } from './claim-conditions.js';
import { isFinalCode } from './failed-request.js';

// A claim's status is the only record of a change of VolumeAttributesClass, so a new leader goes on from it. Kubernetes
// counts the target against the quota, and keeps that class from being deleted.

const MODIFYING = 'ModifyingVolume';
const ERROR = 'ModifyVolumeError';
const CONDITIONS = [MODIFYING, ERROR];

/** The errors that blame the class itself. */
const INFEASIBLE: readonly ErrorCode[] = ['InvalidArgument', 'OutOfRange', 'Unsupported'];

type ModifyState = 'Pending' | 'InProgress' | 'Infeasible';
type StatusPatch = MergePatch<NonNullable<Claim['status']>>;

/** Apply a class to the volume, or forget a change that the claim no longer asks for. */
export type ModifyStep = { readonly action: 'apply'; readonly target: string } | { readonly action: 'cancel' };

export function nextModifyStep(claim: Claim, volume: PersistentVolume): ModifyStep | undefined {
  const { metadata, spec, status } = claim;
  if (status?.phase !== 'Bound' || volume.spec?.claimRef?.uid !== metadata?.uid) return undefined;
  const wanted = spec?.volumeAttributesClassName;
  const change = status.modifyVolumeStatus;
  if (!change)
    return wanted && wanted !== status.currentVolumeAttributesClassName
      ? { action: 'apply', target: wanted }
      : undefined;
  // An attempt that got no answer may yet take effect, and would then undo a later one. So it is finished first.
  const code = conditionOf(claim, ERROR)?.reason;
  const unanswered = change.status === 'InProgress' && (code === undefined || !isFinalCode(code));
  // Going back to the current class applies that again, since the attempt may have changed a part.
  const target = unanswered ? change.targetVolumeAttributesClassName : wanted;
  return target ? { action: 'apply', target } : { action: 'cancel' };
}

/** How far the change to this class has come, if it is the claim's latest. */
export function modifyStateOf({ status }: Claim, target: string): string | undefined {
  const change = status?.modifyVolumeStatus;
  return change?.targetVolumeAttributesClassName === target ? change.status : undefined;
}

export function inProgressStatus(claim: Claim, target: string): StatusPatch {
  return statusOf(claim, target, 'InProgress', []);
}

/** `begun` says that the driver has been asked, in this attempt or an earlier one. */
export function failedStatus(claim: Claim, target: string, error: unknown, begun: boolean): StatusPatch {
  const { code, message } = toHawserError(error);
  const waiting = begun ? 'InProgress' : 'Pending';
  const state = INFEASIBLE.includes(code) ? 'Infeasible' : waiting;
  return statusOf(claim, target, state, [{ type: ERROR, reason: code, message }]);
}

/** The status with no change under way. */
export function settledStatus(claim: Claim): StatusPatch {
  return { modifyVolumeStatus: null, conditions: replacingConditions(claim, CONDITIONS, []) };
}

/** Whether the controller has recorded a step of a change that is not over yet. */
export function isModifyProgress(claim: Claim, previous: Claim): boolean {
  const [now, before] = [claim, previous].map((one) => [one.status?.modifyVolumeStatus, conditionOf(one, ERROR)]);
  return claim.status?.modifyVolumeStatus !== undefined && !isDeepStrictEqual(now, before);
}

function statusOf(
  claim: Claim,
  target: string,
  state: ModifyState,
  errors: Parameters<typeof replacingConditions>[2],
): StatusPatch {
  const modifying = state === 'InProgress' ? [{ type: MODIFYING, message: `Applying the class ${target}.` }] : [];
  return {
    modifyVolumeStatus: { status: state, targetVolumeAttributesClassName: target },
    conditions: replacingConditions(claim, CONDITIONS, [...modifying, ...errors]),
  };
}

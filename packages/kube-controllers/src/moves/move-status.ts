import type { MergePatch } from '@hawser/kube';
import type { Move, MovePhase } from '@hawser/sdk/engine';
import { withConditions } from '../conditions.js';
import type { VolumeMove, VolumeMovePhase } from '../kinds.js';
import { isDeleting } from '../metadata.js';

export type StatusPatch = MergePatch<NonNullable<VolumeMove['status']>>;

/** Why a move does not start. */
export interface Obstacle {
  /** One word in UpperCamelCase. */
  readonly reason: string;
  readonly message: string;
}

export const WAITS_FOR_OTHERS = 'WaitingForOtherClaims';

const PHASES: Readonly<Record<MovePhase, readonly [VolumeMovePhase, (move: Move) => string]>> = {
  copying: ['Copying', ({ to }) => `Copying to node ${to}, while the volume stays in use.`],
  stopping: ['Stopping', () => 'Waiting for its pods to stop.'],
  finishing: ['Finishing', ({ to }) => `Sending the rest to node ${to}.`],
  switching: ['Switching', ({ to }) => `The copy on node ${to} is in charge, and the claim is following.`],
  cleaning: ['Cleaning', ({ from }) => `Removing the original from node ${from}.`],
  done: ['Succeeded', ({ to }) => `The volume is on node ${to}.`],
  undoing: ['Undoing', ({ to }) => `Removing the copy from node ${to}.`],
  failed: ['Failed', ({ from }) => `The volume stays on node ${from}.`],
  cancelled: ['Cancelled', ({ from }) => `The volume stays on node ${from}.`],
};

export function hasEnded({ status }: VolumeMove): boolean {
  return ['Succeeded', 'Failed', 'Cancelled'].includes(status?.phase ?? '');
}

export function isUnderWay({ phase }: Move): boolean {
  return !['done', 'failed', 'cancelled'].includes(phase);
}

/** Whether it runs, or would if the moves of its pod's other claims did. */
export function isGoingAhead(object: VolumeMove): boolean {
  const { moveId, phase, conditions = [] } = object.status ?? {};
  if (isDeleting(object) || hasEnded(object) || phase === 'Undoing') return false;
  return moveId !== undefined || conditions.some(({ reason }) => reason === WAITS_FOR_OTHERS);
}

export function pendingStatus(object: VolumeMove, obstacle: Obstacle): StatusPatch {
  const conditions = withConditions(object, { Started: { ok: false, ...obstacle } });
  return { phase: 'Pending', message: obstacle.message, conditions };
}

export function statusOfMove(object: VolumeMove, move: Move): StatusPatch {
  const [phase, describe] = PHASES[move.phase];
  const { id, from, problem, progress } = move;
  const message = [describe(move), problem].filter(Boolean).join(' ');
  const Started = { ok: true, reason: 'Started', message: `Moving from node ${from} to node ${move.to}.` };
  const started = { ...object, status: { conditions: withConditions(object, { Started }) } };
  const percent = progress?.total ? Math.min(100, Math.floor((100 * progress.done) / progress.total)) : 0;
  return {
    ...phaseStatus(started, phase, { reason: phase, message }),
    ...{ moveId: id, from, progress: progress ? { ...progress, percent } : null },
  };
}

/** The conditions are those of a Job, for `kubectl wait`. */
export function phaseStatus(object: VolumeMove, phase: VolumeMovePhase, { reason, message }: Obstacle): StatusPatch {
  const conditions = withConditions(object, {
    Complete: { ok: phase === 'Succeeded', reason, message },
    Failed: { ok: phase === 'Failed' || phase === 'Cancelled', reason, message },
  });
  return { phase, message, conditions, progress: null, request: null };
}

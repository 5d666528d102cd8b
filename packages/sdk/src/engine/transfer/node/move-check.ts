import type { Call } from '../../../contracts/call.js';
import { Unavailable } from '../../../errors.js';
import { Records } from '../../../store/records.js';
import type { Core } from '../../core.js';
import { MOVE_FORMAT, type MoveRecord, type MoveState, moveKey } from '../records.js';
import type { MoveStep } from '../work.js';

/**
 * A request can arrive late, so each step first asks the store, under its node's lock. An attempt that is over never comes
 * back, and a move's state only goes forwards.
 */
export async function requireMove(
  { store }: Core,
  { handle, attempt }: MoveStep,
  states: readonly MoveState[],
  call: Call,
): Promise<MoveRecord> {
  const move = await Records.in(store, MOVE_FORMAT).get(moveKey(handle), call.signal);
  if (move?.attempt === attempt && states.includes(move.state)) return move;
  throw new Unavailable(`The move of volume ${handle} has gone on without this step.`);
}

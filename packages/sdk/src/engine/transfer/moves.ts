import { refuseUnknownNode } from '../../cluster/routing/routes.js';
import type { Call } from '../../contracts/call.js';
import { InUse, InvalidArgument, NotFound, Refused, Unavailable, Unsupported } from '../../errors.js';
import { FORMAT_VERSION, Records } from '../../store/records.js';
import type { HandleRequest } from '../api.js';
import { findPool } from '../volumes/inventory.js';
import type { Move, Transfers } from './api.js';
import { type TransferContext, longCaller } from './context.js';
import { refuseOlderNodes } from './ends.js';
import { isInMove, refuseInTransfer } from './marks.js';
import { BEFORE_SWITCH, ENDED, GIVEN_UP, MOVE_FORMAT, type MoveRecord, moveKey, newId } from './records.js';

// Beginning, showing and cancelling a move. All that they do is change its record, which `mover.ts` acts on.

export async function moveVolume(
  context: TransferContext,
  request: Parameters<Transfers['moveVolume']>[0],
  call: Call,
): Promise<Move> {
  const { backend, membership, moveOrchestrator, router, store, volumes } = context;
  const { handle, node: to, parameters } = request;
  if (backend.scope !== 'node')
    throw new Unsupported(`Every node can reach the volumes of the ${backend.name} back end, so they need no moving.`);
  if (!router) throw new Unsupported('This Hawser knows no other node. Export the volume, and import it there.');
  const records = Records.in(store, MOVE_FORMAT);
  const joined = (move: MoveRecord | undefined): MoveRecord | undefined => {
    if (!move || ENDED.includes(move.state)) return undefined;
    if (move.to === to && move.state !== 'undoing') return move;
    throw new InUse(
      `Volume ${handle} has a move to node ${move.to} that has not ended. Wait for that, or cancel its job.`,
    );
  };
  const last = await records.get(moveKey(handle), call.signal);
  const underWay = joined(last);
  if (underWay) return describeMove(underWay);

  const volume = await volumes.getVolume({ handle }, longCaller(call));
  const { name, node: from = '' } = volume;
  if (!isInMove(volume.transfer)) refuseInTransfer({ handle, metadata: volume });
  if (from === to && last?.state === 'done' && last.to === to) return describeMove(last);
  if (from === to) throw new InvalidArgument(`Volume ${name} is on node ${to} already.`);
  await refuseOlderNodes(context, call);
  await refuseUnknownNode(membership, to, call);
  if (await membership.confirmSilent(to, call.signal)) throw new Unavailable(`Node ${to} is silent.`);
  if (!volume.transfer) await refuseMissingPool(context, { handle, from, to }, call);
  const untidy = last?.absent?.find((node) => node === from || node === to);
  if (untidy) throw new Unavailable(`Node ${untidy} still has what the last move of volume ${name} left. Try again.`);
  await moveOrchestrator?.check(volume, to, call.signal);

  const summary = `move ${name} to ${to}`;
  const fresh = {
    version: FORMAT_VERSION,
    kind: 'move',
    id: newId(),
    summary,
    state: 'copying',
    attempt: '',
    handle,
    from,
    to,
    parameters,
  } as const;
  return describeMove((await records.update(moveKey(handle), (old) => joined(old) ?? fresh, call.signal)) ?? fresh);
}

export async function getMove(
  { store }: TransferContext,
  { handle }: HandleRequest,
  call: Call,
): Promise<Move | undefined> {
  const move = await Records.in(store, MOVE_FORMAT).get(moveKey(handle), call.signal);
  return move && describeMove(move);
}

export async function cancelMove(context: TransferContext, { handle }: HandleRequest, call: Call): Promise<void> {
  const records = Records.in(context.store, MOVE_FORMAT);
  const seen = await records.get(moveKey(handle), call.signal);
  const isStranded = seen?.state === 'activating' && !(await context.membership.has(seen.to, call.signal));
  const cancel = (move: MoveRecord | undefined): MoveRecord => {
    if (!move) throw new NotFound(`Volume ${handle} is not being moved.`);
    if (BEFORE_SWITCH.includes(move.state) || (isStranded && move.id === seen.id && move.state === seen.state))
      return { ...move, state: 'undoing', isCancelled: true, problem: undefined };
    if (GIVEN_UP.includes(move.state)) return move;
    throw new Refused(`Volume ${handle} has switched over to node ${move.to}. Move it back once this move has ended.`);
  };
  await records.update(moveKey(handle), cancel, call.signal);
}

/** A node cannot tell what a pool that it lacks holds, so a move there could not even be undone. */
async function refuseMissingPool(
  { membership, steps }: TransferContext,
  { handle, from, to }: Pick<MoveRecord, 'handle' | 'from' | 'to'>,
  call: Call,
): Promise<void> {
  const { name, pool } = await steps.describeOrigin({ kind: 'volume', handle }, longCaller(call));
  const isOn = (node: string): boolean => pool !== undefined && !!findPool(membership.record(node)?.pools ?? [], pool);
  if (isOn(from) && !isOn(to))
    throw new InvalidArgument(
      `Volume ${name} is in ${pool}, and node ${to} reports no such pool. Make it there first.`,
    );
}

function describeMove({ id, handle, from, to, state, progress, problem }: MoveRecord): Move {
  return { id, handle, from, to, phase: state === 'activating' ? 'switching' : state, progress, problem };
}

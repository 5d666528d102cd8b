import { Unavailable } from '../../../errors.js';
import { ROUND_MS, Records } from '../../../store/records.js';
import { Loop } from '../../../util/loop.js';
import { withTimeout } from '../../../util/time.js';
import { BEFORE_SWITCH, MOVE_FORMAT, SCRATCH_FORMAT, moveKey, scratchKey } from '../records.js';
import type { MoveStep } from '../work.js';
import type { Step, TransferNode } from './transfer-node.js';

// A controller that has died withdraws no work. Its end of a transfer would keep the volume's lock, and wait for a day for
// the other end. So each end looks at the record that it works for.

const LOOK_MS = 3000;

/** Stops a round once its move has gone on to another attempt, or is being undone. */
export function whileMoveLasts<Request extends MoveStep, Result>(step: Step<Request, Result>): Step<Request, Result> {
  return whileWanted(step, async ({ store }, { handle, attempt }, signal) => {
    const move = await Records.in(store, MOVE_FORMAT).get(moveKey(handle), signal);
    return move?.attempt === attempt && BEFORE_SWITCH.includes(move.state);
  });
}

/** Stops an end of an export, an import, a copy or a rollback once that is being swept. */
export function whileScratchLasts<Request extends { readonly id: string }, Result>(
  step: Step<Request, Result>,
): Step<Request, Result> {
  return whileWanted(step, async ({ store }, { id }, signal) => {
    return (await Records.in(store, SCRATCH_FORMAT).get(scratchKey(id), signal))?.state === 'running';
  });
}

function whileWanted<Request, Result>(
  step: Step<Request, Result>,
  isWanted: (node: TransferNode, request: Request, signal: AbortSignal) => Promise<boolean>,
): Step<Request, Result> {
  return (node, request, operation) => {
    const ended = new AbortController();
    const look = async (signal: AbortSignal): Promise<void> => {
      if (!(await withTimeout(ROUND_MS, signal, (limited) => isWanted(node, request, limited))))
        operation.abort(new Unavailable('The transfer has gone on without this step.'));
    };
    void new Loop({ name: "reading a transfer's record", log: operation.log, intervalMs: LOOK_MS }, look).run(
      ended.signal,
    );
    return step(node, request, operation).finally(() => ended.abort());
  };
}

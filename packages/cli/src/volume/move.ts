import { setTimeout as sleep } from 'node:timers/promises';
import type { Move } from '@hawser/frontend-csi/client';
import { HawserError, InvalidArgument, NotFound, Refused, Timeout } from '@hawser/sdk';
import type { Connection } from '../client/connection.js';
import { holdersOf } from '../client/holders.js';
import { onInterrupt } from '../client/interrupt.js';
import { describeProgress, showLine, showStatus } from '../client/terminal.js';
import { print, printable } from '../output.js';
import { identify } from './lookup.js';
import { describePhase, hasEnded } from './move-phases.js';

export interface MoveOptions {
  readonly node?: string;
  readonly cancel?: boolean;
  readonly wait: boolean;
  readonly parameter?: Readonly<Record<string, string>>;
}

const POLL_MS = 500;
const POLL_CALL = { timeoutMs: 10_000 };

/** A move outlives a restart of its controller, so the command waits that out. The driver logs each poll that fails. */
const OUTAGE = { ms: 60_000, pollMs: 3000 };

export async function moveVolume(driver: Connection, text: string, options: MoveOptions): Promise<void> {
  const { admin, callOptions, secrets } = driver;
  const { node, cancel = false, wait, parameter: parameters } = options;
  if (node === undefined && !cancel) throw new InvalidArgument('Give --node NODE to move the volume, or --cancel.');
  const { handle } = await identify(driver, text, ['volume']);
  const begun = cancel
    ? await cancelMove(driver, handle)
    : await admin.moveVolume({ handle, node, parameters, secrets }, callOptions);

  const outlook = cancel
    ? `The move is still being undone. See "hawser volume show ${text}".`
    : `The move goes on. See it with "hawser volume show ${text}", or cancel it with "hawser volume move ${text} --cancel".`;
  const leave = (): void => showLine(outlook);
  const waitForEnd = (): Promise<Move> =>
    follow(driver, begun).catch((error: unknown) => {
      if (!(error instanceof NotFound)) leave();
      throw error;
    });
  const move = wait ? await onInterrupt(leave, waitForEnd) : begun;

  const stays = `Volume ${text} stays on node ${move.from}`;
  const isUnwanted = !cancel && hasEnded(move) && move.phase !== 'done';
  const ending = move.phase === 'done' ? `Volume ${text} is on node ${move.to}.` : `${stays}.`;
  if (!isUnwanted || driver.format !== 'table')
    await print(driver.format, move, () => printable(hasEnded(move) ? ending : outlook));
  if (!isUnwanted) return;
  if (move.phase === 'cancelled') throw new Refused(`${stays}: its move was cancelled.`);
  throw new HawserError('Internal', `${stays}: its move failed. ${move.problem ?? "See the controller's log."}`);
}

async function cancelMove({ admin, callOptions }: Connection, handle: string): Promise<Move> {
  await admin.cancelMove({ handle }, callOptions);
  const { move } = await admin.getMove({ handle }, callOptions);
  if (move) return move;
  throw new NotFound(`Volume ${handle} is not being moved.`);
}

/** Prints a line for each phase and each problem, and the progress on a terminal, until the move has ended. */
async function follow(driver: Connection, begun: Move): Promise<Move> {
  const { timeoutMs = Infinity } = driver.callOptions;
  const deadline = performance.now() + timeoutMs;
  let [move, line, shown] = [begun, describePhase(begun, []), ''];
  while (!hasEnded(move)) {
    if (line !== shown) showLine((shown = line));
    const progress = describeProgress(move);
    showStatus(progress ? `${move.phase}: ${progress}` : '');
    if (performance.now() > deadline) throw new Timeout(`The move has not ended in time. Its phase is ${move.phase}.`);
    await sleep(POLL_MS);
    [move, line] = await duringOutage(Math.min(deadline, performance.now() + OUTAGE.ms), () => look(driver, begun));
  }
  showStatus('');
  return move;
}

async function look({ admin }: Connection, { id, handle }: Move): Promise<[Move, string]> {
  const { move } = await admin.getMove({ handle }, POLL_CALL);
  if (move?.id !== id)
    throw new NotFound(`The move has ended, and its record is gone. See "hawser volume show ${handle}".`);
  const { holds = [] } = move.phase === 'stopping' ? await admin.listHolds({ handle }, POLL_CALL) : {};
  return [move, describePhase(move, holdersOf(holds))];
}

async function duringOutage<T>(deadline: number, ask: () => Promise<T>): Promise<T> {
  for (;;) {
    try {
      return await ask();
    } catch (error) {
      if (error instanceof NotFound || performance.now() > deadline) throw error;
      showStatus('The driver does not say how the move stands. Asking again.');
      await sleep(OUTAGE.pollMs);
    }
  }
}

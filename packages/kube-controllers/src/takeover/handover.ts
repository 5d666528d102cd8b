import { Loop, abortable, withTimeout } from '@hawser/sdk/util';
import type { ReconcileContext } from '../volumes/context.js';
import { OldController } from './old-controller.js';

const CHECK_MS = 500;

/** How long the back end's own objects wait for the first answer. */
const FIRST_ANSWER_MS = 5000;

/**
 * Runs `work` for those of the drivers that were taken over whose own controllers have stopped. Whenever that changes, the work
 * is ended and begun again, as at a change of leader. So nothing goes on beside a controller that has come back.
 */
export async function runForStoppedDrivers(
  { client, engine, events }: ReconcileContext,
  work: (drivers: readonly string[], signal: AbortSignal) => Promise<void>,
  term: AbortSignal,
): Promise<void> {
  const { log, takenOver } = engine;
  if (takenOver.length === 0) return work([], term);
  const ending = new AbortController();
  const signal = AbortSignal.any([term, ending.signal]);
  const controllers = takenOver.map((driver) => new OldController(driver, client, events, log));
  const watching = Promise.all(controllers.map((controller) => controller.watch(signal)));

  let drivers: readonly string[] = [];
  let round = new AbortController();
  const check = async (): Promise<void> => {
    const answers = await Promise.allSettled(
      controllers.map((controller) => withTimeout(FIRST_ANSWER_MS, signal, (limit) => controller.isStopped(limit))),
    );
    const stopped = takenOver.filter((_, at) => answers[at]?.status === 'fulfilled' && answers[at].value);
    if (stopped.join() !== drivers.join()) round.abort();
    drivers = stopped;
    for (const answer of answers) if (answer.status === 'rejected') throw answer.reason;
  };

  // The loop below reports a failure, if it lasts.
  await withTimeout(FIRST_ANSWER_MS, signal, (limit) => abortable(watching, limit))
    .then(check)
    .catch(() => undefined);
  const checking = new Loop({ name: 'looking for old controllers', log, intervalMs: CHECK_MS }, check).run(signal);
  try {
    while (!signal.aborted) {
      round = new AbortController();
      await work(drivers, AbortSignal.any([signal, round.signal]));
    }
  } finally {
    ending.abort();
    await checking;
  }
}

import { setMaxListeners } from 'node:events';
import { Unavailable, messageOf } from '../errors.js';
import type { Logger } from '../log.js';
import { abortable, withTimeout } from '../time.js';

/** Time for a leader to hand its lease back. */
const WIND_DOWN_MS = 3000;

/** The work that runs for as long as the engine does. */
export class Background {
  private readonly controller = new AbortController();
  private readonly tasks: Promise<void>[] = [];

  constructor(private readonly log: Logger) {
    setMaxListeners(0, this.controller.signal);
  }

  run(work: (signal: AbortSignal) => Promise<void>): void {
    const { signal } = this.controller;
    this.tasks.push(
      work(signal).catch((error: unknown) => {
        if (!signal.aborted) this.log.error('Background work has ended for good.', { error: messageOf(error) });
      }),
    );
  }

  async stop(): Promise<void> {
    this.controller.abort(new Unavailable('Hawser is stopping.'));
    const ended = Promise.all(this.tasks);
    await withTimeout(WIND_DOWN_MS, undefined, (signal) => abortable(ended, signal)).catch(() => undefined);
  }
}

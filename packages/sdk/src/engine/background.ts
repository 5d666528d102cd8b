import { setMaxListeners } from 'node:events';
import { backOff } from '../back-off.js';
import { Unavailable, messageOf } from '../errors.js';
import type { Logger } from '../log.js';
import { abortable, sleep, withTimeout } from '../time.js';
import type { Health } from './api.js';

/** Time for a leader to hand its lease back. */
const WIND_DOWN_MS = 3000;

const LAST_RETRY_MS = 15_000;

/** A task that was restarted counts as running once it has lasted this long. */
const SETTLED_MS = 10_000;

/** Supervises the work that runs for as long as the engine does. */
export class Background {
  private readonly controller = new AbortController();
  private readonly tasks: Promise<void>[] = [];
  private readonly failures = new Map<symbol, Health['tasks'][number]>();

  constructor(private readonly log: Logger) {
    setMaxListeners(0, this.controller.signal);
  }

  /** A task that throws is started again. Each attempt has a signal of its own, which ends what that attempt began. */
  run(name: string, work: (signal: AbortSignal) => Promise<void>): void {
    this.tasks.push(this.supervise(name, work));
  }

  failing(): Health['tasks'] {
    return [...this.failures.values()];
  }

  async stop(): Promise<void> {
    this.controller.abort(new Unavailable('Hawser is stopping.'));
    const ended = Promise.all(this.tasks);
    await withTimeout(WIND_DOWN_MS, undefined, (signal) => abortable(ended, signal)).catch(() => undefined);
  }

  private async supervise(name: string, work: (signal: AbortSignal) => Promise<void>): Promise<void> {
    const stopping = this.controller.signal;
    const task = Symbol(name);
    let failures = 0;
    const recovered = (): void => {
      failures = 0;
      this.failures.delete(task);
    };
    while (!stopping.aborted) {
      const attempt = new AbortController();
      const stop = (): void => attempt.abort(stopping.reason);
      setMaxListeners(0, attempt.signal);
      stopping.addEventListener('abort', stop);
      const settling = failures > 0 ? setTimeout(recovered, SETTLED_MS) : undefined;
      try {
        // A watch resolves once it is set up, and goes on until its signal aborts.
        await work(attempt.signal).finally(() => clearTimeout(settling));
        recovered();
        return;
      } catch (error) {
        if (attempt.signal.aborted) return;
        stopping.removeEventListener('abort', stop);
        attempt.abort(error);
        this.failures.set(task, { name, problem: messageOf(error) });
        this.log.error('A background task failed, and will be restarted.', { task: name, error: messageOf(error) });
      }
      await sleep(backOff((failures += 1), LAST_RETRY_MS), stopping).catch(() => undefined);
    }
  }
}

import { setMaxListeners } from 'node:events';
import { inject } from '../backend/inject.js';
import type { BackgroundTask, Supervisor } from '../contracts/supervisor.js';
import { Unavailable, messageOf } from '../errors.js';
import { Logger } from '../log.js';
import { backOff } from '../util/back-off.js';
import { abortable, sleep, withTimeout } from '../util/time.js';
import type { Health } from './api.js';

/** Time for a leader to hand its lease back. */
const SHUTDOWN_MS = 3000;

const MAX_BACK_OFF_MS = 15_000;

/** A task that was restarted counts as running once it has lasted this long. */
const SETTLED_MS = 10_000;

type Work = (signal: AbortSignal) => Promise<void>;

export class TaskSupervisor implements Supervisor {
  private readonly tasks = new Set<BackgroundTask>();
  private readonly failures = new Map<AbortSignal, Health['tasks'][number]>();
  private stopped = false;

  constructor(@inject(Logger) private readonly log: Logger) {}

  run(name: string, work: Work): BackgroundTask {
    const controller = new AbortController();
    if (this.stopped) controller.abort();
    const ended = this.keepRunning(name, work, controller.signal);
    const task = {
      stop: async (): Promise<void> => {
        controller.abort(new Unavailable('Hawser is stopping.'));
        await ended;
        this.tasks.delete(task);
        this.failures.delete(controller.signal);
      },
    };
    this.tasks.add(task);
    return task;
  }

  failing(): Health['tasks'] {
    return [...this.failures.values()];
  }

  /** Stops every task, and does not wait long for one that hangs. */
  async stop(): Promise<void> {
    this.stopped = true;
    const ended = Promise.all([...this.tasks].map((task) => task.stop()));
    await withTimeout(SHUTDOWN_MS, undefined, (signal) => abortable(ended, signal)).catch(() => undefined);
  }

  private async keepRunning(name: string, work: Work, stopping: AbortSignal): Promise<void> {
    let failures = 0;
    const recovered = (): void => {
      failures = 0;
      this.failures.delete(stopping);
    };
    while (!stopping.aborted) {
      const attempt = new AbortController();
      const stop = (): void => attempt.abort(stopping.reason);
      setMaxListeners(0, attempt.signal);
      stopping.addEventListener('abort', stop);
      const settling = failures > 0 ? setTimeout(recovered, SETTLED_MS) : undefined;
      try {
        // A watch resolves once it is set up, and goes on until its signal aborts.
        await work(attempt.signal);
        recovered();
        return;
      } catch (error) {
        if (attempt.signal.aborted) return;
        stopping.removeEventListener('abort', stop);
        attempt.abort(error);
        this.failures.set(stopping, { name, problem: messageOf(error) });
        this.log.error('A background task failed, and will be restarted.', { task: name, error: messageOf(error) });
      } finally {
        clearTimeout(settling);
      }
      await sleep(backOff((failures += 1), MAX_BACK_OFF_MS), stopping).catch(() => undefined);
    }
  }
}

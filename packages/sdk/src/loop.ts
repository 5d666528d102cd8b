import { messageOf } from './errors.js';
import type { Logger } from './log.js';
import { abortable } from './time.js';

const FIRST_RETRY_MS = 250;
const LAST_RETRY_MS = 15_000;

/** Runs level-triggered work: at once, after each trigger, every so often, and with back-off after a failure. */
export class Loop {
  private triggered = false;
  private wake: (() => void) | undefined;

  constructor(
    private readonly doing: string,
    private readonly work: (signal: AbortSignal) => Promise<void>,
    private readonly log: Logger,
    private readonly intervalMs?: number,
  ) {}

  /** Triggers that arrive during a run are merged into one more. */
  trigger(): void {
    this.triggered = true;
    this.wake?.();
  }

  /** Resolves once the signal has aborted and the run under way has ended. */
  async run(signal: AbortSignal): Promise<void> {
    for (let retryMs = 0; !signal.aborted;) {
      this.triggered = false;
      try {
        await this.work(signal);
        retryMs = 0;
      } catch (error) {
        retryMs = Math.min(retryMs * 2 || FIRST_RETRY_MS, LAST_RETRY_MS, this.intervalMs ?? Infinity);
        this.complain(error, signal);
      }
      await this.rest(retryMs || this.intervalMs, retryMs === 0, signal);
    }
  }

  /** Work that was told to stop may fail in any words. */
  private complain(error: unknown, signal: AbortSignal): void {
    if (!signal.aborted) this.log.warn(`Failed at ${this.doing}, and will try again.`, { error: messageOf(error) });
  }

  /** Triggers do not cut a back-off short, or work that triggers itself and fails would spin. */
  private async rest(ms: number | undefined, wakeable: boolean, signal: AbortSignal): Promise<void> {
    if (wakeable && this.triggered) return;
    let timer: NodeJS.Timeout | undefined;
    const woken = new Promise<void>((resolve) => {
      if (wakeable) this.wake = resolve;
      if (ms !== undefined) timer = setTimeout(resolve, ms);
    });
    await abortable(woken, signal).catch(() => undefined);
    clearTimeout(timer);
    this.wake = undefined;
  }
}

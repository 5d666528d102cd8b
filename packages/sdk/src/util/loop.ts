import { messageOf } from '../errors.js';
import type { Logger } from '../log.js';
import { backOff } from './back-off.js';
import { abortable } from './time.js';

const MAX_BACK_OFF_MS = 15_000;

/** How a {@link Loop} runs. */
export interface LoopSettings {
  /** Completes "Failed at …" in the log, as "writing the heartbeat" does. */
  readonly name: string;
  readonly log: Logger;
  /** The pause after a run that succeeded. Without one, the loop waits for a trigger. */
  readonly intervalMs?: number;
  /** The pause after a failure is `backOff`'s, up to this, or to `intervalMs` if that is less. 15 s by default. */
  readonly maxBackOffMs?: number;
}

/** Runs level-triggered work: at once, after each trigger, at an interval, and with back-off after a failure. */
export class Loop {
  private triggered = false;
  private wake: (() => void) | undefined;

  constructor(
    private readonly settings: LoopSettings,
    private readonly work: (signal: AbortSignal) => Promise<void>,
  ) {}

  /** Triggers that arrive during a run are merged into one more. */
  trigger(): void {
    this.triggered = true;
    this.wake?.();
  }

  /** Resolves once the signal has aborted and the run under way has ended. */
  async run(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      await this.runUntilSuccess(signal);
      if (!this.triggered) await this.pause(this.settings.intervalMs, true, signal);
    }
  }

  /** Resolves after the first run that succeeds, or once the signal has aborted. */
  async runUntilSuccess(signal: AbortSignal): Promise<void> {
    const { intervalMs = Infinity, maxBackOffMs = MAX_BACK_OFF_MS } = this.settings;
    for (let failures = 1; !signal.aborted; failures += 1) {
      this.triggered = false;
      try {
        await this.work(signal);
        return;
      } catch (error) {
        this.logFailure(error, signal);
      }
      // A trigger does not shorten the back-off, or work that triggers itself and fails would spin.
      await this.pause(backOff(failures, Math.min(maxBackOffMs, intervalMs)), false, signal);
    }
  }

  /** Work that was told to stop may fail with any error, which is not worth a line. */
  private logFailure(error: unknown, signal: AbortSignal): void {
    const { name, log } = this.settings;
    if (!signal.aborted) log.warn(`Failed at ${name}, and will try again.`, { error: messageOf(error) });
  }

  private async pause(ms: number | undefined, wakeable: boolean, signal: AbortSignal): Promise<void> {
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

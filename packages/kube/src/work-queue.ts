import { channel } from 'node:diagnostics_channel';
import { setMaxListeners } from 'node:events';
import { type Logger, messageOf } from '@hawser/sdk';
import { abortable, backOff, withTimeout } from '@hawser/sdk/util';
import { Conflict } from './errors.js';

/** Brings one key's object to its desired state. If it throws, it is tried again after a back-off. */
export type Reconcile = (key: string, signal: AbortSignal) => Promise<unknown>;

/** How a queue works. */
export interface WorkQueueOptions {
  /** For the log, such as `claims`. */
  readonly name: string;
  readonly log: Logger;
  /** How many keys are worked on at once: 4 by default. */
  readonly concurrency?: number;
  /** When a run's signal aborts: after two minutes by default. */
  readonly timeoutMs?: number;
  /** The longest back-off: 30 s by default. */
  readonly maxRetryMs?: number;
}

const DEPTHS = channel('hawser:work-queue');

/**
 * Level-triggered work by key. Duplicates are merged, and no key is worked on twice at once. It publishes
 * `{ queue, depth }`, the number of keys that wait for a free worker, on the diagnostics channel `hawser:work-queue`.
 */
export class WorkQueue {
  private readonly waiting = new Set<string>();
  private readonly running = new Map<string, Promise<void>>();
  private readonly failures = new Map<string, number>();
  private readonly delayed = new Map<string, { readonly at: number; readonly timer: NodeJS.Timeout }>();
  private signal: AbortSignal | undefined;

  constructor(
    private readonly reconcile: Reconcile,
    private readonly options: WorkQueueOptions,
  ) {}

  /** A key that is being worked on gets one more run afterwards. A key that is backing off gets its run now. */
  add(key: string): void {
    this.waiting.add(key);
    queueMicrotask(() => this.dispatch());
  }

  /** Of several delays for one key, the one that ends first counts. */
  addAfter(key: string, ms: number): void {
    const at = performance.now() + ms;
    const earlier = this.delayed.get(key);
    if (this.signal?.aborted || (earlier && earlier.at <= at)) return;
    clearTimeout(earlier?.timer);
    const timer = setTimeout(() => {
      this.delayed.delete(key);
      this.add(key);
    }, ms);
    this.delayed.set(key, { at, timer });
  }

  /** Works until the signal aborts, and resolves once the runs under way have ended. */
  async run(signal: AbortSignal): Promise<void> {
    this.signal = signal;
    // Each run listens to it, and Node takes more than ten listeners for a leak.
    setMaxListeners(0, signal);
    this.dispatch();
    await abortable(new Promise(() => undefined), signal).catch(() => undefined);
    for (const { timer } of this.delayed.values()) clearTimeout(timer);
    this.delayed.clear();
    DEPTHS.publish({ queue: this.options.name, depth: 0 });
    await Promise.all(this.running.values());
  }

  private dispatch(): void {
    const { signal } = this;
    if (!signal || signal.aborted) return;
    for (const key of this.waiting) {
      if (this.running.size >= (this.options.concurrency ?? 4)) break;
      if (this.running.has(key)) continue;
      this.waiting.delete(key);
      const run = this.attempt(key, signal).finally(() => {
        this.running.delete(key);
        this.dispatch();
      });
      this.running.set(key, run);
    }
    DEPTHS.publish({ queue: this.options.name, depth: this.waiting.size });
  }

  private async attempt(key: string, parent: AbortSignal): Promise<void> {
    const { name, log, timeoutMs = 120_000, maxRetryMs = 30_000 } = this.options;
    try {
      await withTimeout(timeoutMs, parent, (signal) => this.reconcile(key, signal));
      this.failures.delete(key);
    } catch (error) {
      if (parent.aborted) return;
      const failures = (this.failures.get(key) ?? 0) + 1;
      this.failures.set(key, failures);
      this.addAfter(key, backOff(failures, maxRetryMs));
      // Losing a race for an object is routine.
      const severity = error instanceof Conflict ? 'debug' : 'warn';
      log[severity](`Work on ${name} failed, and will be tried again.`, { key, failures, error: messageOf(error) });
    }
  }
}

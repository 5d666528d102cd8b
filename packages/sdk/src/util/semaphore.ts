import { abortable } from './time.js';

/**
 * Limits how many tasks run at once, first come first served. Put blocking native calls behind one: they run on libuv's
 * threads, as all of Node's file I/O does, and storage that hangs must not use up all of those.
 */
export class Semaphore {
  private readonly waiting = new Set<() => void>();

  constructor(private free: number) {}

  /** The signal ends the wait, but not a task that has begun. */
  async run<T>(signal: AbortSignal | undefined, task: () => Promise<T>): Promise<T> {
    signal?.throwIfAborted();
    if (this.free > 0) this.free -= 1;
    else await this.acquire(signal);
    try {
      return await task();
    } finally {
      this.release();
    }
  }

  private async acquire(signal: AbortSignal | undefined): Promise<void> {
    let admit = (): void => undefined;
    const admitted = new Promise<void>((resolve) => this.waiting.add((admit = resolve)));
    try {
      await (signal ? abortable(admitted, signal) : admitted);
    } catch (error) {
      // The permit may have come at the same moment, and must then go to the next in line.
      if (!this.waiting.delete(admit)) this.release();
      throw error;
    }
  }

  private release(): void {
    const [next] = this.waiting;
    if (next && this.waiting.delete(next)) next();
    else this.free += 1;
  }
}

/** @deprecated Use `Semaphore` from `@hawser/sdk/util`, whose `run` is this `pass`. */
export class Gate {
  private readonly semaphore: Semaphore;

  constructor(free: number) {
    this.semaphore = new Semaphore(free);
  }

  pass<T>(signal: AbortSignal | undefined, job: () => Promise<T>): Promise<T> {
    return this.semaphore.run(signal, job);
  }
}

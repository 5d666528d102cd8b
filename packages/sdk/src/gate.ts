import { abortable } from './time.js';

/**
 * Lets a limited number of jobs run at once, first come first served. Put blocking native calls behind one: they run on
 * libuv's threads, as all of Node's file I/O does, and storage that hangs must not get them all.
 */
export class Gate {
  private readonly waiting = new Set<() => void>();

  constructor(private free: number) {}

  /** The signal ends the wait, but not a job that has begun. */
  async pass<T>(signal: AbortSignal | undefined, job: () => Promise<T>): Promise<T> {
    signal?.throwIfAborted();
    if (this.free > 0) this.free -= 1;
    else await this.queue(signal);
    try {
      return await job();
    } finally {
      this.leave();
    }
  }

  private async queue(signal: AbortSignal | undefined): Promise<void> {
    let admit = (): void => undefined;
    const turn = new Promise<void>((resolve) => this.waiting.add((admit = resolve)));
    try {
      await (signal ? abortable(turn, signal) : turn);
    } catch (error) {
      // The turn may have come at the same moment, and must then go to the next in line.
      if (!this.waiting.delete(admit)) this.leave();
      throw error;
    }
  }

  private leave(): void {
    const [next] = this.waiting;
    if (next && this.waiting.delete(next)) next();
    else this.free += 1;
  }
}

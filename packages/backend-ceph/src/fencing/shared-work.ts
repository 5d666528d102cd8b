import { type Call, type Logger, backgroundCall } from '@hawser/sdk';
import { abortable } from '@hawser/sdk/util';

/** Work that several calls wait for. It is cancelled once all of them have given up. */
export class SharedWork<T> {
  /** Resolves when the work has ended, however it ends. */
  readonly ended: Promise<void>;
  private readonly result: Promise<T>;
  private readonly controller = new AbortController();
  private state: 'running' | 'done' | 'failed' = 'running';
  private waiting = 0;

  constructor(log: Logger, work: (call: Call) => Promise<T>) {
    this.result = work(backgroundCall(log, this.controller.signal));
    this.ended = this.result.then(
      () => void (this.state = 'done'),
      () => void (this.state = 'failed'),
    );
  }

  /** False once it has failed or was cancelled. */
  get isJoinable(): boolean {
    return this.state !== 'failed' && !this.controller.signal.aborted;
  }

  async join(signal: AbortSignal): Promise<T> {
    this.waiting += 1;
    try {
      return await abortable(this.result, signal);
    } finally {
      this.waiting -= 1;
      if (this.waiting === 0 && signal.aborted && this.state === 'running') this.controller.abort(signal.reason);
    }
  }
}

/** Asks one question for many calls, one round at a time. No call gets an answer that is older than itself. */
export class SharedQuery<T> {
  private next: SharedWork<T> | undefined;
  private last = Promise.resolve();

  constructor(private readonly query: (call: Call) => Promise<T>) {}

  ask({ log, signal }: Call): Promise<T> {
    if (this.next?.isJoinable) return this.next.join(signal);
    const previous = this.last;
    const round = new SharedWork(log, async (call) => {
      await previous;
      call.signal.throwIfAborted();
      this.next = undefined;
      return this.query(call);
    });
    [this.next, this.last] = [round, round.ended];
    return round.join(signal);
  }
}

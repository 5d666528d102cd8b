import { type Call, withSignal } from '../contracts/call.js';
import { abortable } from '../util/time.js';

/** One freeze of a filesystem, which lasts until the last of its users has ended or been aborted. */
export class SharedFreeze {
  readonly stop = new AbortController();
  /** Resolves after the thaw, if the filesystem was frozen all the time. */
  readonly ended: Promise<void>;
  private readonly frozen: Promise<boolean>;
  private finish: (() => void) | undefined;
  private readonly users = new Set<Call>();

  /** `hold` freezes, and runs its argument before it thaws. */
  constructor(hold: (stop: AbortController, whileFrozen: (isOwn: boolean) => Promise<void>) => Promise<void>) {
    let markFrozen: ((isOwn: boolean) => void) | undefined;
    const frozen = new Promise<boolean>((resolve) => (markFrozen = resolve));
    const finished = new Promise<void>((resolve) => (this.finish = resolve));
    this.ended = hold(this.stop, (isOwn) => {
      markFrozen?.(isOwn);
      return abortable(finished, this.stop.signal);
    });
    this.frozen = Promise.race([frozen, this.ended.then(() => false)]);
  }

  /** If so, it takes no new user. */
  get isEnding(): boolean {
    return this.users.size === 0 || this.stop.signal.aborted;
  }

  async use<T>(call: Call, work: (call: Call, isOwn: boolean) => Promise<T>): Promise<T> {
    const { users, stop } = this;
    const signal = AbortSignal.any([call.signal, stop.signal]);
    const leave = (): void => {
      if (users.delete(call) && users.size === 0) stop.abort(call.signal.reason);
    };
    users.add(call);
    call.signal.addEventListener('abort', leave);
    try {
      const isOwn = await abortable(this.frozen, signal);
      const result = await work(withSignal(call, signal), isOwn);
      signal.throwIfAborted();
      if (users.size > 1) return result;
      users.clear();
      this.finish?.();
      call.signal.addEventListener('abort', () => stop.abort(call.signal.reason));
      await this.ended;
      return result;
    } finally {
      leave();
      if (users.size === 0) await this.ended.catch(() => undefined);
    }
  }
}

import { abortable } from './time.js';

/** One lock that is wanted. */
export interface LockKey {
  readonly key: string;
  /** Holders of a shared lock, such as restores of one snapshot, run together. */
  readonly shared?: boolean;
  /** Long work that has the lock is asked to give way. */
  readonly urgent?: boolean;
}

interface Ticket<Owner> extends LockKey {
  readonly owner: Owner;
  readonly done: Promise<void>;
}

/** A first-come-first-served lock per key. An owner joins the queues of all its keys at once, so owners cannot deadlock. */
export class KeyedLock<Owner> {
  private readonly queues = new Map<string, Ticket<Owner>[]>();

  /** Who holds the lock and who waits for it, in order. */
  queue(key: string): readonly (LockKey & { readonly owner: Owner })[] {
    return this.queues.get(key) ?? [];
  }

  /** Runs `work` after all who asked before. If the signal aborts first, it leaves the queues and never runs. */
  async run<T>(owner: Owner, keys: readonly LockKey[], signal: AbortSignal, work: () => Promise<T>): Promise<T> {
    let finish = (): void => undefined;
    const done = new Promise<void>((resolve) => (finish = resolve));
    const earlier = keys.flatMap((wanted) => {
      const queue = this.queues.get(wanted.key) ?? [];
      this.queues.set(wanted.key, [...queue, { ...wanted, owner, done }]);
      return queue.filter((ticket) => ticket.done !== done && !(wanted.shared && ticket.shared));
    });
    try {
      await abortable(Promise.all(earlier.map((ticket) => ticket.done)), signal);
      return await work();
    } finally {
      for (const { key } of keys) {
        const rest = this.queues.get(key)?.filter((ticket) => ticket.done !== done) ?? [];
        if (rest.length > 0) this.queues.set(key, rest);
        else this.queues.delete(key);
      }
      finish();
    }
  }
}

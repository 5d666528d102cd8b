import { abortable } from './time.js';

/** One lock that is wanted. */
export interface LockKey {
  readonly key: string;
  /** Holders of a shared lock, such as restores of one snapshot, run together. */
  readonly shared?: boolean;
  /** Long work that has the lock is asked to give way. */
  readonly urgent?: boolean;
}

/** One owner's wish for some locks, which are granted all at once. */
interface Request<Owner> {
  readonly owner: Owner;
  readonly keys: readonly LockKey[];
  grant(): void;
}

interface Ticket<Owner> extends LockKey {
  readonly request: Request<Owner>;
}

/** A first-come-first-served lock per key. An owner joins the queues of all its keys at once, so owners cannot deadlock. */
export class KeyedLock<Owner> {
  private readonly queues = new Map<string, Ticket<Owner>[]>();

  /** Who holds the lock and who waits for it, in order. */
  owners(key: string): Owner[] {
    return this.queue(key).map(({ request }) => request.owner);
  }

  /** Runs `work` after all who asked before. If the signal aborts first, it leaves the queues and never runs. */
  async run<T>(owner: Owner, keys: readonly LockKey[], signal: AbortSignal, work: () => Promise<T>): Promise<T> {
    const request: Request<Owner> = { owner, keys, grant: () => undefined };
    for (const wanted of keys) this.queues.set(wanted.key, [...this.queue(wanted.key), { ...wanted, request }]);
    try {
      await this.granted(request, signal);
      return await work();
    } finally {
      for (const { key } of keys)
        this.reorder(
          key,
          this.queue(key).filter((ticket) => ticket.request !== request),
        );
    }
  }

  /** Whether an urgent request waits for a lock that the owner has to itself. */
  hasUrgentWaiter(owner: Owner, key: string): boolean {
    const [first, ...rest] = this.queue(key);
    return first?.request.owner === owner && !first.shared && rest.some(({ urgent }) => urgent);
  }

  /** Lets those urgent requests go first, and resolves once the owner has the lock back. Nobody else overtakes it. */
  async giveWay(owner: Owner, key: string, signal: AbortSignal): Promise<void> {
    const [own, ...rest] = this.queue(key);
    if (!own || !this.hasUrgentWaiter(owner, key)) return;
    this.reorder(key, [...rest.filter(({ urgent }) => urgent), own, ...rest.filter(({ urgent }) => !urgent)]);
    await this.granted(own.request, signal);
  }

  private queue(key: string): Ticket<Owner>[] {
    return this.queues.get(key) ?? [];
  }

  private granted(request: Request<Owner>, signal: AbortSignal): Promise<void> {
    const granted = new Promise<void>((resolve) => (request.grant = resolve));
    if (this.mayRun(request)) request.grant();
    return abortable(granted, signal);
  }

  private reorder(key: string, queue: Ticket<Owner>[]): void {
    if (queue.length > 0) this.queues.set(key, queue);
    else this.queues.delete(key);
    for (const { request, shared } of queue) {
      if (this.mayRun(request)) request.grant();
      if (!shared) break;
    }
  }

  private mayRun(request: Request<Owner>): boolean {
    return request.keys.every(({ key, shared }) => {
      const firstInTheWay = this.queue(key).find((ticket) => ticket.request === request || !(shared && ticket.shared));
      return firstInTheWay?.request === request;
    });
  }
}

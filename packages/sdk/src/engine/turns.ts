import { abortable } from '../time.js';

/** Something that operations take turns on. Shared claims, such as restores of one snapshot, run together. */
export interface Claim {
  readonly subject: string;
  readonly shared?: boolean;
}

interface Ticket<Owner> {
  readonly owner: Owner;
  readonly shared: boolean;
  readonly done: Promise<void>;
}

/** A queue per subject. All of an owner's claims are queued at one instant, so owners cannot wait in a circle. */
export class Turns<Owner> {
  private readonly queues = new Map<string, Ticket<Owner>[]>();

  /** Whoever is first in line, and whoever is last. */
  ends(subject: string): { first?: Owner; last?: Owner } {
    const queue = this.queues.get(subject);
    return { first: queue?.[0]?.owner, last: queue?.at(-1)?.owner };
  }

  /** Runs `work` after all who claimed before. If the signal aborts first, it leaves the queue and never runs. */
  async take<T>(owner: Owner, claims: readonly Claim[], signal: AbortSignal, work: () => Promise<T>): Promise<T> {
    let finish = (): void => undefined;
    const done = new Promise<void>((resolve) => (finish = resolve));
    const earlier = claims.flatMap(({ subject, shared = false }) => {
      const queue = this.queues.get(subject) ?? [];
      this.queues.set(subject, [...queue, { owner, shared, done }]);
      return queue.filter((ticket) => ticket.done !== done && !(shared && ticket.shared));
    });
    try {
      await abortable(Promise.all(earlier.map((ticket) => ticket.done)), signal);
      return await work();
    } finally {
      for (const { subject } of claims) {
        const rest = this.queues.get(subject)?.filter((ticket) => ticket.done !== done) ?? [];
        if (rest.length > 0) this.queues.set(subject, rest);
        else this.queues.delete(subject);
      }
      finish();
    }
  }
}

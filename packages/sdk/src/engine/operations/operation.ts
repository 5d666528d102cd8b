import type { Call, Secrets } from '../../contracts/call.js';
import { HawserError, Timeout, toHawserError } from '../../errors.js';
import type { Logger } from '../../log.js';
import type { KeyedLock, LockKey } from '../../util/keyed-lock.js';
import { seconds } from '../../util/time.js';
import { type Redactor, callLogger, redactorOf } from './redaction.js';

export const DEFAULT_TIMEOUT_MS = 120_000;
const LONG_RUNNING_MS = 24 * 3600_000;

interface Step {
  readonly describe: () => string;
  readonly startedAt: number;
}

/** One piece of work under way, and the `Call` that the back end sees. It is aborted once nobody waits for it. */
export class Operation implements Call {
  readonly log: Logger;
  readonly startedAt: number = performance.now();
  private readonly controller = new AbortController();
  signal: AbortSignal = this.controller.signal;
  progress: Call['progress'];
  private readonly redact: Redactor | undefined;
  private readonly steps = new Set<Step>();
  private callers = 0;
  private isLongRunning = false;
  private ended = false;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    readonly name: string,
    readonly subject: string,
    readonly secrets: Secrets,
    private readonly keys: readonly LockKey[],
    private readonly locks: KeyedLock<Operation>,
    log: Logger,
    /** As in `Caller`. */
    readonly driver?: string,
  ) {
    this.redact = redactorOf(secrets);
    this.log = callLogger(log, { operation: name, subject }, this.redact);
  }

  get aborted(): boolean {
    return this.controller.signal.aborted;
  }

  // An own property like the others, so that a back end can spread the call to swap its signal.
  readonly step = async <T>(description: string, work: () => Promise<T>): Promise<T> => {
    const step = { describe: (): string => description, startedAt: performance.now() };
    this.steps.add(step);
    try {
      return await work();
    } finally {
      this.steps.delete(step);
    }
  };

  /** Runs `work` with these locks. Nest only from a handle or a path to a volume's key, never the other way. */
  withLocks<T>(keys: readonly LockKey[], work: () => Promise<T>): Promise<T> {
    const waiting = {
      startedAt: performance.now(),
      describe: (): string => {
        const ahead = keys.map(({ key }) => this.locks.owners(key)[0]).find((first) => first !== this);
        const overdue = ahead?.aborted ? ', which was told to stop and has not' : '';
        return ahead ? `waiting behind ${ahead.name} (${ahead.status()}${overdue})` : 'waiting for its turn';
      },
    };
    this.steps.add(waiting);
    const run = (): Promise<T> => {
      this.steps.delete(waiting);
      return work();
    };
    return this.locks.run(this, keys, this.signal, run).finally(() => this.steps.delete(waiting));
  }

  /** Whether an urgent operation waits for a lock that this one was started with. */
  blocksUrgentWork(): boolean {
    return this.keys.some(({ key }) => this.locks.hasUrgentWaiter(this, key));
  }

  /** Lets those operations run, and then goes on ahead of all others that wait. */
  async giveWay(signal: AbortSignal): Promise<void> {
    for (const { key } of this.keys)
      await this.step('waiting for a mount', () => this.locks.giveWay(this, key, signal));
  }

  /** A step that goes on when its callers give up, because starting it over would never finish: a copy, or a check. */
  async longRunning<T>(description: string, work: () => Promise<T>): Promise<T> {
    this.isLongRunning = true;
    this.abortIn(LONG_RUNNING_MS);
    try {
      return await this.step(description, work);
    } finally {
      this.isLongRunning = false;
      this.abortIn(this.callers === 0 ? DEFAULT_TIMEOUT_MS : undefined);
    }
  }

  /** Takes a job's signal and progress while `work` runs. A back end is promised one `Call` object per operation. */
  async asJob<T>(job: Call, work: () => Promise<T>): Promise<T> {
    const before = [this.signal, this.progress] as const;
    [this.signal, this.progress] = [job.signal, job.progress];
    try {
      return await work();
    } finally {
      [this.signal, this.progress] = before;
    }
  }

  /** Such as "attaching: running losetup for 12 s". */
  status(): string {
    const steps = [...this.steps];
    const doing = steps.map((step) => step.describe()).join(': ') || 'waiting for the back end';
    const text = `${doing} for ${seconds(performance.now() - (steps.at(-1)?.startedAt ?? this.startedAt))}`;
    return this.redact?.(text) ?? text;
  }

  /** The error with the call's secrets blanked out. */
  publicError(thrown: unknown): HawserError {
    const error = toHawserError(thrown);
    const message = this.redact?.(error.message) ?? error.message;
    // The cause is dropped, since it has the secret too.
    return message === error.message ? error : new HawserError(error.code, message);
  }

  addCaller(): void {
    this.callers += 1;
    if (!this.isLongRunning) this.abortIn(undefined);
  }

  /** Returns the error for the caller who gave up. */
  removeCaller(): Timeout {
    this.callers -= 1;
    const goesOn = this.isLongRunning || this.callers > 0;
    const outlook = goesOn ? 'It goes on, and a retry picks it up.' : 'It was stopped, and can be retried.';
    const timeout = new Timeout(`${this.name} of ${this.subject} timed out, ${this.status()}. ${outlook}`);
    if (!goesOn) this.abort(timeout);
    return timeout;
  }

  abort(reason: HawserError): void {
    this.abortIn(undefined);
    if (!this.ended) this.controller.abort(reason);
  }

  end(): void {
    this.ended = true;
    this.abortIn(undefined);
  }

  private abortIn(ms: number | undefined): void {
    clearTimeout(this.timer);
    if (ms === undefined) return;
    this.timer = setTimeout(() => {
      this.abort(new Timeout(`${this.name} of ${this.subject} was stopped, ${this.status()}.`));
    }, ms);
  }
}

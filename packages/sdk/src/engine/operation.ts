import type { Call, Secrets } from '../contracts/call.js';
import { HawserError, Timeout, toHawserError } from '../errors.js';
import type { Logger } from '../log.js';
import { seconds } from '../time.js';
import { type Redactor, callLogger, redactorOf } from './redaction.js';
import type { Claim, Turns } from './turns.js';

export const DEFAULT_TIMEOUT_MS = 120_000;
const PATIENCE_MS = 24 * 3600_000;

interface Step {
  readonly describe: () => string;
  readonly startedAt: number;
}

/** One piece of work under way, and the `Call` that the back end sees. It is aborted once nobody waits for it. */
export class Operation implements Call {
  readonly log: Logger;
  readonly startedAt: number = performance.now();
  private readonly controller = new AbortController();
  readonly signal: AbortSignal = this.controller.signal;
  private readonly redact: Redactor | undefined;
  private readonly steps = new Set<Step>();
  private callers = 0;
  private patient = false;
  private ended = false;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    readonly name: string,
    readonly subject: string,
    readonly secrets: Secrets,
    private readonly turns: Turns<Operation>,
    log: Logger,
  ) {
    this.redact = redactorOf(secrets);
    this.log = callLogger(log, { operation: name, subject }, this.redact);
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

  /** Waits for its turn on these subjects. Nest only from a handle or a path to a volume's key, never back. */
  inTurn<T>(claims: readonly Claim[], work: () => Promise<T>): Promise<T> {
    const waiting = {
      startedAt: performance.now(),
      describe: (): string => {
        const ahead = claims.map(({ subject }) => this.turns.ends(subject).first).find((first) => first !== this);
        return ahead ? `waiting behind ${ahead.name} (${ahead.progress()})` : 'waiting for its turn';
      },
    };
    this.steps.add(waiting);
    const run = (): Promise<T> => {
      this.steps.delete(waiting);
      return work();
    };
    return this.turns.take(this, claims, this.signal, run).finally(() => this.steps.delete(waiting));
  }

  /** A step that goes on when its callers give up, because starting it over would never finish: a copy, or a check. */
  async patiently<T>(description: string, work: () => Promise<T>): Promise<T> {
    this.patient = true;
    this.abortIn(PATIENCE_MS);
    try {
      return await this.step(description, work);
    } finally {
      this.patient = false;
      this.abortIn(this.callers === 0 ? DEFAULT_TIMEOUT_MS : undefined);
    }
  }

  /** Such as "attaching: running losetup for 12 s". */
  progress(): string {
    const steps = [...this.steps];
    const doing = steps.map((step) => step.describe()).join(': ') || 'waiting for the back end';
    const text = `${doing} for ${seconds(performance.now() - (steps.at(-1)?.startedAt ?? this.startedAt))}`;
    return this.redact?.(text) ?? text;
  }

  /** The error as it may be shown. */
  publicError(thrown: unknown): HawserError {
    const error = toHawserError(thrown);
    const message = this.redact?.(error.message) ?? error.message;
    // A cause would carry the secret on.
    return message === error.message ? error : new HawserError(error.code, message);
  }

  join(): void {
    this.callers += 1;
    if (!this.patient) this.abortIn(undefined);
  }

  /** Returns what to tell the caller who gave up. */
  leave(): Timeout {
    this.callers -= 1;
    const goesOn = this.patient || this.callers > 0;
    const outlook = goesOn ? 'It goes on, and a retry picks it up.' : 'It was stopped, and can be retried.';
    const timeout = new Timeout(`${this.name} of ${this.subject} timed out, ${this.progress()}. ${outlook}`);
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
      this.abort(new Timeout(`${this.name} of ${this.subject} was stopped, ${this.progress()}.`));
    }, ms);
  }
}

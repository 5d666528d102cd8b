import type { Secrets } from '../contracts/call.js';
import { canonicalJson } from '../digest.js';
import { type HawserError, Unavailable } from '../errors.js';
import type { Events } from '../events.js';
import type { Logger } from '../log.js';
import { abortable, withTimeout } from '../time.js';
import type { Caller, OperationStatus } from './api.js';
import { DEFAULT_TIMEOUT_MS, Operation } from './operation.js';
import { type Claim, Turns } from './turns.js';

/** Past this many operations under way, a new one is refused at once. */
export const MAX_IN_FLIGHT = 1024;

/** The longest delay that `setTimeout` takes. */
const MAX_TIMEOUT_MS = 2 ** 31 - 1;

export interface Job {
  readonly name: string;
  /** What logs and errors say that it works on. */
  readonly subject: string;
  /** What it needs to itself. With none it runs at once, and is never joined. */
  readonly claims?: readonly Claim[];
  /** Whatever tells it from another job of the same name. */
  readonly request?: unknown;
}

interface Running {
  readonly identity: string | undefined;
  readonly outcome: Promise<unknown>;
}

/** Runs operations: in turn on one volume, side by side on others, each retry joining the one under way. */
export class Operations {
  private readonly turns = new Turns<Operation>();
  private readonly running = new Map<Operation, Running>();
  /** Whether new operations are refused, because the engine is stopping. */
  draining = false;

  constructor(
    private readonly events: Events,
    private readonly log: Logger,
  ) {}

  async run<T>(job: Job, caller: Caller | undefined, work: (operation: Operation) => Promise<T>): Promise<T> {
    const { secrets = {}, signal, timeoutMs = DEFAULT_TIMEOUT_MS } = caller ?? {};
    const identity = job.claims && canonicalJson([job.name, job.request, secrets]);
    const operation = this.twinOf(job, identity) ?? this.start(job, identity, secrets, work);
    // A twin has the same name and request, and so the same type of outcome.
    const outcome = this.running.get(operation)?.outcome as Promise<T>;
    operation.join();
    return withTimeout(Math.min(timeoutMs, MAX_TIMEOUT_MS), signal, (deadline) =>
      abortable(outcome, deadline).catch((error: unknown) => {
        throw deadline.aborted ? operation.leave() : error;
      }),
    );
  }

  statuses(): OperationStatus[] {
    return [...this.running.keys()].map((operation) => ({
      operation: operation.name,
      subject: operation.subject,
      ageMs: performance.now() - operation.startedAt,
      step: operation.progress(),
    }));
  }

  /** Refuses new operations and lets the others finish. After `graceMs` they are aborted, and get up to as long again. */
  async drain(graceMs: number): Promise<void> {
    this.draining = true;
    const ended = Promise.allSettled([...this.running.values()].map(({ outcome }) => outcome));
    const wait = (ms: number): Promise<unknown> =>
      withTimeout(ms, undefined, (signal) => abortable(ended, signal)).catch(() => undefined);
    await wait(graceMs);
    for (const operation of this.running.keys()) operation.abort(stopping());
    await wait(Math.min(graceMs, UNWIND_MS));
  }

  /** Only the last in line can be joined: a stage that follows an unstage must not join the stage before it. */
  private twinOf({ claims = [] }: Job, identity: string | undefined): Operation | undefined {
    const [last, ...others] = claims
      .filter(({ shared }) => !shared)
      .map(({ subject }) => this.turns.ends(subject).last);
    const joinable = last && !last.signal.aborted && others.every((other) => other === last);
    return joinable && this.running.get(last)?.identity === identity ? last : undefined;
  }

  private start(
    job: Job,
    identity: string | undefined,
    secrets: Secrets,
    work: (operation: Operation) => Promise<unknown>,
  ): Operation {
    if (this.draining) throw stopping();
    if (this.running.size >= MAX_IN_FLIGHT) {
      throw new Unavailable(`Hawser has ${MAX_IN_FLIGHT} calls in flight, which is its limit. Try again shortly.`);
    }
    const operation = new Operation(job.name, job.subject, secrets, this.turns, this.log);
    const outcome = operation
      .inTurn(job.claims ?? [], () => work(operation))
      .then(
        (result) => {
          this.finish(operation);
          return result;
        },
        (thrown: unknown) => {
          const error = operation.publicError(thrown);
          this.finish(operation, error);
          throw error;
        },
      );
    this.running.set(operation, { identity, outcome });
    return operation;
  }

  private finish(operation: Operation, error?: HawserError): void {
    operation.end();
    this.running.delete(operation);
    this.events.emit('operation', {
      operation: operation.name,
      subject: operation.subject,
      outcome: error?.code ?? 'OK',
      error: error?.message,
      durationMs: performance.now() - operation.startedAt,
    });
  }
}

const UNWIND_MS = 2000;

function stopping(): Unavailable {
  return new Unavailable('Hawser is stopping. Try again once it is back.');
}

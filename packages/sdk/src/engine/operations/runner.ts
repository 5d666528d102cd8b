import { type HawserError, Unavailable, traceOf } from '../../errors.js';
import type { Events } from '../../events.js';
import type { Logger } from '../../log.js';
import { canonicalJson } from '../../util/digest.js';
import { KeyedLock, type LockKey } from '../../util/keyed-lock.js';
import { abortable, withTimeout } from '../../util/time.js';
import type { Caller, OperationStatus } from '../api.js';
import { DEFAULT_TIMEOUT_MS, Operation } from './operation.js';

/** Past this many operations under way, a new one is refused at once. */
export const MAX_IN_FLIGHT = 1024;

/** The longest delay that `setTimeout` takes. */
const MAX_TIMEOUT_MS = 2 ** 31 - 1;

/** How long aborted operations get to clean up when the engine stops. */
const UNWIND_MS = 2000;

export interface OperationSpec {
  readonly name: string;
  /** What logs and errors say that it works on. */
  readonly subject: string;
  /** Without any, it runs at once, and no retry joins it. */
  readonly locks?: readonly LockKey[];
  /** What tells it from another operation of the same name. */
  readonly request?: unknown;
}

type Work<T> = (operation: Operation) => Promise<T>;

interface Running {
  readonly identity: string | undefined;
  readonly outcome: Promise<unknown>;
}

/** Runs operations: one at a time on each volume, and in parallel across volumes. A retry joins the one under way. */
export class OperationRunner {
  private readonly locks = new KeyedLock<Operation>();
  private readonly running = new Map<Operation, Running>();
  /** Whether new operations are refused, because the engine is stopping. */
  draining = false;

  constructor(
    private readonly events: Events,
    private readonly log: Logger,
  ) {}

  async run<T>(spec: OperationSpec, caller: Caller | undefined, work: Work<T>): Promise<T> {
    const { secrets = {}, driver, signal, timeoutMs = DEFAULT_TIMEOUT_MS } = caller ?? {};
    const identity = spec.locks && canonicalJson([spec.name, spec.request, secrets, driver]);
    const operation = this.findIdentical(spec, identity) ?? this.start(spec, identity, { secrets, driver }, work);
    // An identical operation has the same name and request, and so the same type of outcome.
    const outcome = this.running.get(operation)?.outcome as Promise<T>;
    operation.addCaller();
    return withTimeout(Math.min(timeoutMs, MAX_TIMEOUT_MS), signal, (deadline) =>
      abortable(outcome, deadline).catch((error: unknown) => {
        throw deadline.aborted ? operation.removeCaller() : error;
      }),
    );
  }

  isLocked(keys: readonly LockKey[]): boolean {
    return keys.some(({ key }) => this.locks.owners(key).length > 0);
  }

  statuses(): OperationStatus[] {
    return [...this.running.keys()].map((operation) => ({
      operation: operation.name,
      subject: operation.subject,
      ageMs: performance.now() - operation.startedAt,
      step: operation.status(),
    }));
  }

  /** Refuses new operations and lets the others finish. After `graceMs` they are aborted. */
  async drain(graceMs: number): Promise<void> {
    this.draining = true;
    const ended = Promise.allSettled([...this.running.values()].map(({ outcome }) => outcome));
    const wait = (ms: number): Promise<unknown> =>
      withTimeout(ms, undefined, (signal) => abortable(ended, signal)).catch(() => undefined);
    await wait(graceMs);
    for (const operation of this.running.keys()) operation.abort(stopping());
    await wait(Math.min(graceMs, UNWIND_MS));
  }

  /** Only the last in a queue can be joined: a stage that follows an unstage must not join the stage before that. */
  private findIdentical({ locks = [] }: OperationSpec, identity: string | undefined): Operation | undefined {
    const [last, ...others] = locks.filter(({ shared }) => !shared).map(({ key }) => this.locks.owners(key).at(-1));
    const joinable = last && !last.aborted && others.every((other) => other === last);
    return joinable && this.running.get(last)?.identity === identity ? last : undefined;
  }

  private start(
    spec: OperationSpec,
    identity: string | undefined,
    { secrets = {}, driver }: Caller,
    work: Work<unknown>,
  ): Operation {
    if (this.draining) throw stopping();
    if (this.running.size >= MAX_IN_FLIGHT) {
      throw new Unavailable(`Hawser has ${MAX_IN_FLIGHT} calls in flight, which is its limit. Try again shortly.`);
    }
    const { name, subject, locks = [] } = spec;
    const operation = new Operation(name, subject, secrets, locks, this.locks, this.log, driver);
    const outcome = operation
      .withLocks(locks, () => work(operation))
      .then(
        (result) => {
          this.finish(operation);
          return result;
        },
        (thrown: unknown) => {
          const error = operation.publicError(thrown);
          this.finish(operation, error);
          // An internal error is somebody's mistake, and they need to know where. The operation's log blanks out secrets.
          operation.log[error.code === 'Internal' ? 'error' : 'debug']('Where it failed.', { stack: traceOf(thrown) });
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

function stopping(): Unavailable {
  return new Unavailable('Hawser is stopping. Try again once it is back.');
}

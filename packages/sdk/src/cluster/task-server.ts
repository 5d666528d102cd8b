import { backgroundCall } from '../contracts/call.js';
import type { AgentHalf } from '../contracts/service.js';
import type { Entry } from '../contracts/store.js';
import type { Core } from '../engine/core.js';
import { type Redactor, callLogger, redactorOf } from '../engine/operations/redaction.js';
import { Timeout, Unsupported, toHawserError } from '../errors.js';
import { ROUND_MS, Records, parseRecord, unlessUnreadable } from '../store/records.js';
import { Loop } from '../util/loop.js';
import { abortable, withTimeout } from '../util/time.js';
import { TASK_FORMAT, type Task, type Work, agentTag, parseJson } from './formats.js';
import type { NodeKey } from './sealing.js';

type Outcome = Pick<Work, 'state' | 'result' | 'error'>;

interface Registered {
  readonly half: AgentHalf;
  readonly initialised: Promise<void>;
}

/** Work that has not ended. */
interface Pending {
  readonly task: Work;
  readonly entry: Entry;
  /** Stops it, once it has begun. */
  running?: AbortController;
}

/** Performs the work that is addressed to a node, or to the controller, and reports each outcome. */
export class TaskServer {
  private readonly services = new Map<string, Registered>();
  private readonly pending = new Map<string, Pending>();
  private signal: AbortSignal | undefined;

  constructor(
    private readonly core: Core,
    private readonly address: string,
    /** Only a node has one, so only a node is sent secrets. */
    private readonly key?: () => Promise<NodeKey>,
  ) {}

  /** The service's work waits until it is `initialised`. */
  add(service: string, half: AgentHalf, initialised: Promise<void> = Promise.resolve()): void {
    this.services.set(service, { half, initialised });
    this.startPending();
  }

  /** Resolves once it is watching, and serves until the signal aborts. `onChange` hears of every task for this address. */
  watch(signal: AbortSignal, onChange?: (key: string) => void): Promise<void> {
    this.signal = signal;
    const listener = (key: string, entry: Entry | undefined): void => {
      onChange?.(key);
      this.onTask(key, entry);
    };
    return this.core.store.watch({ collection: 'tasks', tag: agentTag(this.address) }, listener, signal);
  }

  private onTask(key: string, entry: Entry | undefined): void {
    const task =
      entry && unlessUnreadable(this.core.log, () => parseRecord(TASK_FORMAT.schema, entry.value, `Task ${key}`));
    if (entry && task?.kind === 'work' && task.state === 'pending') {
      if (!this.pending.has(key)) this.pending.set(key, { task, entry });
      this.startPending();
    } else {
      this.pending.get(key)?.running?.abort(new Timeout('The work was withdrawn.'));
      this.pending.delete(key);
    }
  }

  /** Work for a service that is not registered yet waits for it. */
  private startPending(): void {
    for (const item of this.pending.values()) {
      const service = this.services.get(item.task.service);
      if (item.running || !service || !this.signal || this.signal.aborted) continue;
      item.running = new AbortController();
      void this.carryOut(item, service, item.running, this.signal);
    }
  }

  private async carryOut(
    { task, entry }: Pending,
    service: Registered,
    running: AbortController,
    stopping: AbortSignal,
  ): Promise<void> {
    const { log, operations, store } = this.core;
    const stop = (): void => running.abort(stopping.reason);
    stopping.addEventListener('abort', stop);
    const outcome = await this.perform(task, service, running.signal);
    const end = (now: Task | undefined): Task | undefined =>
      now?.kind === 'work' && now.state === 'pending' ? { ...now, ...outcome, sealed: undefined } : now;
    const report = async (signal: AbortSignal): Promise<void> => {
      await withTimeout(ROUND_MS, signal, (limited) =>
        Records.in(store, TASK_FORMAT).update(entry.key, end, limited, entry),
      );
      running.abort();
    };
    // Work that failed because Hawser is stopping stays pending, and the next process does it again.
    if (!(outcome.error && operations.draining))
      await new Loop({ name: 'reporting an outcome', log }, report).run(running.signal);
    stopping.removeEventListener('abort', stop);
  }

  private async perform(
    { service, work, sealed }: Work,
    { half, initialised }: Registered,
    signal: AbortSignal,
  ): Promise<Outcome> {
    let redact: Redactor | undefined;
    try {
      await abortable(initialised, signal);
      if (!half.perform) throw new Unsupported(`The service ${service} performs no work on nodes.`);
      const secrets = sealed === undefined || !this.key ? {} : (await this.key()).unseal(sealed, work);
      redact = redactorOf(secrets);
      const call = { ...backgroundCall(callLogger(this.core.log, { service }, redact), signal), secrets };
      return { state: 'done', result: JSON.stringify(await half.perform(parseJson(work), call)) };
    } catch (thrown) {
      const { code, message } = toHawserError(thrown);
      return { state: 'failed', error: { code, message: redact?.(message) ?? message } };
    }
  }
}

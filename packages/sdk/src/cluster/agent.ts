import { backgroundCall } from '../contracts/call.js';
import type { AgentHalf } from '../contracts/service.js';
import type { Entry, Json } from '../contracts/store.js';
import { type Redactor, callLogger, redactorOf } from '../engine/operations/redaction.js';
import { Timeout, Unsupported, toHawserError } from '../errors.js';
import { Loop } from '../util/loop.js';
import { Records, parseRecord, unlessUnreadable } from '../store/records.js';
import { abortable, withTimeout } from '../util/time.js';
import { assignmentKey } from './task-client.js';
import type { Core } from '../engine/core.js';
import { ROUND_MS } from '../store/records.js';
import { TASK_FORMAT, type Task, type Work, agentTag, parseJson } from './formats.js';
import type { NodeKey } from './sealing.js';

/** The limit for initialising or configuring. */
const CONFIGURE_MS = 10 * 60_000;

type Outcome = Pick<Work, 'state' | 'result' | 'error'>;

interface Registered {
  readonly half: AgentHalf;
  readonly initialised: Promise<void>;
  readonly configuring: Loop;
}

/** Work that has not ended. */
interface Pending {
  readonly task: Work;
  readonly entry: Entry;
  /** Stops it, once it has begun. */
  running?: AbortController;
}

/** Runs the agent halves of services on this node. It watches only the records that are addressed to it. */
export class Agent {
  private readonly services = new Map<string, Registered>();
  private readonly pending = new Map<string, Pending>();
  private signal: AbortSignal | undefined;

  constructor(
    private readonly core: Core,
    private readonly key: () => Promise<NodeKey>,
  ) {}

  register(service: string, half: AgentHalf): void {
    const { supervisor, log, machine, store } = this.core;
    let markInitialised: (() => void) | undefined;
    const initialised = new Promise<void>((resolve) => (markInitialised = resolve));
    const configure = (stopping: AbortSignal): Promise<void> =>
      withTimeout(CONFIGURE_MS, stopping, async (signal) => {
        const call = backgroundCall(callLogger(log, { service }, undefined), signal);
        if (markInitialised) await half.initialise?.(call);
        markInitialised?.();
        markInitialised = undefined;
        if (!half.configure) return;
        const task = await Records.in(store, TASK_FORMAT).get(assignmentKey(service, machine.node), signal);
        await half.configure(
          task?.kind === 'assignment' ? (JSON.parse(task.wanted) as Record<string, Json>) : {},
          call,
        );
      });
    const configuring = new Loop({ name: `configuring this node for ${service}`, log }, configure);
    this.services.set(service, { half, initialised, configuring });
    supervisor.run(`the agent of ${service}`, (signal) => configuring.run(signal));
    if (this.signal) this.startPending();
    else supervisor.run('watching for tasks', (signal) => this.watch(signal));
  }

  private watch(signal: AbortSignal): Promise<void> {
    const { machine, store } = this.core;
    this.signal = signal;
    return store.watch(
      { collection: 'tasks', tag: agentTag(machine.node) },
      (key, entry) => this.onTask(key, entry),
      signal,
    );
  }

  private onTask(key: string, entry: Entry | undefined): void {
    for (const [service, { configuring }] of this.services) {
      if (key === assignmentKey(service, this.core.machine.node)) configuring.trigger();
    }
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
      const secrets = sealed === undefined ? {} : (await this.key()).unseal(sealed, work);
      redact = redactorOf(secrets);
      const call = { ...backgroundCall(callLogger(this.core.log, { service }, redact), signal), secrets };
      return { state: 'done', result: JSON.stringify(await half.perform(parseJson(work), call)) };
    } catch (thrown) {
      const { code, message } = toHawserError(thrown);
      return { state: 'failed', error: { code, message: redact?.(message) ?? message } };
    }
  }
}

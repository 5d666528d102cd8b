import { randomUUID } from 'node:crypto';
import { cleanUp } from '../util/clean-up.js';
import type { Call } from '../contracts/call.js';
import type { Entry, Json } from '../contracts/store.js';
import { canonicalJson } from '../util/digest.js';
import { HawserError, Unavailable } from '../errors.js';
import { FORMAT_VERSION, Records } from '../store/records.js';
import { abortable, withTimeout } from '../util/time.js';
import type { Core } from '../engine/core.js';
import { CONTROLLER, NODE_FORMAT, TASK_FORMAT, type Task, type Work, clientTag, parseJson } from './formats.js';
import { type NodeKey, seal } from './sealing.js';

const WITHDRAW_MS = 3000;
const LOOK_MS = 30_000;

/** Sends work to agents through the store, and waits for the outcome. */
export class TaskClient {
  private readonly id = randomUUID();
  private readonly waiting = new Map<string, (ended: Work, entry: Entry) => void>();
  private listening = false;

  constructor(
    private readonly core: Pick<Core, 'store' | 'supervisor'>,
    /** This node's own key, for the embedded store, where nodes publish nothing. */
    private readonly ownKey?: () => Promise<NodeKey>,
  ) {}

  /** If this process dies, the work is still done. If it stops waiting, the work is withdrawn. */
  async ask(service: string, node: string, work: Json, call: Call, summary = ''): Promise<Json> {
    const { store } = this.core;
    this.listen();
    const key = `work/${randomUUID()}`;
    const text = JSON.stringify(work);
    const sealed =
      Object.keys(call.secrets).length > 0 ? seal(call.secrets, await this.keyOf(node, call), text) : undefined;
    const task: Work = {
      version: FORMAT_VERSION,
      kind: 'work',
      service,
      node,
      state: 'pending',
      asker: this.id,
      summary,
      work: text,
      sealed,
    };
    const tasks = Records.in(store, TASK_FORMAT);
    let lastSeen: Entry | undefined;
    const ending = new Promise<Work>((resolve) =>
      this.waiting.set(key, (ended, entry) => {
        lastSeen = entry;
        resolve(ended);
      }),
    );
    try {
      const { result, error } = await call.step(
        node === CONTROLLER ? 'waiting for the controller' : `waiting for node ${node}`,
        async () => {
          await tasks.create(key, task, call.signal);
          return this.outcome(key, node, ending, call);
        },
      );
      if (error) throw new HawserError(error.code, error.message);
      return parseJson(result ?? 'null');
    } finally {
      this.waiting.delete(key);
      await cleanUp(call, ({ signal }) => tasks.update(key, () => undefined, signal, lastSeen), WITHDRAW_MS);
    }
  }

  async assign(service: string, node: string, items: Readonly<Record<string, Json>>, call: Call): Promise<void> {
    const wanted = canonicalJson(items);
    const change = (task: Task | undefined): Task | undefined => {
      if (Object.keys(items).length === 0) return undefined;
      if (task?.kind === 'assignment' && task.wanted === wanted) return task;
      return { version: FORMAT_VERSION, kind: 'assignment', service, node, wanted };
    };
    await Records.in(this.core.store, TASK_FORMAT).update(assignmentKey(service, node), change, call.signal);
  }

  /** A watch that was behind for minutes may never tell of an outcome, since those that nobody collects are removed. */
  private async outcome(key: string, node: string, ending: Promise<Work>, { signal }: Call): Promise<Work> {
    const tasks = Records.in(this.core.store, TASK_FORMAT);
    const within = <T>(work: (limited: AbortSignal) => Promise<T>): Promise<T | 'no answer'> =>
      withTimeout(LOOK_MS, signal, work).catch(() => 'no answer');
    for (;;) {
      const told = await within((limited) => abortable(ending, limited));
      if (told !== 'no answer') return told;
      // This throws the caller's own reason, if it has given up.
      if (signal.aborted) return abortable(ending, signal);
      const task = await within((limited) => Promise.race([ending, tasks.get(key, limited)]));
      if (!task)
        throw new Unavailable(
          `The answer of ${node === CONTROLLER ? 'the controller' : `node ${node}`} was lost. Try again.`,
        );
      if (task !== 'no answer' && task.kind === 'work' && task.state !== 'pending') return task;
    }
  }

  private listen(): void {
    if (this.listening) return;
    this.listening = true;
    const { supervisor, store } = this.core;
    supervisor.run('watching for answers', (signal) =>
      store.watch(
        { collection: 'tasks', tag: clientTag(this.id) },
        (key, entry) => {
          const task = TASK_FORMAT.schema.safeParse(entry?.value).data;
          if (entry && task?.kind === 'work' && task.state !== 'pending') this.waiting.get(key)?.(task, entry);
        },
        signal,
      ),
    );
  }

  private async keyOf(node: string, call: Call): Promise<string> {
    const { store } = this.core;
    const key = (await (store.shared ? Records.in(store, NODE_FORMAT).get(node, call.signal) : this.ownKey?.()))
      ?.publicKey;
    if (key === undefined) throw new Unavailable(`Node ${node} has no agent that secrets could be sent to.`);
    return key;
  }
}

export function assignmentKey(service: string, node: string): string {
  return `assignment/${service}/${node}`;
}

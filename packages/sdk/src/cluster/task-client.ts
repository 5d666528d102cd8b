import { randomUUID } from 'node:crypto';
import { cleanUp } from '../util/clean-up.js';
import type { Call } from '../contracts/call.js';
import type { Json } from '../contracts/store.js';
import { canonicalJson } from '../util/digest.js';
import { HawserError, Unavailable } from '../errors.js';
import { FORMAT_VERSION, readRecord, updateRecord } from '../store/records.js';
import { abortable } from '../util/time.js';
import type { Core } from '../engine/core.js';
import { NODE_FORMAT, TASK_FORMAT, type Task, type Work, askerTag, parseJson } from './formats.js';
import { type NodeKey, seal } from './sealing.js';

const WITHDRAW_MS = 3000;

/** The leader's side of the work that goes to agents through the store. */
export class TaskClient {
  private readonly id = randomUUID();
  private readonly waiting = new Map<string, (ended: Work) => void>();
  private listening = false;

  constructor(
    private readonly context: Core,
    /** This node's own key, for the embedded store, where nodes publish nothing. */
    private readonly ownKey: () => Promise<NodeKey>,
  ) {}

  /** If this process dies, the work is still done. If it stops waiting, the work is withdrawn. */
  async ask(service: string, node: string, work: Json, call: Call, summary = ''): Promise<Json> {
    const { store } = this.context;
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
    const ending = new Promise<Work>((resolve) => this.waiting.set(key, resolve));
    try {
      const { result, error } = await call.step(`waiting for node ${node}`, async () => {
        await store.put('tasks', { key, value: task, tags: TASK_FORMAT.tags(task), expected: undefined }, call.signal);
        return abortable(ending, call.signal);
      });
      if (error) throw new HawserError(error.code, error.message);
      return parseJson(result ?? 'null');
    } finally {
      this.waiting.delete(key);
      await cleanUp(call, ({ signal }) => updateRecord(store, TASK_FORMAT, key, () => undefined, signal), WITHDRAW_MS);
    }
  }

  async assign(service: string, node: string, items: Readonly<Record<string, Json>>, call: Call): Promise<void> {
    const wanted = canonicalJson(items);
    const change = (task: Task | undefined): Task | undefined => {
      if (Object.keys(items).length === 0) return undefined;
      if (task?.kind === 'assignment' && task.wanted === wanted) return task;
      return { version: FORMAT_VERSION, kind: 'assignment', service, node, wanted };
    };
    await updateRecord(this.context.store, TASK_FORMAT, assignmentKey(service, node), change, call.signal);
  }

  private listen(): void {
    if (this.listening) return;
    this.listening = true;
    const { supervisor, store } = this.context;
    supervisor.run('watching for answers', (signal) =>
      store.watch(
        { collection: 'tasks', tag: askerTag(this.id) },
        (key, entry) => {
          const task = TASK_FORMAT.schema.safeParse(entry?.value).data;
          if (task?.kind === 'work' && task.state !== 'pending') this.waiting.get(key)?.(task);
        },
        signal,
      ),
    );
  }

  private async keyOf(node: string, call: Call): Promise<string> {
    const { store } = this.context;
    const key = (await (store.shared ? readRecord(store, NODE_FORMAT, node, call.signal) : this.ownKey()))?.publicKey;
    if (key === undefined) throw new Unavailable(`Node ${node} has no agent that secrets could be sent to.`);
    return key;
  }
}

export function assignmentKey(service: string, node: string): string {
  return `assignment/${service}/${node}`;
}

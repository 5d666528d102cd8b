import { backgroundCall } from '../contracts/call.js';
import type { AgentHalf } from '../contracts/service.js';
import type { Json } from '../contracts/store.js';
import type { Core } from '../engine/core.js';
import { callLogger } from '../engine/operations/redaction.js';
import { Records } from '../store/records.js';
import { Loop } from '../util/loop.js';
import { withTimeout } from '../util/time.js';
import { TASK_FORMAT } from './formats.js';
import type { NodeKey } from './sealing.js';
import { assignmentKey } from './task-client.js';
import { TaskServer } from './task-server.js';

/** The limit for initialising or configuring. */
const CONFIGURE_MS = 10 * 60_000;

/** Runs the agent halves of services on this node. It watches only the records that are addressed to it. */
export class Agent {
  /** By the key of the service's assignment. */
  private readonly configuring = new Map<string, Loop>();
  private readonly server: TaskServer;

  constructor(
    private readonly core: Core,
    key: () => Promise<NodeKey>,
  ) {
    this.server = new TaskServer(core, core.machine.node, key);
  }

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
    this.configuring.set(assignmentKey(service, machine.node), configuring);
    supervisor.run(`the agent of ${service}`, (signal) => configuring.run(signal));
    this.server.add(service, half, initialised);
    if (this.configuring.size > 1) return;
    supervisor.run('watching for tasks', (signal) =>
      this.server.watch(signal, (key) => this.configuring.get(key)?.trigger()),
    );
  }
}

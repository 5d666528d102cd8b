import type { z } from 'zod';
import { type Call, withSignal } from '../../contracts/call.js';
import type { Json } from '../../contracts/store.js';
import { HawserError, Unavailable } from '../../errors.js';
import type { Membership } from '../membership.js';
import type { TaskClient } from '../task-client.js';

/** The service that carries the engine's own work. */
export const ENGINE_SERVICE = 'engine';

/** A node gives up this much before its caller, so that its report of what is stuck arrives in time. */
const ANSWER_MS = 500;

/** Long enough for a node to restart. */
const LOST_MS = 5 * 60_000;

interface RoutedOperation {
  readonly name: string;
  readonly subject: string;
  /** By `performance.now()`. */
  readonly deadline: number;
  /** As in `Caller`. */
  readonly driver?: string;
}

/** Sends one operation's requests to nodes, as tasks. */
export class NodeRpc {
  constructor(
    private readonly tasks: TaskClient,
    private readonly membership: Membership,
    private readonly operation: RoutedOperation,
    readonly call: Call,
  ) {}

  async send<T>(node: string, method: string, request: unknown, answer: z.ZodType<T>): Promise<T> {
    const { call, membership, tasks } = this;
    const { name, subject, deadline, driver } = this.operation;
    const needs = `${name} of ${subject} needs it`;
    // Not NotFound, which would say that the volume does not exist.
    if (!membership.record(node)) throw new Unavailable(`Node ${node} is not in the cluster, and ${needs}.`);
    if (await membership.confirmSilent(node, call.signal)) {
      throw new Unavailable(`Node ${node} is silent, and ${needs}. Try again once it is back.`);
    }
    const left = deadline - performance.now();
    // Every request of the controller is plain JSON.
    const work = {
      method,
      request: request as Json,
      timeoutMs: Math.ceil(Math.max(left - ANSWER_MS, left / 2)),
      ...(driver && { driver }),
    };
    const ask = (within: Call): Promise<Json> => tasks.ask(ENGINE_SERVICE, node, work, within, `${method} ${subject}`);
    const parsed = answer.safeParse(await (left > LOST_MS ? this.unlessLost(node, ask) : ask(call)));
    if (parsed.success) return parsed.data;
    throw new HawserError('Internal', `Node ${node} gave an answer to ${method} that cannot be understood.`, {
      cause: parsed.error,
    });
  }

  /** A transfer's caller waits for a day, and a node that has died never answers. */
  private async unlessLost<T>(node: string, ask: (call: Call) => Promise<T>): Promise<T> {
    const { call, membership, operation } = this;
    const lost = new AbortController();
    const timer = setInterval(() => {
      const { silentMs = Infinity } = membership.members().find((member) => member.node === node) ?? {};
      if (silentMs > LOST_MS)
        lost.abort(new Unavailable(`Node ${node} has gone silent during ${operation.name} of ${operation.subject}.`));
    }, LOST_MS / 10).unref();
    return ask(withSignal(call, AbortSignal.any([call.signal, lost.signal]))).finally(() => clearInterval(timer));
  }
}

import { z } from 'zod';
import type { Call } from '../contracts/call.js';
import type { AgentHalf } from '../contracts/service.js';
import type { Json } from '../contracts/store.js';
import type { Core } from '../engine/core.js';
import { type NodeWork, WORK_SERVICE, workSchemas } from '../engine/node/work.js';
import { HawserError, Unavailable, Unsupported } from '../errors.js';
import { abortable } from '../util/time.js';
import type { Membership } from './membership.js';
import type { TaskClient } from './task-client.js';

// Both ends of `NodeWork` between processes.

type Method = (request: unknown, call: Call) => Promise<unknown>;

export function workOnNode({ store }: Core, membership: Membership, tasks: TaskClient, node: string): NodeWork {
  const refuseAbsent = async (signal: AbortSignal): Promise<void> => {
    await abortable(membership.ready(), signal);
    if (!(await membership.has(node, signal))) throw new Unavailable(`Node ${node} is not in the cluster.`);
    if (await membership.confirmSilent(node, signal)) throw new Unavailable(`Node ${node} is silent.`);
    if (membership.record(node)?.workVersion === undefined)
      throw new Unavailable(`Node ${node} runs an older Hawser. Upgrade it.`);
  };
  const methods = Object.entries(workSchemas()).map(([method, [, answer]]): [string, Method] => [
    method,
    async (request, call) => {
      if (store.shared) await refuseAbsent(call.signal);
      const secrets = ['rekey', 'send', 'receive'].includes(method) ? call.secrets : {};
      const parsed = answer.safeParse(
        await tasks.ask(WORK_SERVICE, node, { method, request: request as Json }, { ...call, secrets }, method),
      );
      if (parsed.success) return parsed.data;
      throw new HawserError('Internal', `Node ${node} gave an answer to ${method} that cannot be understood.`, {
        cause: parsed.error,
      });
    },
  ]);
  // The schemas' type has checked each against its method.
  return Object.fromEntries(methods) as unknown as NodeWork;
}

export function serveWork(work: NodeWork): AgentHalf {
  return {
    async perform(task, call) {
      const { method, request } = z.object({ method: z.string(), request: z.unknown() }).parse(task);
      const [schema] = new Map(Object.entries(workSchemas())).get(method) ?? [];
      if (!schema) throw new Unsupported(`This node's Hawser does not know the operation ${method}. Upgrade it.`);
      const perform = Reflect.get(work, method) as Method;
      return ((await perform(schema.parse(request), call)) ?? null) as Json;
    },
  };
}

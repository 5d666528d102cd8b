import type { Call } from '../../contracts/call.js';
import type { Json } from '../../contracts/store.js';
import { Unavailable } from '../../errors.js';
import type { TaskClient } from '../task-client.js';
import type { Membership } from '../membership.js';
import { ENGINE_SERVICE, type Remote, type Send, checkAnswer } from '../remote.js';

/** A node gives up this much before its caller, so that its word on what is stuck arrives in time. */
const ANSWER_MS = 500;

/** Carries one operation's calls to nodes. `doing` names the operation, and `deadline` is by `performance.now()`. */
export function senderOf(
  { asker, membership }: { readonly asker: TaskClient; readonly membership: Membership },
  doing: { readonly name: string; readonly subject: string },
  deadline: number,
  call: Call,
): Send {
  const send = async (node: string, method: keyof Remote, request: object): Promise<Json> => {
    const needs = `${doing.name} of ${doing.subject} needs it`;
    // Not NotFound, which would say that the volume does not exist.
    if (!membership.record(node)) throw new Unavailable(`Node ${node} is not in the cluster, and ${needs}.`);
    if (await membership.confirmSilent(node, call.signal)) {
      throw new Unavailable(`Node ${node} is silent, and ${needs}. Try again once it is back.`);
    }
    const left = deadline - performance.now();
    const work = { method, request: request as Json, timeoutMs: Math.ceil(Math.max(left - ANSWER_MS, left / 2)) };
    return checkAnswer(node, method, await asker.ask(ENGINE_SERVICE, node, work, call, `${method} ${doing.subject}`));
  };
  // Requests and results are plain JSON, and come back from the same typed methods on the node.
  return send as Send;
}

import { z } from 'zod';
import { withCheckedAnswers } from '../../backend/answers.js';
import { NoPools } from '../../backend/define.js';
import type { Parts } from '../../backend/parts.js';
import { CONTROLLER } from '../../cluster/formats.js';
import { TaskClient } from '../../cluster/task-client.js';
import type { Call } from '../../contracts/call.js';
import type { Json } from '../../contracts/store.js';
import { Unsupported } from '../../errors.js';
import type { Core } from '../core.js';
import { type NodeRequest, SERVICE } from './node-requests.js';

/** The back end as a node without credentials has it. */
export function delegated(parts: Parts, core: Pick<Core, 'machine' | 'store' | 'supervisor'>): Parts {
  const tasks = new TaskClient(core);
  const ask = async (
    method: NodeRequest['method'],
    fields: Readonly<Record<string, Json>>,
    call: Call,
  ): Promise<unknown> => {
    const work = { method, node: core.machine.node, ...fields };
    return (await tasks.ask(SERVICE, CONTROLLER, work, { ...call, secrets: {} }, method)) ?? undefined;
  };
  const replacing = <Name extends 'volumes' | 'inventory' | 'fencer' | 'statics' | 'grants'>(
    part: Name,
    methods: object,
  ): Parts[Name] => {
    const own = parts[part];
    // What the controller answers is checked against the contract, as the back end's own answers are.
    return own && withCheckedAnswers(Object.setPrototypeOf(methods, own) as typeof own, part, parts.name);
  };
  return {
    ...parts,
    volumes: replacing('volumes', {
      get: (ref: string, call: Call) => ask('get', { ref }, call),
      label: (ref: string, labels: Json, call: Call) => ask('label', { ref, labels }, call),
      async *list(call: Call) {
        yield* z.array(z.unknown()).parse(await ask('list', {}, call));
      },
    }),
    inventory: replacing('inventory', { describe: () => new NoPools().describe() }),
    fencer: replacing('fencer', {
      fence: () => Promise.reject(new Unsupported('Only the controller has the credentials to fence. Ask it.')),
      unfence: (ref: string, client: string, call: Call, hold: string) => ask('unfence', { ref, client, hold }, call),
    }),
    statics: replacing('statics', {
      resolve: (name: string, attributes: Json, call: Call) => ask('resolve', { name, attributes }, call),
    }),
    grants: replacing('grants', {
      grant: (ref: string, _node: string, call: Call) => ask('grant', { ref }, call),
      withdraw: (ref: string, _node: string, call: Call) => ask('withdraw', { ref }, call),
    }),
  };
}

import type { Service } from '../contracts/service.js';
import type { Controller } from '../engine/api.js';
import { LocalController } from '../engine/controller/local-controller.js';
import type { JournalStorage } from '../engine/node/journal.js';
import { InvalidArgument } from '../errors.js';
import { abortable } from '../util/time.js';
import { Agent } from './agent.js';
import { TaskClient } from './task-client.js';
import type { Core } from '../engine/core.js';
import { ROUND_MS } from '../store/records.js';
import { nodeNames } from './nodes.js';
import { Housekeeping } from './housekeeping.js';
import { lead } from './leader.js';
import { Membership } from './membership.js';
import { senderOf } from './routing/node-rpc.js';
import { beat, describeNode, publishNode } from './presence.js';
import { ENGINE_SERVICE, answerControllers } from './remote.js';
import { RoutedController } from './routed-controller.js';
import { NodeKey } from './sealing.js';

export interface Joined {
  readonly controller: Controller;
  readonly register: (service: Service) => void;
}

/** Takes this process's place in the cluster, as its role has it. With the embedded store, the cluster is this node. */
export function joinCluster(context: Core, notes: JournalStorage): Joined {
  const { backend, supervisor, machine, store } = context;
  let opening: Promise<NodeKey> | undefined;
  const key = (): Promise<NodeKey> =>
    (opening ??= NodeKey.open(notes).catch((error: unknown) => {
      opening = undefined;
      throw error;
    }));
  const membership = new Membership(context);
  const asker = new TaskClient(context, key);
  const agent = new Agent(context, key);
  const local = new LocalController(context, (call) => nodeNames(context, call));

  const names = new Set<string>();
  const register = ({ name, leader, agent: half }: Service): void => {
    if (!/^[a-z][a-z0-9-]{0,19}$/.test(name) || names.has(name)) {
      throw new InvalidArgument(
        `A service needs a name of its own, of up to 20 lower-case letters and digits, not "${name}".`,
      );
    }
    names.add(name);
    if (half && machine.role !== 'controller') agent.register(name, half);
    if (leader && machine.role !== 'node') {
      // Followed before it leads, so that a new leader already knows how long each node has been silent.
      void membership.ready();
      supervisor.run(`the leader of ${name}`, (signal) => lead(context, name, leader, { membership, asker }, signal));
    }
  };

  const routed = store.shared && backend.scope === 'node';
  if (routed) {
    const { fencing } = context;
    const here = fencing.route;
    fencing.route = async (action, holder, client, call) => {
      const { node, ref, handle } = holder;
      if (node === machine.node && machine.role !== 'controller') return here(action, holder, client, call);
      await abortable(membership.ready(), call.signal);
      const deadline = performance.now() + ROUND_MS;
      await senderOf(
        { asker, membership },
        { name: action, subject: handle },
        deadline,
        call,
      )(node, action, { ref, client });
    };
  }
  register({
    name: ENGINE_SERVICE,
    leader: store.shared ? new Housekeeping(context, membership) : undefined,
    agent: routed ? answerControllers(context, local) : undefined,
  });
  if (store.shared && machine.role !== 'controller') {
    supervisor.run('the heartbeat', (signal) => beat(context, signal));
    supervisor.run('publishing this node', async (signal) => publishNode(context, (await key()).publicKey, signal));
  }

  return {
    controller: routed ? new RoutedController(context, membership, asker) : local,
    register,
  };
}

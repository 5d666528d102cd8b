import type { Call } from '../contracts/call.js';
import type { Service } from '../contracts/service.js';
import type { Controller, NodeInfo, Nodes } from '../engine/api.js';
import { LocalController } from '../engine/controller/local-controller.js';
import type { NoteStorage } from '../engine/node/notebook.js';
import { InvalidArgument } from '../errors.js';
import { parseRecord, unlessUnreadable } from '../store/records.js';
import { abortable } from '../time.js';
import { Agent } from './agent.js';
import { Asker } from './asker.js';
import { type ClusterContext, ROUND_MS } from './context.js';
import { NODE_FORMAT } from './formats.js';
import { Housekeeping } from './housekeeping.js';
import { lead } from './leader.js';
import { Membership } from './membership.js';
import { senderOf } from './node-calls.js';
import { beat, describeNode, publishNode } from './presence.js';
import { ENGINE_SERVICE, answerControllers } from './remote.js';
import { RoutedController } from './routed-controller.js';
import { NodeKey } from './sealing.js';

export interface Joined {
  readonly controller: Controller;
  readonly nodes: Nodes;
  readonly register: (service: Service) => void;
}

/** Takes this process's place in the cluster, as its role has it. With the embedded store, the cluster is this node. */
export function joinCluster(context: ClusterContext, notes: NoteStorage): Joined {
  const { backend, background, machine, operations, store } = context;
  let opening: Promise<NodeKey> | undefined;
  const key = (): Promise<NodeKey> =>
    (opening ??= NodeKey.open(notes).catch((error: unknown) => {
      opening = undefined;
      throw error;
    }));
  const membership = new Membership(context);
  const asker = new Asker(context, key);
  const agent = new Agent(context, key);
  const local = new LocalController(context, async (call) =>
    store.shared ? (await listNodes(context, call)).map(({ name }) => name) : [machine.node],
  );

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
      background.run(`the leader of ${name}`, (signal) => lead(context, name, leader, { membership, asker }, signal));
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
    background.run('the heartbeat', (signal) => beat(context, signal));
    background.run('publishing this node', async (signal) => publishNode(context, (await key()).publicKey, signal));
  }

  return {
    controller: routed ? new RoutedController(context, membership, asker) : local,
    nodes: {
      list: (caller) =>
        operations.run({ name: 'listNodes', subject: 'all nodes' }, caller, (call) => listNodes(context, call)),
    },
    register,
  };
}

async function listNodes(context: ClusterContext, call: Call): Promise<NodeInfo[]> {
  const { store } = context;
  if (!store.shared) return [await describeNode(context, call)];
  const entries = await call.step('reading the nodes', () => store.list({ collection: 'nodes' }, call.signal));
  return entries
    .flatMap(
      ({ key, value }) =>
        unlessUnreadable(call.log, () => parseRecord(NODE_FORMAT.schema, value, `The record of node ${key}`)) ?? [],
    )
    .map(({ name, topology, addresses, pools, disks, stale }) => ({ name, topology, addresses, pools, disks, stale }))
    .sort((a, b) => (a.name < b.name ? -1 : 1));
}

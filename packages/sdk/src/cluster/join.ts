import { isIP } from 'node:net';
import type { Service } from '../contracts/service.js';
import type { NodeInfo } from '../engine/api.js';
import { type Execute, methodsOf, runLocally } from '../engine/controller/dispatch.js';
import { groupSnapshotsOf } from '../engine/controller/groups.js';
import { type Controller, OPERATIONS, type VolumeOperations } from '../engine/controller/table.js';
import type { ControllerCore, Core } from '../engine/core.js';
import { jobsOf } from '../engine/jobs/jobs.js';
import type { JournalStorage } from '../engine/node/journal.js';
import { type NodeWork, WORK_SERVICE } from '../engine/node/work.js';
import { serveNodes } from '../engine/remote/serving-nodes.js';
import type { TransferOptions } from '../engine/transfer/context.js';
import { keepTransfers, transfersOf } from '../engine/transfer/start.js';
import { TRANSFER_OPERATIONS, type TransferOperations } from '../engine/transfer/table.js';
import { InvalidArgument } from '../errors.js';
import { Agent } from './agent.js';
import { Channels, LOOPBACK } from './channels.js';
import { Housekeeping } from './housekeeping.js';
import { lead } from './leader.js';
import { Membership } from './membership.js';
import { serveWork, workOnNode } from './node-work.js';
import { publishNode, sendHeartbeats } from './presence.js';
import { ENGINE_SERVICE } from './routing/node-rpc.js';
import { nodeServer } from './routing/node-server.js';
import { startRouter } from './routing/router.js';
import { NodeKey } from './sealing.js';
import { TaskClient } from './task-client.js';

/** How other processes know this one. */
export interface Identity {
  /** This node's. */
  readonly key: () => Promise<NodeKey>;
  readonly channels: Channels;
}

export function identityOf(
  { machine, store }: Core,
  storage: JournalStorage,
  { transferAddress }: TransferOptions,
): Identity {
  if (transferAddress !== undefined && !isIP(transferAddress))
    throw new InvalidArgument(
      `The address for transfers, "${transferAddress}", must be one of this node's IP addresses.`,
    );
  let opening: Promise<NodeKey> | undefined;
  let temporary: NodeKey | undefined;
  const key = (): Promise<NodeKey> =>
    (opening ??= NodeKey.open(storage).catch((error: unknown) => {
      opening = undefined;
      throw error;
    }));
  const ownKey = machine.role === 'controller' ? () => Promise.resolve((temporary ??= NodeKey.temporary())) : key;
  return { key, channels: new Channels(ownKey, store.shared ? transferAddress : LOOPBACK) };
}

/** Starts this process's part in the cluster, according to its role. With the embedded store, the cluster is this node. */
export function joinCluster(
  core: Core,
  { key, channels }: Identity,
  work: NodeWork | undefined,
  options: TransferOptions & Pick<NodeInfo, 'probe'>,
): { controller: Controller; register: (service: Service) => void } {
  const { backend, machine, store, supervisor } = core;
  const membership = new Membership(core);
  const tasks = new TaskClient(core, key);
  const agent = new Agent(core, key);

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
      // Watching starts before the election, so that a new leader already knows how long each node has been silent.
      void membership.ready();
      supervisor.run(`the leader of ${name}`, (signal) => lead(core, name, leader, { membership, tasks }, signal));
    }
  };

  const controllerCore: ControllerCore = {
    ...core,
    onNode: (node) => (work && node === machine.node ? work : workOnNode(core, membership, tasks, node)),
    liveNodes: () => membership.live(),
  };
  const routed = store.shared && backend.scope === 'node';
  const router = routed ? startRouter(core, membership, tasks) : undefined;
  const execute: Execute = router?.execute ?? ((...args) => runLocally(controllerCore, ...args));
  register({
    name: ENGINE_SERVICE,
    leader: store.shared ? new Housekeeping(core, membership) : undefined,
    agent: routed
      ? nodeServer<VolumeOperations & TransferOperations>(controllerCore, { ...OPERATIONS, ...TRANSFER_OPERATIONS })
      : undefined,
  });
  if (work && (store.shared || machine.role === 'node')) register({ name: WORK_SERVICE, agent: serveWork(work) });
  if (store.shared && machine.role !== 'node' && backend.traits.credentials === 'controller')
    supervisor.run('answering the nodes', (signal) => serveNodes(core, signal));
  if (store.shared && machine.role !== 'controller') {
    supervisor.run('the heartbeat', (signal) => sendHeartbeats(core, signal));
    supervisor.run('publishing this node', async (signal) =>
      publishNode(core, { publicKey: (await key()).publicKey, probe: options.probe }, signal),
    );
  }
  const volumes = methodsOf<VolumeOperations>(OPERATIONS, execute);
  const steps = methodsOf<TransferOperations>(TRANSFER_OPERATIONS, execute);
  const { moveOrchestrator, openStoreOf } = options;
  const transfers = {
    ...controllerCore,
    volumes,
    steps,
    allJobs: jobsOf(core),
    membership,
    channels,
    router,
    moveOrchestrator,
    openStoreOf,
  };
  if (machine.role !== 'node') supervisor.run('watching for transfers', (signal) => keepTransfers(transfers, signal));
  return {
    controller: { ...volumes, ...groupSnapshotsOf(controllerCore, volumes), ...transfersOf(transfers) },
    register,
  };
}

import type { Call } from '../../contracts/call.js';
import type { Caller, VolumeOrigin } from '../../engine/api.js';
import { noAnswer } from '../../engine/controller/answers.js';
import type { Execute } from '../../engine/controller/dispatch.js';
import type { Core } from '../../engine/core.js';
import { DEFAULT_TIMEOUT_MS } from '../../engine/operations/operation.js';
import { ROUND_MS } from '../../store/records.js';
import { abortable } from '../../util/time.js';
import type { Membership } from '../membership.js';
import type { TaskClient } from '../task-client.js';
import { NodeRpc } from './node-rpc.js';
import { Owners } from './owners.js';
import { Placements } from './placements.js';
import { VolumeScheduler } from './scheduler.js';

export interface Router {
  readonly execute: Execute;
  readonly placements: Placements;
  /** The node that has a volume or a snapshot. */
  ownerOf(origin: VolumeOrigin, caller: Caller | undefined): Promise<string>;
}

/** For a `node`-scope back end on a cluster: has each fence, and each operation by its route, run on the right node. */
export function startRouter(core: Core, membership: Membership, tasks: TaskClient): Router {
  const { catalog, fencing, log, machine, operations, store, supervisor } = core;
  const placements = new Placements(store, membership);
  const owners = new Owners(catalog, membership, placements);
  const scheduler = new VolumeScheduler(membership, placements);
  const connect = async (
    name: string,
    subject: string,
    timeoutMs: number,
    call: Call,
    driver?: string,
  ): Promise<NodeRpc> => {
    const deadline = performance.now() + timeoutMs;
    await call.step('reading the nodes', () => abortable(membership.ready(), call.signal));
    return new NodeRpc(tasks, membership, { name, subject, deadline, driver }, call);
  };

  // A hold on such a volume is always its owner's.
  const fenceHere = fencing.route;
  fencing.route = async (action, holder, client, call) => {
    const { node, ref, handle } = holder;
    if (node === machine.node && machine.role !== 'controller') return fenceHere(action, holder, client, call);
    await (await connect(action, handle, ROUND_MS, call)).send(node, action, { ref, client }, noAnswer);
  };
  if (machine.role !== 'node') supervisor.run('migrating placements', (signal) => placements.migrate(log, signal));

  // No locks are taken here: the node takes them.
  const execute: Execute = (name, row, request, caller) => {
    const subject = row.subject(request);
    return operations.run({ name, subject }, caller, async (call) => {
      const rpc = await connect(name, subject, caller?.timeoutMs ?? DEFAULT_TIMEOUT_MS, call, caller?.driver);
      const send = (node: string, sent: unknown): Promise<unknown> => rpc.send(node, name, sent, row.answer);
      return row.route({ core, membership, owners, placements, scheduler, rpc, call, send }, request);
    });
  };
  const ownerOf: Router['ownerOf'] = ({ kind, handle }, caller) =>
    operations.run({ name: 'getOwner', subject: handle }, caller, async (call) =>
      owners.find(handle, kind, await connect('getOwner', handle, DEFAULT_TIMEOUT_MS, call, caller?.driver)),
    );
  return { execute, placements, ownerOf };
}

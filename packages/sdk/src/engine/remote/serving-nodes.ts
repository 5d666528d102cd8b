import { randomUUID } from 'node:crypto';
import { CONTROLLER } from '../../cluster/formats.js';
import { nodeIdentities } from '../../cluster/nodes.js';
import { TaskServer } from '../../cluster/task-server.js';
import type { Call } from '../../contracts/call.js';
import type { Json } from '../../contracts/store.js';
import type { Volume } from '../../contracts/volume-manager.js';
import { Refused } from '../../errors.js';
import { type Holder, isCutOff } from '../../ledger/hold.js';
import { cleanUp } from '../../util/clean-up.js';
import { grantTo, withdraw } from '../controller/grants.js';
import type { Core } from '../core.js';
import type { Operation } from '../operations/operation.js';
import type { OwnedVolume } from '../volumes/catalog.js';
import { type NodeRequest, SERVICE, requestSchema } from './node-requests.js';

/** Answers the nodes whenever this controller has the lease, until the signal aborts. */
export function serveNodes(core: Core, stopping: AbortSignal): Promise<void> {
  const perform = async (work: Json, { signal }: Call): Promise<Json> => {
    const request = requestSchema.parse(work);
    const spec = { name: `${request.method}ForNode`, subject: 'ref' in request ? request.ref : request.node };
    // Every answer is plain JSON.
    return ((await core.operations.run(spec, { signal }, (operation) => answer(core, request, operation))) ??
      null) as Json;
  };
  const serve = async (leading: AbortSignal): Promise<void> => {
    const server = new TaskServer(core, CONTROLLER);
    server.add(SERVICE, { perform });
    await server.watch(leading);
    if (!leading.aborted) await new Promise((resolve) => leading.addEventListener('abort', resolve));
  };
  return core.store.lead(SERVICE, `${core.machine.node}_${randomUUID().slice(0, 8)}`, serve, stopping);
}

async function answer(core: Core, request: NodeRequest, operation: Operation): Promise<unknown> {
  const { backend, catalog } = core;
  const { node } = request;
  switch (request.method) {
    case 'get':
      return backend.volumes.get(request.ref, operation);
    case 'list':
      return heldBy(core, node, operation);
    case 'resolve':
      return catalog.ability('statics', 'use static volumes').resolve(request.name, request.attributes, operation);
    case 'label':
      if (!(await findOwn(core, request.ref, operation))) throw notOurs(request.ref);
      return backend.volumes.label(request.ref, request.labels, operation);
    case 'unfence':
      return unfence(core, request, operation);
    default:
      return changeAccess(core, request, operation);
  }
}

/** The node has made sure of all this itself, but its request may be old by now, or name another node's client. */
async function unfence(
  { backend, fencing, ledger }: Core,
  { ref, client, hold: token }: Extract<NodeRequest, { method: 'unfence' }>,
  call: Call,
): Promise<void> {
  const isBehindFence = (one: Holder): boolean =>
    one.ref === ref &&
    isCutOff(one) &&
    (backend.fencer?.reach === 'volume' ? one.client !== undefined : one.client === client);
  const cutOff = async (within: Call): Promise<{ key: string; node: string } | undefined> =>
    (await ledger.list(undefined, within)).flatMap(({ key, holders }) =>
      holders.filter(isBehindFence).map(({ node }) => ({ key, node })),
    )[0];
  const attached = await cutOff(call);
  if (attached) throw new Refused(`Node ${attached.node} has not detached ${ref}, so its fence stays.`);
  try {
    await backend.fencer?.unfence(ref, client, call, token);
  } finally {
    await cleanUp(call, async (late) => {
      const fenced = await cutOff(late);
      if (fenced) await fencing.renew(fenced.key, fenced.node, late);
    });
  }
}

/** The ledger decides, so that a request which was delayed cannot undo a later one. */
async function changeAccess(
  core: Core,
  { method, node, ref }: { method: string; node: string; ref: string },
  operation: Operation,
): Promise<unknown> {
  const found = await findOwn(core, ref, operation);
  if (!found && method === 'grant') throw notOurs(ref);
  if (!found) return undefined;
  return operation.withLocks([{ key: found.handle, urgent: true }], async () => {
    const holder = (await core.ledger.get(found.key, operation))?.holders.find(
      (one) => one.node === node && one.state === 'held',
    );
    if (method === 'withdraw') return holder ? undefined : withdraw(core, { handle: found.handle, node }, operation);
    if (!holder || holder.mode === 'Delete') throw new Refused(`Node ${node} does not hold volume ${found.handle}.`);
    const identity = (await nodeIdentities(core, operation, node)).get(node);
    return grantTo(core, found, { node, mode: holder.mode, identity }, operation);
  });
}

/** A node lists volumes only to find its attachments again. */
async function heldBy({ backend, ledger }: Core, node: string, call: Call): Promise<Volume[]> {
  const holders = (await ledger.list({ node }, call)).flatMap((hold) =>
    hold.holders.filter((one) => one.node === node),
  );
  const volumes = await Promise.all(holders.map(({ ref }) => backend.volumes.get(ref, call)));
  return volumes.flatMap((volume) => volume ?? []);
}

async function findOwn({ backend, catalog }: Core, ref: string, call: Call): Promise<OwnedVolume | undefined> {
  const volume = await backend.volumes.get(ref, call);
  return volume && catalog.own(volume);
}

function notOurs(ref: string): Refused {
  return new Refused(`A node can ask this only for a volume that Hawser made, and ${ref} is none.`);
}

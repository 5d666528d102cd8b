import { nodeNames } from '../../cluster/nodes.js';
import { type Routing, refuseUnknownNode } from '../../cluster/routing/routes.js';
import type { Call } from '../../contracts/call.js';
import type { Attributes } from '../../contracts/volume-manager.js';
import { InUse, InvalidArgument, NotFound, toHawserError } from '../../errors.js';
import { refusalOf } from '../../ledger/admission.js';
import type { HandleRequest, Usage } from '../api.js';
import type { Core } from '../core.js';
import { whyUnusable } from '../volumes/usage.js';

interface GrantRequest extends HandleRequest {
  readonly node: string;
  readonly usage: Usage;
  readonly attributes?: Attributes;
}

interface WithdrawRequest extends HandleRequest {
  readonly node?: string;
}

export async function grant(
  core: Core,
  { handle, node, usage, attributes }: GrantRequest,
  call: Call,
): Promise<Attributes> {
  const { backend, catalog, ledger, machine } = core;
  const { volume, key } = await catalog.locate(handle, attributes, call);
  const reachable = backend.scope === 'node' ? [machine.node] : await nodeNames(core, call);
  if (!reachable.includes(node)) throw new NotFound(`Node ${node} is unknown, or cannot reach volume ${handle}.`);
  const unusable = whyUnusable(volume, usage);
  if (unusable !== undefined) throw new InvalidArgument(`Volume ${handle} cannot be used as asked. ${unusable}`);
  const others = (await ledger.get(key, call))?.holders.filter((holder) => holder.node !== node) ?? [];
  const refusal = refusalOf({ node, handle, mode: usage.mode }, others, backend.fencer?.reach);
  if (refusal !== undefined) throw new InUse(refusal);
  return (await backend.grants?.grant(volume.ref, node, call)) ?? {};
}

/** A static volume has no owner on record, so the node that wants it is asked. */
export async function routeGrant(
  routing: Routing<GrantRequest, Attributes>,
  request: GrantRequest,
): Promise<Attributes> {
  const { call, core, membership, owners, rpc, send } = routing;
  await refuseUnknownNode(membership, request.node, call);
  if (!core.catalog.address(request.handle, 'volume')) return send(request.node, request);
  return owners.run(request.handle, 'volume', rpc, (owner) => send(owner, request));
}

export async function withdraw(core: Core, request: WithdrawRequest, call: Call): Promise<void> {
  const { grants } = core.backend;
  if (!grants) return;
  const found = await core.catalog.locate(request.handle, {}, call).catch((error: unknown) => {
    if (toHawserError(error).code !== 'NotFound') throw error;
  });
  if (!found) return;
  const nodes = request.node === undefined ? await nodeNames(core, call) : [request.node];
  for (const node of nodes) await grants.withdraw(found.volume.ref, node, call);
}

export async function routeWithdraw(routing: Routing<WithdrawRequest, void>, request: WithdrawRequest): Promise<void> {
  const { call, core, membership, owners, rpc, send } = routing;
  const { handle, node } = request;
  // A node that has left the cluster took its own volumes, and the grants on them, along.
  if (!core.backend.grants || (node !== undefined && !(await membership.has(node, call.signal)))) return;
  if (core.catalog.address(handle, 'volume')) {
    const owner = await owners.find(handle, 'volume', rpc).catch((error: unknown) => {
      // A volume whose pool is gone must not keep its node from ever being unpublished.
      if (node === undefined) throw error;
      return node;
    });
    return send(owner, request);
  }
  if (node !== undefined) return send(node, request);
  await membership.catchUp(call.signal);
  for (const member of membership.members()) await send(member.node, request);
}

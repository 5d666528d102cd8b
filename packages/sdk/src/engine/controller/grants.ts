import { nodeIdentities } from '../../cluster/nodes.js';
import { type Routing, refuseUnknownNode } from '../../cluster/routing/routes.js';
import type { Call } from '../../contracts/call.js';
import type { NodeIdentity } from '../../contracts/node-inventory.js';
import type { Attributes } from '../../contracts/volume-manager.js';
import { InUse, InvalidArgument, NotFound, Unavailable, unlessNotFound } from '../../errors.js';
import { refusalOf } from '../../ledger/admission.js';
import type { Holder } from '../../ledger/hold.js';
import { type AccessMode, MODES } from '../../ledger/modes.js';
import { cleanUp } from '../../util/clean-up.js';
import type { HandleRequest, Usage } from '../api.js';
import type { Core } from '../core.js';
import type { ResolvedVolume } from '../volumes/catalog.js';
import { driverOf } from '../volumes/foreign-catalog.js';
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
  const { backend, catalog, ledger } = core;
  const found = await catalog.locate(handle, attributes, call);
  const nodes = await nodeIdentities(core, call, node);
  // A node that still has the old driver may run no Hawser at all.
  const needsAgent = backend.grants !== undefined || driverOf(call) === undefined;
  if (needsAgent && !nodes.has(node)) throw new NotFound(`Node ${node} is unknown, or cannot reach volume ${handle}.`);
  const unusable = whyUnusable(found.volume, usage);
  if (unusable !== undefined) throw new InvalidArgument(`Volume ${handle} cannot be used as asked. ${unusable}`);
  const holders = (await ledger.get(found.key, call))?.holders ?? [];
  if (hasOwnGrant(holders, node))
    throw new InUse(`Volume ${handle} is mounted by hand or by Flex on node ${node}. Unmount it there first.`);
  const others = holders.filter((holder) => holder.node !== node);
  const refusal = refusalOf({ node, handle, mode: usage.mode }, others, backend.fencer?.reach);
  if (refusal !== undefined) throw new InUse(refusal);
  return grantTo(core, found, { node, mode: usage.mode, identity: nodes.get(node) }, call);
}

/**
 * Where a fence withdraws a node's access, a grant would give it back. So a fenced node gets none, and a fence that
 * came while the grant was on its way is set again.
 */
export async function grantTo(
  { backend, fencing }: Core,
  { handle, key, volume }: ResolvedVolume,
  { node, mode, identity }: { node: string; mode: AccessMode; identity: NodeIdentity | undefined },
  call: Call,
): Promise<Attributes> {
  const { grants, traits } = backend;
  if (!grants) return {};
  const names = { iscsi: identity?.iqn, nvme: identity?.nqn, disk: node };
  if (traits.connectors?.length && traits.connectors.every((kind) => names[kind] === undefined)) {
    throw new Unavailable(`Node ${node} has reported no name to log in with. Run \`hawser doctor\` there.`);
  }
  const refuseIfFenced = async (within: Call): Promise<void> => {
    if (!(await fencing.renew(key, node, within))) return;
    throw new InUse(`Volume ${handle} was fenced on node ${node}. Stop its pods there, so that it can detach.`);
  };

  await refuseIfFenced(call);
  const grantee = { ...identity, readOnly: !MODES[mode].writes, shared: MODES[mode].manyNodes };
  const granted = await call
    .step('granting access', () => grants.grant(volume.ref, node, call, grantee))
    .catch(async (error: unknown) => {
      await cleanUp(call, refuseIfFenced);
      throw error;
    });
  await refuseIfFenced(call);
  return { ...granted };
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
  const found = await core.catalog.locate(request.handle, {}, call).catch(unlessNotFound);
  if (!found) return;
  const nodes = await nodeIdentities(core, call, request.node);
  const holders = (await core.ledger.get(found.key, call))?.holders ?? [];
  for (const node of request.node === undefined ? nodes.keys() : [request.node]) {
    if (hasOwnGrant(holders, node)) continue;
    await call.step('withdrawing access', () => grants.withdraw(found.volume.ref, node, call, nodes.get(node)));
  }
}

/** A node has one grant per volume. While it uses one of its own making, it is the one to withdraw it. */
function hasOwnGrant(holders: readonly Holder[], node: string): boolean {
  return holders.some((holder) => holder.node === node && holder.granted && holder.state === 'held');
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

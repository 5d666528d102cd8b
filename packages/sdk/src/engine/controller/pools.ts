import { type Routing, refuseUnknownNode } from '../../cluster/routing/routes.js';
import { InvalidArgument, NotFound } from '../../errors.js';
import type { ClassParameters } from '../api.js';
import type { Core } from '../core.js';
import type { Operation } from '../operations/operation.js';

interface Request {
  readonly name: string;
  readonly node?: string;
  readonly parameters?: ClassParameters;
  readonly devices?: readonly string[];
}

export async function createPool(
  { backend, catalog, machine }: Core,
  request: Request,
  operation: Operation,
): Promise<void> {
  const { name, node, parameters = {}, devices = [] } = request;
  const pools = catalog.ability('pools', 'create pools');
  if (!/^[a-z][a-z0-9-]{0,62}$/.test(name)) {
    throw new InvalidArgument(`"${name}" cannot name a pool. Use up to 63 lower-case letters, digits and hyphens.`);
  }
  const invalid = devices.find((device) => !/^\/dev(\/\w[\w.:+@-]*)+$/.test(device));
  if (invalid !== undefined) throw new InvalidArgument(`"${invalid}" is not the path of a disk under /dev.`);
  if (backend.scope === 'node' && node !== undefined && node !== machine.node) {
    throw new NotFound(`Node ${node} is unknown, so pool ${name} was not made.`);
  }
  await operation.longRunning('creating the pool', () => pools.createPool({ name, parameters, devices }, operation));
}

export async function routeCreatePool(
  { call, membership, send }: Routing<Request, void>,
  request: Request,
): Promise<void> {
  if (request.node === undefined) throw new InvalidArgument(`Pool ${request.name} needs the node whose disks it uses.`);
  await refuseUnknownNode(membership, request.node, call);
  await send(request.node, request);
}

import type { Parts } from '../../backend/parts.js';
import type { Routing } from '../../cluster/routing/routes.js';
import type { Call } from '../../contracts/call.js';
import type { Topology } from '../../contracts/volume-manager.js';
import { Unsupported, toHawserError } from '../../errors.js';
import type { ClassParameters, NodeInfo, Usage } from '../api.js';
import type { Core } from '../core.js';
import { headerOf } from '../encryption/encryption.js';
import { type ResolvedClass, resolveClass } from '../volumes/class-parameters.js';
import { freeSpace } from '../volumes/inventory.js';
import { MAX_SIZE } from '../volumes/sizing.js';
import { liesIn, reaches } from '../volumes/topology.js';
import { firstUnusable } from '../volumes/usage.js';

interface Request {
  readonly parameters?: ClassParameters;
  readonly usages?: readonly Usage[];
  readonly topology?: Topology;
}

interface Answer {
  available: number;
  largest: number;
}

export async function capacity({ backend, inventory }: Core, request: Request, call: Call): Promise<Answer> {
  if (backend.traits.unknownCapacity) throw new Unsupported(`The ${backend.name} back end cannot tell its capacity.`);
  const { topology, usages = [] } = request;
  const { plan, parameters, encryption, maxSize = MAX_SIZE } = classOf(backend, request);
  const elsewhere = backend.scope === 'node' && topology && !liesIn(await inventory.topology(call), topology);
  if (elsewhere || (plan && firstUnusable(plan, usages) !== undefined)) return { available: 0, largest: 0 };
  const available =
    plan && backend.capacity
      ? await backend.capacity.available(parameters, call, topology)
      : freeSpace(
          (await inventory.report(call)).pools.filter((pool) => reaches(pool.topology, topology ?? {})),
          plan?.pool,
        );
  return { available, largest: largestIn([available], encryption, maxSize) };
}

/** Adds up what the nodes have published, and asks them only if the back end knows better. */
export async function routeCapacity(
  { core: { backend }, membership, send }: Routing<Request, Answer>,
  request: Request,
): Promise<Answer> {
  const { topology = {}, usages = [] } = request;
  const { plan, encryption, maxSize = MAX_SIZE } = classOf(backend, request);
  const nodes = plan && firstUnusable(plan, usages) !== undefined ? [] : membership.live();
  const freeOn = async ({ name, pools }: NodeInfo): Promise<number> => {
    const published = freeSpace(pools, plan?.pool);
    if (!plan || !backend.capacity || published === 0) return published;
    const answer = await send(name, request).catch((error: unknown) => {
      // A node of the first release cannot be asked.
      if (toHawserError(error).code !== 'Unsupported') throw error;
    });
    return answer?.available ?? published;
  };
  const free = await Promise.all(nodes.filter((node) => liesIn(node.topology, topology)).map(freeOn));
  return { available: free.reduce((sum, bytes) => sum + bytes, 0), largest: largestIn(free, encryption, maxSize) };
}

function largestIn(free: readonly number[], encryption: object | undefined, maxSize: number): number {
  return Math.min(Math.max(0, Math.max(...free) - headerOf(encryption)), maxSize);
}

/** A request with no parameters is about all pools, even where a class would have to name one. */
function classOf(backend: Parts, { parameters = {}, usages }: Request): Partial<ResolvedClass> {
  try {
    return resolveClass(backend, parameters, usages);
  } catch (error) {
    if (Object.keys(parameters).length > 0) throw error;
    return {};
  }
}

import { Conflict, NODES, type Stored } from '@hawser/kube';
import type { Topology } from '@hawser/sdk';
import { type Companion, companionsOf, podsOf } from '../claim-users.js';
import { CLAIMS, type Claim, type StorageClass } from '../kinds.js';
import { dependsOnOtherPods, isReachableFrom, whyNotOn } from '../scheduling.js';
import type { ReconcileContext } from './context.js';
import { dataSourceOf, needsPopulator } from './origin.js';
import { allowedTopologiesOf } from './provisioning-intent.js';

/**
 * The nodes that a copy may be made on, or `undefined` if its pods rule none out. If the origin's node is among them, the
 * engine makes it there, which is far cheaper. The scheduler knows nothing of that, so its choice is only a fallback: given
 * a PV on another node, it moves the pod there.
 */
export async function nodesForCopy(
  { client, engine, events }: ReconcileContext,
  claim: Stored<Claim>,
  storageClass: StorageClass,
  chosen: Topology,
  signal: AbortSignal,
): Promise<Topology[] | undefined> {
  const { users } = await podsOf(client, claim, signal);
  if (users.length === 0) return undefined;
  if (users.some(dependsOnOtherPods)) return [chosen];

  const companions = await companionsOf(client, claim, users, signal);
  const first = firstOf(companions, claim);
  if (first) {
    const message = `It is placed once its pod's claim ${first.metadata.name} is bound.`;
    events.record(claim, 'Normal', 'WaitingForOtherClaims', message);
    throw new Conflict(message);
  }

  const places = allowedTopologiesOf(storageClass);
  const nodes = new Map((await client.list(NODES, {}, signal)).map((node) => [node.metadata.name, node]));
  const all = await engine.nodes.list({ signal });
  const fitting = all.filter(({ name }) => {
    const node = nodes.get(name);
    const isIn = (place: Topology): boolean =>
      Object.entries(place).every(([key, value]) => node?.metadata.labels?.[key] === value);
    return (
      node !== undefined &&
      (places.length === 0 || places.some(isIn)) &&
      users.every((pod) => whyNotOn(node, pod, []) === undefined) &&
      companions.every(({ volume }) => !volume || isReachableFrom(node, volume))
    );
  });
  if (fitting.length === all.length) return undefined;
  return fitting.length > 0 ? fitting.map(({ topology }) => topology) : [chosen];
}

/** A pod's volumes must meet on one node. So its empty ones are made first, and then its copies, in the order of their names. */
function firstOf(companions: readonly Companion[], { metadata: { name } }: Stored<Claim>): Stored<Claim> | undefined {
  const unbound = companions.map(({ claim }) => claim).filter(({ spec }) => !spec?.volumeName);
  const names = [name, ...unbound.map(({ metadata }) => metadata.name)];
  return unbound.find((other) => {
    const source = dataSourceOf(other);
    if (!source || needsPopulator(other)) return true;
    // A clone of one of these cannot go first.
    return other.metadata.name < name && !(source.kind === CLAIMS.kind && names.includes(source.name));
  });
}

import { NODES, type Stored, keyOf } from '@hawser/kube';
import { PermissionDenied, Refused } from '@hawser/sdk';
import { NODE_KEY, looksLikeHandle } from '@hawser/sdk/engine';
import { type Companion, boundClaimOf, companionsOf, hasController, podsOf } from '../claim-users.js';
import { type Claim, MOVES, type PersistentVolume, type Pod } from '../kinds.js';
import { isDeleting } from '../metadata.js';
import { handleOf } from '../names.js';
import { isReachableFrom, namesItsNode, whyNotOn } from '../scheduling.js';
import type { MoveContext } from './context.js';
import { type Obstacle, WAITS_FOR_OTHERS, isGoingAhead, isUnderWay } from './move-status.js';

/** What would leave the PV's pods with nowhere to run if its volume went to that node. */
export async function findObstacle(
  context: MoveContext,
  volume: Stored<PersistentVolume>,
  to: string,
  signal: AbortSignal,
): Promise<Obstacle | undefined> {
  const { client, engine } = context;
  const node = await client.get(NODES, { name: to }, signal);
  if (!node) return { reason: 'UnknownNode', message: `The cluster has no node ${to}.` };
  if (node.spec?.unschedulable)
    return { reason: 'NodeCordoned', message: `Node ${to} is cordoned. Uncordon it, or choose another.` };
  // kubelet adds the label when the driver registers, and the new PV will select it.
  const isRegistered = !volume.spec?.csi || node.metadata.labels?.[NODE_KEY] !== undefined;
  if (!isRegistered || !(await engine.nodes.get(to, { signal })))
    return { reason: 'UnknownNode', message: `Node ${to} does not run the ${engine.name} driver.` };

  const claim = await boundClaimOf(client, volume, signal);
  const doomed = [volume, claim].find((one) => one && isDeleting(one));
  if (doomed)
    return { reason: 'BeingDeleted', message: `The ${doomed.kind} ${doomed.metadata.name} is being deleted.` };
  if (!claim) return undefined;

  const { users, others } = await podsOf(client, claim, signal);
  for (const pod of users) {
    const unfit = whyNotOn(node, pod, others);
    const message = whyNotEvict(pod, claim) ?? (unfit && `${podName(pod)} cannot run on node ${to}, because ${unfit}.`);
    if (message) return { reason: 'PodCannotFollow', message };
  }
  const companions = await companionsOf(client, claim, users, signal);
  const behind = companions.filter((other) => other.volume && !isReachableFrom(node, other.volume));
  return behind.length > 0 ? leftBehind(context, claim, behind, to, signal) : undefined;
}

/** Why the pod would not come back to its volume on another node. */
export function whyNotEvict(pod: Stored<Pod>, claim: Claim): string | undefined {
  if (claim.metadata?.ownerReferences?.some(({ uid }) => uid === pod.metadata.uid))
    return `${podName(pod)} owns the claim, which would be deleted with it. An ephemeral volume cannot be moved.`;
  if (!hasController(pod))
    return `${podName(pod)} has no controller to start it again. Delete it, and create it again after the move.`;
  if (namesItsNode(pod))
    return `${podName(pod)} names its node in spec.nodeName. Remove that from its template, or stop it first.`;
  return undefined;
}

/** A pod's volumes go together: each move starts once the others are under way, or wait for nothing but it. */
async function leftBehind(
  { client, engine }: MoveContext,
  { metadata: { namespace } }: Stored<Claim>,
  behind: readonly Companion[],
  to: string,
  signal: AbortSignal,
): Promise<Obstacle | undefined> {
  const lead = ({ claim }: Companion): string =>
    `A pod of this claim also uses the claim ${claim.metadata.name}, which node ${to} cannot reach`;
  const foreign = behind.find(({ volume = {} }) => !looksLikeHandle(handleOf(volume) ?? ''));
  if (foreign) return { reason: 'PodCannotFollow', message: `${lead(foreign)}, and which Hawser cannot move.` };

  const moves = await client.list(MOVES, { namespace }, signal).catch((error: unknown) => {
    // The cluster lacks the CRD or the rights, so no VolumeMove would be acted on.
    if (error instanceof Refused || error instanceof PermissionDenied) return [];
    throw error;
  });
  for (const other of behind) {
    const own = moves.filter(({ spec }) => spec.claimName === other.claim.metadata.name && spec.node === to);
    if (own.some(isGoingAhead)) continue;
    const move = await engine.controller?.getMove({ handle: handleOf(other.volume ?? {}) ?? '' }, { signal });
    if (move?.to === to && isUnderWay(move) && move.phase !== 'undoing') continue;
    const message = `${lead(other)}. Create a VolumeMove for each of the pod's claims, or stop the pod first.`;
    return { reason: WAITS_FOR_OTHERS, message };
  }
  return undefined;
}

function podName({ metadata }: Stored<Pod>): string {
  return `The pod ${keyOf(metadata)}`;
}

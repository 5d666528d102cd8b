import { type Hold, type Holder, looksLikeHandle } from '@hawser/sdk/engine';
import type { BoundPod, PodVolume } from './orchestrator.js';

/** Why a node's volumes may be taken. Hawser detects silence itself. The other two are somebody else's decision. */
export type NodeProblem = 'silent' | 'out of service' | 'deleted';

/** A holder, with the key of its volume. */
export interface KeyedHolder extends Holder {
  readonly key: string;
}

/** What to do about one node. */
export interface Plan {
  readonly fence: readonly { readonly holder: KeyedHolder; readonly reason: string }[];
  /** Each is deleted once every one of its `holders` is fenced. */
  readonly move: readonly { readonly pod: BoundPod; readonly holders: readonly KeyedHolder[] }[];
  readonly leave: readonly { readonly pod: BoundPod; readonly holders: readonly KeyedHolder[]; readonly why: string }[];
}

/** Where kubelet publishes a CSI volume for a pod: as a filesystem, and raw. */
const KUBELET_TARGETS = [
  /\/pods\/([^/]+)\/volumes\/kubernetes\.io~csi\/[^/]+\/mount$/,
  /\/plugins\/kubernetes\.io\/csi\/volumeDevices\/publish\/[^/]+\/([^/]+)$/,
];

/** The attachments that a node has. A hold for a deletion is not one. */
export function holdersOn(holds: readonly Hold[], node: string): KeyedHolder[] {
  return holds.flatMap(({ key, holders }) =>
    holders.filter((holder) => holder.node === node && holder.mode !== 'Delete').map((holder) => ({ ...holder, key })),
  );
}

/** Whether no pod uses it. A mount that was made outside Kubernetes has a path as its UID, and counts as a pod. */
export function isOrphan(holder: KeyedHolder, pods: readonly BoundPod[]): boolean {
  return !podUidsOf(holder).some((uid) => uid.startsWith('/')) && !pods.some((pod) => uses(pod, holder));
}

/** Plans for a node that has a problem. `pods` must have been read after `holders`, so that a missing pod is really gone. */
export function planFailover(problem: NodeProblem, holders: readonly KeyedHolder[], pods: readonly BoundPod[]): Plan {
  const mayFence = (holder: KeyedHolder): boolean =>
    problem !== 'silent' || holder.failover === 'auto' || holder.state !== 'held' || isOrphan(holder, pods);
  const users = podsWithHolders(holders, pods);
  const staying = problem === 'silent' ? podsThatStay(users, holders, mayFence) : new Map<BoundPod, string>();
  const leave = users.flatMap((user) => {
    const why = staying.get(user.pod);
    return why === undefined ? [] : [{ ...user, why }];
  });
  const isKept = (holder: KeyedHolder): boolean =>
    holder.state === 'held' && (!mayFence(holder) || leave.some((user) => user.holders.includes(holder)));
  const reasonFor = (holder: KeyedHolder): string =>
    `node ${holder.node} is ${problem}${isOrphan(holder, pods) ? ', and its pods are gone' : ''}.`;
  return {
    fence: holders
      .filter((holder) => holder.state !== 'fenced' && !isKept(holder))
      .map((holder) => ({ holder, reason: reasonFor(holder) })),
    move: users.filter(
      (user) => !staying.has(user.pod) && (user.holders.length > 0 || !(user.pod.pinned || unheldVolumeOf(user))),
    ),
    leave,
  };
}

/** Plans for a tainted node that has no problem now: it finishes the steps that were begun, and starts no others. */
export function planRecovery(holders: readonly KeyedHolder[], pods: readonly BoundPod[]): Plan {
  const isRevoked = ({ state }: KeyedHolder): boolean => state !== 'held';
  return {
    fence: holders
      .filter(({ state }) => state === 'revoking')
      .map((holder) => ({ holder, reason: 'an earlier attempt was interrupted.' })),
    move: podsWithHolders(holders, pods)
      .filter((user) => !user.pod.terminating && user.holders.some(isRevoked))
      .map(({ pod, holders: own }) => ({ pod, holders: own.filter(isRevoked) })),
    leave: [],
  };
}

type PodWithHolders = Plan['move'][number];

function podsWithHolders(holders: readonly KeyedHolder[], pods: readonly BoundPod[]): PodWithHolders[] {
  return pods
    .map((pod) => ({ pod, holders: holders.filter((holder) => uses(pod, holder)) }))
    .filter((user) => user.holders.length > 0 || user.pod.volumes.some(({ driver }) => driver === 'own'));
}

/** The ledger learns the pod only at publishing. For a volume that is only staged, the pod's spec decides. */
function uses(pod: BoundPod, holder: KeyedHolder): boolean {
  const known = podUidsOf(holder).filter((uid) => !uid.startsWith('/'));
  return known.length > 0 ? known.includes(pod.uidOnNode) : pod.volumes.some((it) => isHeldBy(it, holder));
}

/** kubelet names no pod to an old driver whose CSIDriver lacks `podInfoOnMount`. The hold then has the path, which does. */
export function podUidsOf({ handle, pods }: Holder): string[] {
  const targets = looksLikeHandle(handle) ? [] : KUBELET_TARGETS;
  return pods.map(({ uid }) => targets.map((target) => target.exec(uid)?.[1]).find(Boolean) ?? uid);
}

/** A volume that the old driver's plugin may have mounted for the pod. Hawser cannot fence that. */
function unheldVolumeOf({ pod, holders }: PodWithHolders): PodVolume | undefined {
  return pod.volumes.find((volume) => volume.takenOver && !holders.some((holder) => isHeldBy(volume, holder)));
}

/** A transfer's hold is no pod's, not even of one that waits for that volume. */
function isHeldBy({ driver, handle }: PodVolume, holder: KeyedHolder): boolean {
  return driver === 'own' && handle === holder.handle && !holder.transfer;
}

/** A pod moves with all of its volumes or with none, and a fence cuts off every pod of the node that shares the volume. */
function podsThatStay(
  users: readonly PodWithHolders[],
  holders: readonly KeyedHolder[],
  mayFence: (holder: KeyedHolder) => boolean,
): Map<BoundPod, string> {
  const staying = new Map<BoundPod, string>();
  for (const user of users) {
    const why = reasonToStay(user, holders, mayFence);
    if (why !== undefined) staying.set(user.pod, why);
  }
  // A Map's iterator also visits the entries that are added on the way.
  for (const pod of staying.keys()) {
    for (const shared of holders.filter((holder) => holder.state === 'held' && uses(pod, holder))) {
      for (const other of users.filter((user) => !staying.has(user.pod) && user.holders.includes(shared))) {
        staying.set(other.pod, `it shares volume ${shared.handle} with pod ${pod.namespace}/${pod.name}, which stays`);
      }
    }
  }
  return staying;
}

function reasonToStay(
  user: PodWithHolders,
  holders: readonly KeyedHolder[],
  mayFence: (holder: KeyedHolder) => boolean,
): string | undefined {
  const { volumes } = user.pod;
  const foreign = volumes.find(({ driver }) => driver === 'foreign');
  if (foreign) return `its volume "${foreign.name}" is not one that Hawser can fence`;
  const unheld = unheldVolumeOf(user);
  if (unheld) return `its volume "${unheld.name}" was not mounted by Hawser, and the old driver may have it`;
  // The hold has the policy that the volume was created with, even if its class has changed since.
  const mayMove = (volume: PodVolume): boolean => {
    const holder = holders.find((candidate) => isHeldBy(volume, candidate));
    return holder ? mayFence(holder) : volume.auto;
  };
  const manual = volumes.find((volume) => !mayMove(volume))?.name ?? user.holders.find((it) => !mayFence(it))?.handle;
  return manual && `its volume "${manual}" does not have "failover: auto"`;
}

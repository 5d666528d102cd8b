import type { Stored } from '@hawser/kube';
import type { Holder, HoldingPod } from '@hawser/sdk/engine';
import { hasController, isLive, isMountOf } from '../claim-users.js';
import type { PersistentVolume, Pod } from '../kinds.js';
import { delayOf, isInLastRound } from './back-off.js';

/** What is known of one node. */
export interface NodeState {
  /** Read after `pods`. kubelet unmounts a pod before it removes it, so one that has just gone is in neither. */
  readonly holders: readonly Holder[];
  readonly pods: readonly Stored<Pod>[];
  readonly volumesOf: (holder: Holder) => readonly Stored<PersistentVolume>[];
  readonly now: number;
}

/** A pod, or something else that has a volume mounted. */
export interface User {
  readonly mount: HoldingPod;
  /** Absent for a static pod, a mount by hand, and a pod that was deleted by force. */
  readonly pod?: Stored<Pod>;
}

/**
 * Dead mounts that have pods in common, and those of their users that are not on their way out. A node mounts a volume
 * anew only once all of its users have gone. So they go together or not at all: the replacement of one alone could not
 * start, and would use up the budget that the others need.
 */
export interface Group {
  readonly holders: readonly Holder[];
  readonly users: readonly User[];
}

/** A PV whose back-off must be advanced before the pods of `holder` are evicted. */
export interface NewRound {
  readonly holder: Holder;
  readonly volume: Stored<PersistentVolume>;
}

export type Decision =
  | { readonly action: 'evict'; readonly pods: readonly Stored<Pod>[]; readonly rounds: readonly NewRound[] }
  | { readonly action: 'wait'; readonly ms: number }
  | { readonly action: 'leave'; readonly why: string };

export function isDead({ state, dead, condition, detached }: Holder): boolean {
  // Failover deletes pods before it fences, so a fenced holder has live ones only after a fence by hand.
  if (state === 'fenced') return !detached;
  // An older node clears the condition, and leaves the mark that it does not know.
  return state === 'held' && dead === true && condition !== undefined;
}

/** What to do about each group of a node's dead mounts. */
export function planHealing(node: NodeState): (Group & Decision)[] {
  // A replacement could not start until the fence has succeeded.
  const revoking = node.holders.filter(({ state }) => state === 'revoking').flatMap(({ pods }) => pods);
  const isStaying = ({ mount, pod }: User): boolean =>
    (!pod || isLive(pod)) && !revoking.some((other) => keyOf(other, node) === keyOf(mount, node));
  return groupsOf(node)
    .map(({ holders, users }) => ({ holders, users: users.filter(isStaying) }))
    .filter(({ users }) => users.length > 0)
    .map((group) => ({ ...group, ...decide(group, node) }));
}

export function describeUser({ mount, pod }: User): string {
  const { name, namespace = '' } = pod?.metadata ?? mount;
  return name === undefined ? `the mount at ${mount.uid}` : `pod ${namespace}/${name}`;
}

function decide({ holders, users }: Group, node: NodeState): Decision {
  const auto = holders.filter(({ failover }) => failover === 'auto');
  for (const user of users) {
    if (!auto.some((holder) => mountsOf(holder, [user], node).length > 0))
      return { action: 'leave', why: `The dead volume of ${describeUser(user)} does not have "failover: auto".` };
    if (!user.pod || !hasController(user.pod))
      return { action: 'leave', why: `No controller would replace ${describeUser(user)}.` };
  }
  const unlisted = auto.find((holder) => node.volumesOf(holder).length === 0);
  if (unlisted) return { action: 'leave', why: `No PersistentVolume has the handle ${unlisted.handle}.` };

  const rounds = auto.flatMap((holder) =>
    node
      .volumesOf(holder)
      .filter((volume) => !isInLastRound(volume, mountsOf(holder, users, node)))
      .map((volume) => ({ holder, volume })),
  );
  const ms = Math.max(0, ...rounds.map(({ volume }) => delayOf(volume, node.now)));
  return ms > 0 ? { action: 'wait', ms } : { action: 'evict', pods: users.flatMap(({ pod }) => pod ?? []), rounds };
}

function groupsOf(node: NodeState): Group[] {
  let groups: Group[] = [];
  for (const holder of node.holders.filter(isDead)) {
    const joined = groups.filter(({ users }) => mountsOf(holder, users, node).length > 0);
    // The holder of a lost node goes on naming the pods that failover has removed.
    const own = holder.pods
      .map((mount) => ({ mount, pod: podOf(mount, node) }))
      .filter(({ pod }) => pod !== undefined || holder.state === 'held');
    const all = [...joined.flatMap(({ users }) => users), ...own];
    const users = [...new Map(all.map((user) => [keyOf(user.mount, node), user])).values()];
    const holders = [...joined.flatMap((group) => group.holders), holder];
    groups = [...groups.filter((group) => !joined.includes(group)), { holders, users }];
  }
  return groups;
}

/** How the holder names those of the users that it has. */
function mountsOf({ pods }: Holder, users: readonly User[], node: NodeState): string[] {
  const keys = new Set(users.map(({ mount }) => keyOf(mount, node)));
  return pods.filter((mount) => keys.has(keyOf(mount, node))).map(({ uid }) => uid);
}

/** The same for all of a pod's mounts, even where the holds have their paths. */
function keyOf(mount: HoldingPod, node: NodeState): string {
  return podOf(mount, node)?.metadata.uid ?? mount.uid;
}

function podOf(mount: HoldingPod, { pods }: NodeState): Stored<Pod> | undefined {
  return pods.find((pod) => isMountOf(mount, pod));
}

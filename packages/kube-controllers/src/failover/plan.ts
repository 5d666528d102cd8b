import type { Hold, Holder } from '@hawser/sdk/engine';
import type { BoundPod, PodVolume } from './orchestrator.js';

/** Why a node's volumes may be taken. Only silence is Hawser's own suspicion; the others are somebody's word. */
export type Trouble = 'silent' | 'out of service' | 'deleted';

/** A holder, with the key of its volume. */
export interface Tenant extends Holder {
  readonly key: string;
}

/** What to do about one node. */
export interface Plan {
  readonly fence: readonly { readonly tenant: Tenant; readonly reason: string }[];
  /** Each is deleted once every one of its `tenants` is fenced. */
  readonly move: readonly { readonly pod: BoundPod; readonly tenants: readonly Tenant[] }[];
  readonly leave: readonly { readonly pod: BoundPod; readonly tenants: readonly Tenant[]; readonly why: string }[];
}

/** The attachments that a node has. A deletion's hold is no attachment. */
export function tenantsOf(holds: readonly Hold[], node: string): Tenant[] {
  return holds.flatMap(({ key, holders }) =>
    holders.filter((holder) => holder.node === node && holder.mode !== 'Delete').map((holder) => ({ ...holder, key })),
  );
}

/** Whether no pod accounts for it. A mount that was made outside Kubernetes has a path for its UID, and does. */
export function isOrphan(tenant: Tenant, pods: readonly BoundPod[]): boolean {
  return !tenant.pods.some(({ uid }) => uid.startsWith('/')) && !pods.some((pod) => uses(pod, tenant));
}

/** Decides for a node in trouble. `pods` must have been read after `tenants`, so that a missing pod is really gone. */
export function planFailover(trouble: Trouble, tenants: readonly Tenant[], pods: readonly BoundPod[]): Plan {
  const isDue = (tenant: Tenant): boolean =>
    trouble !== 'silent' || tenant.failover === 'auto' || tenant.state !== 'held' || isOrphan(tenant, pods);
  const users = usersOf(tenants, pods);
  const staying = trouble === 'silent' ? whoStays(users, tenants, isDue) : new Map<BoundPod, string>();
  const leave = users.flatMap((user) => {
    const why = staying.get(user.pod);
    return why === undefined ? [] : [{ ...user, why }];
  });
  const isKept = (tenant: Tenant): boolean =>
    tenant.state === 'held' && (!isDue(tenant) || leave.some((user) => user.tenants.includes(tenant)));
  const reasonFor = (tenant: Tenant): string =>
    `node ${tenant.node} is ${trouble}${isOrphan(tenant, pods) ? ', and its pods are gone' : ''}.`;
  return {
    fence: tenants
      .filter((tenant) => tenant.state !== 'fenced' && !isKept(tenant))
      .map((tenant) => ({ tenant, reason: reasonFor(tenant) })),
    move: users.filter(({ pod, tenants: own }) => !staying.has(pod) && (own.length > 0 || !pod.pinned)),
    leave,
  };
}

/** Decides for a tainted node that is not, or no longer, in trouble: what has begun is finished, and no more. */
export function planRecovery(tenants: readonly Tenant[], pods: readonly BoundPod[]): Plan {
  const isRevoked = ({ state }: Tenant): boolean => state !== 'held';
  return {
    fence: tenants
      .filter(({ state }) => state === 'revoking')
      .map((tenant) => ({ tenant, reason: 'an earlier attempt was cut short.' })),
    move: usersOf(tenants, pods)
      .filter((user) => !user.pod.terminating && user.tenants.some(isRevoked))
      .map(({ pod, tenants: own }) => ({ pod, tenants: own.filter(isRevoked) })),
    leave: [],
  };
}

type User = Plan['move'][number];

function usersOf(tenants: readonly Tenant[], pods: readonly BoundPod[]): User[] {
  return pods
    .map((pod) => ({ pod, tenants: tenants.filter((tenant) => uses(pod, tenant)) }))
    .filter((user) => user.tenants.length > 0 || user.pod.volumes.some(({ driver }) => driver === 'own'));
}

/** A volume is staged before the ledger knows for which pod. Until then, the pod's spec has to tell. */
function uses(pod: BoundPod, tenant: Tenant): boolean {
  const known = tenant.pods.filter(({ uid }) => !uid.startsWith('/'));
  return known.length > 0
    ? known.some(({ uid }) => uid === pod.uidOnNode)
    : pod.volumes.some((it) => isHeldBy(it, tenant));
}

function isHeldBy({ driver, handle }: PodVolume, tenant: Tenant): boolean {
  return driver === 'own' && handle === tenant.handle;
}

/** A pod moves with all of its volumes or with none, and a fence cuts off every pod of the node that shares the volume. */
function whoStays(
  users: readonly User[],
  tenants: readonly Tenant[],
  isDue: (tenant: Tenant) => boolean,
): Map<BoundPod, string> {
  const staying = new Map<BoundPod, string>();
  for (const user of users) {
    const why = obstacleOf(user, tenants, isDue);
    if (why !== undefined) staying.set(user.pod, why);
  }
  // A Map's iterator also visits the entries that are added on the way.
  for (const pod of staying.keys()) {
    for (const shared of tenants.filter((tenant) => tenant.state === 'held' && uses(pod, tenant))) {
      for (const other of users.filter((user) => !staying.has(user.pod) && user.tenants.includes(shared))) {
        staying.set(other.pod, `it shares volume ${shared.handle} with pod ${pod.namespace}/${pod.name}, which stays`);
      }
    }
  }
  return staying;
}

function obstacleOf(user: User, tenants: readonly Tenant[], isDue: (tenant: Tenant) => boolean): string | undefined {
  const { volumes } = user.pod;
  const foreign = volumes.find(({ driver }) => driver === 'foreign');
  if (foreign) return `its volume "${foreign.name}" is not one that Hawser can fence`;
  // The hold knows what the volume was made with, whatever has become of its class since.
  const mayMove = (volume: PodVolume): boolean => {
    const tenant = tenants.find((candidate) => isHeldBy(volume, candidate));
    return tenant ? isDue(tenant) : volume.auto;
  };
  const manual = volumes.find((volume) => !mayMove(volume))?.name ?? user.tenants.find((it) => !isDue(it))?.handle;
  return manual && `its volume "${manual}" does not have "failover: auto"`;
}

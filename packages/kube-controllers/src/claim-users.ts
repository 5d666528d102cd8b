import type { KubeClient, Plain, Stored } from '@hawser/kube';
import type { HoldingPod } from '@hawser/sdk/engine';
import type { V1Volume } from '@kubernetes/client-node';
import { CLAIMS, type Claim, PODS, type PersistentVolume, type Pod, VOLUMES } from './kinds.js';
import { isDeleting } from './metadata.js';

/** The pods of a claim's namespace that have neither ended nor been deleted. */
export interface ClaimPods {
  readonly users: readonly Stored<Pod>[];
  readonly others: readonly Stored<Pod>[];
}

/** Another claim of the same pod. */
export interface Companion {
  readonly claim: Stored<Claim>;
  /** Absent while it is not bound. */
  readonly volume: Stored<PersistentVolume> | undefined;
}

export function claimNameOf(pod: Pod, { name, ephemeral, persistentVolumeClaim }: Plain<V1Volume>): string | undefined {
  return ephemeral ? `${pod.metadata?.name ?? ''}-${name}` : persistentVolumeClaim?.claimName;
}

function claimNamesOf(pod: Pod): string[] {
  return (pod.spec?.volumes ?? []).flatMap((volume) => claimNameOf(pod, volume) ?? []);
}

export function hasController({ metadata }: Pod): boolean {
  return metadata?.ownerReferences?.some(({ controller }) => controller) ?? false;
}

/** Whether it has neither ended nor been deleted. */
export function isLive(pod: Pod): boolean {
  return !isDeleting(pod) && !['Succeeded', 'Failed'].includes(pod.status?.phase ?? '');
}

/** Without `podInfoOnMount` a hold has the mount's path, which has the pod's uid in it. */
export function isMountOf(mount: HoldingPod, pod: Stored<Pod>): boolean {
  return mount.uid.includes(pod.metadata.uid);
}

/** A later claim of the same name is not the PV's. */
export async function boundClaimOf(
  client: KubeClient,
  { spec }: PersistentVolume,
  signal: AbortSignal,
): Promise<Stored<Claim> | undefined> {
  const { name, namespace, uid } = spec?.claimRef ?? {};
  const claim = name === undefined ? undefined : await client.get(CLAIMS, { name, namespace }, signal);
  return claim?.metadata.uid === uid ? claim : undefined;
}

export async function podsOf(client: KubeClient, { metadata }: Stored<Claim>, signal: AbortSignal): Promise<ClaimPods> {
  const pods = await client.list(PODS, { namespace: metadata.namespace }, signal);
  const live = pods.filter(isLive);
  const uses = (pod: Pod): boolean => claimNamesOf(pod).includes(metadata.name);
  return { users: live.filter(uses), others: live.filter((pod) => !uses(pod)) };
}

export async function companionsOf(
  client: KubeClient,
  { metadata: { name: own, namespace } }: Stored<Claim>,
  users: readonly Pod[],
  signal: AbortSignal,
): Promise<Companion[]> {
  const names = [...new Set(users.flatMap(claimNamesOf))].filter((name) => name !== own);
  const find = async (name: string): Promise<Companion[]> => {
    const claim = await client.get(CLAIMS, { name, namespace }, signal);
    const bound = claim?.spec?.volumeName;
    return claim ? [{ claim, volume: bound ? await client.get(VOLUMES, { name: bound }, signal) : undefined }] : [];
  };
  return (await Promise.all(names.map(find))).flat();
}

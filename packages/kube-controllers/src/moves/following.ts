import type { KubeClient, Stored } from '@hawser/kube';
import { Unavailable } from '@hawser/sdk';
import type { VolumeInfo } from '@hawser/sdk/engine';
import { sleep } from '@hawser/sdk/util';
import { boundClaimOf, hasController, podsOf } from '../claim-users.js';
import { ATTACHMENTS, CLAIMS, PODS, type PersistentVolume, VOLUMES, type VolumeAttachment } from '../kinds.js';
import { handleOf } from '../names.js';
import { SELECTED_NODE, namesItsNode } from '../scheduling.js';
import type { MoveContext } from './context.js';
import { forgetVolume, keptVolumes } from './kept-volumes.js';
import { pointAtNode } from './replacement.js';

const MOVED_TO = 'hawser.dev/moved-to';

const LOOK_MS = 200;
const BIND_LOOKS = 150;

/** Time for a pod that the scheduler placed by the old PV to show up on its node. */
const SETTLE_MS = 1000;

/** An administrator may have written several PVs for one volume. */
export function volumesWith(
  client: KubeClient,
  handle: string,
  signal: AbortSignal,
): Promise<Stored<PersistentVolume>[]> {
  return client.list(VOLUMES, {}, signal, (volume) => handleOf(volume) === handle);
}

/** Has the volume's PV, its claim and its pods follow it to its node. */
export async function follow(context: MoveContext, volume: VolumeInfo, signal: AbortSignal): Promise<void> {
  const { client } = context;
  const { handle, node = '' } = volume;
  // In this order, since a PV is kept before it is deleted.
  const present = await volumesWith(client, handle, signal);
  const kept = (await keptVolumes(context, signal)).filter((one) => handleOf(one) === handle);
  for (const name of new Set([...kept, ...present].map(({ metadata }) => metadata.name))) {
    const earlier = kept.find(({ metadata }) => metadata.name === name);
    const replaced = await pointAtNode(context, name, volume, earlier, signal);
    await forgetVolume(context, name, signal);
    await rebind(client, replaced, node, signal);
    await deleteStrandedPods(client, replaced, node, signal);
    // A ReadWriteOnce volume is attached to no other node until this one is gone.
    const isElsewhere = ({ spec }: VolumeAttachment): boolean =>
      spec.source.persistentVolumeName === name && spec.nodeName !== node;
    for (const { metadata } of await client.list(ATTACHMENTS, {}, signal, isElsewhere))
      await client.delete(ATTACHMENTS, { name: metadata.name, uid: metadata.uid }, signal);
  }
}

/**
 * The claim was `Lost` while it had no PV. Kubernetes binds it again at its next periodic sync, or at once if the claim
 * changes after the binder has seen the new PV.
 */
async function rebind(
  client: KubeClient,
  volume: Stored<PersistentVolume>,
  node: string,
  signal: AbortSignal,
): Promise<void> {
  for (let looks = 0; looks < BIND_LOOKS; looks++) {
    const isSeen = (await client.get(VOLUMES, volume.metadata, signal))?.status?.phase === 'Bound';
    const claim = await boundClaimOf(client, volume, signal);
    if (!claim || claim.spec?.volumeName !== volume.metadata.name) return;
    const { annotations: now = {} } = claim.metadata;
    if (isSeen && (now[MOVED_TO] !== node || (now[SELECTED_NODE] ?? node) !== node)) {
      const annotations = { [MOVED_TO]: node, ...(SELECTED_NODE in now && { [SELECTED_NODE]: node }) };
      await client.patch(CLAIMS, claim.metadata, { metadata: { uid: claim.metadata.uid, annotations } }, signal);
    } else if (isSeen && claim.status?.phase === 'Bound') {
      return;
    } else {
      await sleep(LOOK_MS, signal);
    }
  }
  throw new Unavailable(
    `Kubernetes has not bound the PV ${volume.metadata.name} again. Check kube-controller-manager.`,
  );
}

/** They wait for a mount that will never come, so no disruption budget counts them. */
async function deleteStrandedPods(
  client: KubeClient,
  volume: Stored<PersistentVolume>,
  node: string,
  signal: AbortSignal,
): Promise<void> {
  for (let isSettled = false; ; isSettled = true) {
    const claim = await boundClaimOf(client, volume, signal);
    const { users = [] } = claim ? await podsOf(client, claim, signal) : {};
    const stranded = users.filter(
      (pod) => (pod.spec?.nodeName ?? node) !== node && hasController(pod) && !namesItsNode(pod),
    );
    for (const { metadata } of stranded)
      await client.delete(PODS, { name: metadata.name, namespace: metadata.namespace, uid: metadata.uid }, signal);
    if (!claim || (isSettled && stranded.length === 0)) return;
    await sleep(SETTLE_MS, signal);
  }
}

import { isDeepStrictEqual } from 'node:util';
import { Conflict, type KubeClient, type Stored } from '@hawser/kube';
import { InvalidArgument, NotFound } from '@hawser/sdk';
import type { VolumeInfo } from '@hawser/sdk/engine';
import { boundClaimOf } from '../claim-users.js';
import { type PersistentVolume, VOLUMES } from '../kinds.js';
import { isDeleting } from '../metadata.js';
import { FORMER_SIZE } from '../volumes/expansion.js';
import { type NodeAffinity, nodeAffinityOf, nodeLabelsOf } from '../volumes/persistent-volume.js';
import { bytesOf } from '../volumes/quantity.js';
import type { MoveContext } from './context.js';
import { type KeptVolume, createKept, keepVolume } from './kept-volumes.js';

/**
 * Makes the PV of that name select the volume's node, from whichever state an earlier attempt left. Returns that PV.
 *
 * The claim's `volumeName` never changes, so it cannot bind elsewhere. Both PVs have its uid, so neither is released, and
 * so reclaimed, unless the claim is deleted.
 */
export async function pointAtNode(
  context: MoveContext,
  name: string,
  volume: VolumeInfo,
  earlier: KeptVolume | undefined,
  signal: AbortSignal,
): Promise<Stored<PersistentVolume>> {
  const { client } = context;
  for (let kept = earlier; ;) {
    const now = await client.get(VOLUMES, { name }, signal);
    const source = now ?? kept;
    // The next attempt finds whatever a former leader has kept.
    if (!source) throw new Conflict(`The PV ${name} was deleted while it was being read.`);
    const affinity = nodeAffinityOf(await nodeLabelsOf(client, source.spec?.csi ? 'csi' : 'flex', volume, signal));
    if (now && isDeepStrictEqual(now.spec?.nodeAffinity, affinity)) return now;
    if (!now) {
      await createKept(
        client,
        { ...source, metadata: { ...source.metadata, name }, spec: { ...source.spec, nodeAffinity: affinity } },
        signal,
      );
    } else if (kept || (await isImmutable(client, now, affinity, signal))) {
      kept = await successorOf(client, now, kept, affinity, signal);
      await keepVolume(context, kept, signal);
      await dismantle(client, now, signal).catch(unlessChanged);
    }
  }
}

/**
 * Takes the next step towards the PV's end. Each names the version that was kept, so no change to it is lost. The finalizers go
 * last, since Kubernetes would put its own back on a PV that is not being deleted.
 */
async function dismantle(client: KubeClient, old: Stored<PersistentVolume>, signal: AbortSignal): Promise<void> {
  const { name, uid, resourceVersion } = old.metadata;
  if (isDeleting(old)) await client.patch(VOLUMES, { name }, { metadata: { resourceVersion, finalizers: [] } }, signal);
  else await client.delete(VOLUMES, { name, uid, resourceVersion }, signal);
}

function unlessChanged(error: unknown): void {
  if (!(error instanceof Conflict || error instanceof NotFound)) throw error;
}

/** Tries to change the affinity in place. Kubernetes allows that if the PV has no affinity yet, or with the feature gate MutablePVNodeAffinity. */
async function isImmutable(
  client: KubeClient,
  { metadata }: Stored<PersistentVolume>,
  nodeAffinity: NodeAffinity,
  signal: AbortSignal,
): Promise<boolean> {
  const patch = {
    metadata: { resourceVersion: metadata.resourceVersion },
    spec: { nodeAffinity: nodeAffinity ?? null },
  };
  try {
    await client.patch(VOLUMES, metadata, patch, signal);
  } catch (error) {
    if (error instanceof InvalidArgument) return true;
    unlessChanged(error);
  }
  return false;
}

async function successorOf(
  client: KubeClient,
  old: Stored<PersistentVolume>,
  kept: KeptVolume | undefined,
  nodeAffinity: NodeAffinity,
  signal: AbortSignal,
): Promise<KeptVolume> {
  const { name, labels, ownerReferences } = old.metadata;
  // Controllers take their finalizers off a PV that is being deleted.
  const dropped = isDeleting(old) ? (kept?.metadata.finalizers ?? []) : [];
  const finalizers = [...new Set([...dropped, ...(old.metadata.finalizers ?? [])])];
  // A claim that binds again takes the PV's size, and kubelet would then never finish an expansion.
  const reached = (await boundClaimOf(client, old, signal))?.status?.capacity;
  const isGrowing = reached?.storage !== undefined && bytesOf(reached) < bytesOf(old.spec?.capacity);
  const annotations = { ...old.metadata.annotations, ...(isGrowing && { [FORMER_SIZE]: reached.storage }) };
  const metadata = { name, labels, annotations, ownerReferences, finalizers };
  return { apiVersion: old.apiVersion, kind: old.kind, metadata, spec: { ...old.spec, nodeAffinity } };
}

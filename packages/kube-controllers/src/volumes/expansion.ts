import type { Stored } from '@hawser/kube';
import { formatSize } from '@hawser/sdk';
import { CLAIMS, type Claim, type PersistentVolume, VOLUMES } from '../kinds.js';
import { handleOf } from '../names.js';
import { type ReconcileContext, withFailureEvent } from './context.js';
import { provisionerSecret } from './persistent-volume.js';
import { bytesOf, quantityOf } from './quantity.js';
import { readSecret } from './secrets.js';

const AWAITS_NODE = 'FileSystemResizePending';

/** Also true for an expansion that was interrupted after the PV was updated and before the claim was. */
function needsExpansion({ spec, status, metadata }: Claim, volume: PersistentVolume): boolean {
  if (status?.phase !== 'Bound' || volume.spec?.claimRef?.uid !== metadata?.uid) return false;
  const wanted = bytesOf(spec?.resources?.requests);
  const awaitsNode = status.conditions?.some(({ type }) => type === AWAITS_NODE);
  return wanted > bytesOf(awaitsNode ? volume.spec?.capacity : status.capacity);
}

/** Grows the volume to what its claim asks. kubelet grows the filesystem once the PV is larger than the claim's status. */
export async function expand(
  context: ReconcileContext,
  claim: Stored<Claim>,
  volume: Stored<PersistentVolume>,
  signal: AbortSignal,
): Promise<void> {
  const { client, controller, events } = context;
  const handle = handleOf(volume);
  if (handle === undefined || !needsExpansion(claim, volume)) return;
  const required = bytesOf(claim.spec?.resources?.requests);
  events.record(claim, 'Normal', 'Resizing', `Growing volume ${volume.metadata.name} to ${formatSize(required)}.`);
  const { size, onNode } = await withFailureEvent(context, claim, 'VolumeResizeFailed', async () => {
    const ref = volume.spec?.csi?.controllerExpandSecretRef ?? provisionerSecret(volume);
    const secrets = await readSecret(client, ref, signal);
    return controller.expandVolume({ handle, size: { required } }, { secrets, signal });
  });
  const capacity = { storage: quantityOf(size) };
  await client.patch(VOLUMES, volume.metadata, { spec: { capacity } }, signal);

  const message = onNode ? 'The volume has grown. Its node finishes once a pod uses it.' : 'The volume has grown.';
  const others = claim.status?.conditions?.filter(({ type }) => type !== AWAITS_NODE) ?? [];
  const pending = { type: AWAITS_NODE, status: 'True', message, lastTransitionTime: new Date().toISOString() };
  const status = onNode ? { conditions: [...others, pending] } : { conditions: others, capacity };
  const { resourceVersion } = claim.metadata;
  await client.patchStatus(CLAIMS, claim.metadata, { metadata: { resourceVersion }, status }, signal);
  events.record(claim, 'Normal', onNode ? 'FileSystemResizeRequired' : 'VolumeResizeSuccessful', message);
}

import type { MergePatch, Stored } from '@hawser/kube';
import { formatSize, messageOf } from '@hawser/sdk';
import { CLAIMS, type Claim, type PersistentVolume, VOLUMES } from '../kinds.js';
import { isMarked, setMark } from '../metadata.js';
import { handleOf } from '../names.js';
import { oldRecordsOf } from '../takeover/known-records.js';
import { conditionOf } from './claim-conditions.js';
import { type ReconcileContext, withFailureEvent } from './context.js';
import { isFinal } from './failed-request.js';
import { PROVISIONER_SECRET } from './persistent-volume.js';
import { bytesOf, quantityOf } from './quantity.js';
import { resizeStatus, sizeToGrowTo } from './resize-status.js';
import { annotatedSecret, readSecret } from './secrets.js';

/** Without it, kubelet asks each node of a ReadWriteMany volume to grow it too. */
const NOT_ON_NODE = 'volume.kubernetes.io/node-expansion-not-required';

/** The standard resizer or a move may leave it on a PV until the filesystem has grown. A claim that binds the PV starts at that size. */
export const FORMER_SIZE = 'volume.alpha.kubernetes.io/pre-resize-capacity';

const AWAITS_NODE =
  'The volume has grown, and kubelet does the rest: under a running pod, or else at the next mount. ' +
  'If this stays while a pod runs, look for the condition NodeResizeError, or restart the pod.';

/** Grows the volume to what its claim asks, and then leaves the device and the filesystem to kubelet. */
export async function expand(
  context: ReconcileContext,
  seen: Stored<Claim>,
  volume: Stored<PersistentVolume>,
  signal: AbortSignal,
): Promise<void> {
  const { adoptions, client, controller, events } = context;
  const handle = handleOf(volume);
  const wanted = sizeToGrowTo(seen, volume);
  if (isMarked(volume, FORMER_SIZE) && bytesOf(seen.status?.capacity) >= bytesOf(volume.spec?.capacity))
    await setMark(client, VOLUMES, volume, { name: FORMER_SIZE, present: false }, signal);
  if (handle === undefined || wanted === undefined) return;

  // The pending condition points to kubelet's error, so that stays while the same size is tried again.
  const isRetry = wanted === bytesOf(seen.status?.allocatedResources);
  const NodeResizeError = isRetry ? conditionOf(seen, 'NodeResizeError')?.message : undefined;

  let claim = seen;
  const update = async (status: MergePatch<Claim['status']>, notOnNode = false): Promise<void> => {
    const annotations = { [NOT_ON_NODE]: notOnNode ? 'true' : null };
    const metadata = { resourceVersion: claim.metadata.resourceVersion, annotations };
    claim = await client.patchStatus(CLAIMS, claim.metadata, { metadata, status }, signal);
  };

  const { size, onNode } = await withFailureEvent(context, claim, 'VolumeResizeFailed', async () => {
    const ref =
      volume.spec?.csi?.controllerExpandSecretRef ??
      annotatedSecret(volume, PROVISIONER_SECRET) ??
      adoptions?.describe(volume)?.secret;
    const driver = await adoptions?.volume(volume, signal);
    const caller = { secrets: await readSecret(client, ref, signal), signal, driver };
    // An attempt that failed may still have grown the volume, so quota is given back only down to its real size.
    const isLowered = wanted < bytesOf(claim.status?.allocatedResources);
    const required = isLowered ? Math.max(wanted, (await controller.getVolume({ handle }, caller)).size) : wanted;

    const Resizing = `Growing volume ${volume.metadata.name} to ${formatSize(required)}.`;
    const ControllerResizeError = conditionOf(claim, 'ControllerResizeError')?.message;
    await update({
      ...resizeStatus(claim, 'ControllerResizeInProgress', { Resizing, ControllerResizeError, NodeResizeError }),
      allocatedResources: { storage: quantityOf(required) },
    });
    events.record(claim, 'Normal', 'Resizing', Resizing);
    const grown = await controller
      .expandVolume({ handle, size: { required } }, caller)
      .catch(async (error: unknown) => {
        const state = isFinal(error) ? 'ControllerResizeInfeasible' : 'ControllerResizeInProgress';
        await update(resizeStatus(claim, state, { Resizing, ControllerResizeError: messageOf(error) }));
        throw error;
      });
    if (driver !== undefined) await oldRecordsOf(driver)?.expanded(client, handle, grown.size, signal);
    // Not the size after rounding. kubelet takes `allocatedResources` for the size that it has reached, and would retry
    // without end while the PV has more.
    return { size: required, onNode: grown.onNode };
  });

  const capacity = { storage: quantityOf(size) };
  await client.patch(VOLUMES, volume.metadata, { spec: { capacity } }, signal);
  if (onNode) {
    await update(resizeStatus(claim, 'NodeResizePending', { FileSystemResizePending: AWAITS_NODE, NodeResizeError }));
    events.record(claim, 'Normal', 'FileSystemResizeRequired', AWAITS_NODE);
  } else {
    await update({ ...resizeStatus(claim, undefined, {}), capacity }, true);
    events.record(claim, 'Normal', 'VolumeResizeSuccessful', 'The volume has grown.');
  }
}

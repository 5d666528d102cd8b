import type { Stored } from '@hawser/kube';
import { InUse, toHawserError } from '@hawser/sdk';
import { boundClaimOf } from '../claim-users.js';
import { type PersistentVolume, VOLUMES } from '../kinds.js';
import { isDeleting, removeFinalizers, setFinalizer } from '../metadata.js';
import { type BackendNames, frontEndOf, handleOf, isTakenOver } from '../names.js';
import { attacherFinalizer } from './attachments.js';
import { type ReconcileContext, withFailureEvent } from './context.js';
import { DELETION_FINALIZER, PROVISIONED_BY, PROVISIONER_SECRET } from './persistent-volume.js';
import { type Removal, removeWithSecret } from './removal.js';

/** The standard provisioner's, on the PVs that it made. */
const STANDARD_FINALIZER = 'external-provisioner.volume.kubernetes.io/finalizer';
const DELETION_FINALIZERS = [DELETION_FINALIZER, STANDARD_FINALIZER];

/** A claim goes as soon as its pods have, which is before kubelet has unmounted. Only a longer wait is a failure. */
const UNMOUNT_GRACE_MS = 5 * 60_000;

/** `delete` the volume now, `guard` the PV with a finalizer until its volume is deleted, or `leave` the volume alone. */
function actionFor({ adoptions, engine }: ReconcileContext, volume: PersistentVolume): 'delete' | 'guard' | 'leave' {
  const { metadata, spec, status } = volume;
  const ours =
    frontEndOf(engine, metadata?.annotations?.[PROVISIONED_BY]) !== undefined && !adoptions?.isStatic(volume);
  if (!ours || spec?.persistentVolumeReclaimPolicy !== 'Delete') return 'leave';
  // The phase stays `Released` for a while after an administrator removes the claim's uid to bind the PV again.
  if (spec.claimRef?.uid === undefined) return isDeleting(volume) ? 'leave' : 'guard';
  return status?.phase === 'Released' ? 'delete' : 'guard';
}

function attacherFinalizerOf(backend: BackendNames, { spec }: PersistentVolume): string {
  return attacherFinalizer(spec?.csi?.driver ?? backend.driverName);
}

/** A PV also stays `Released` for a while after an administrator points it at another claim. */
export async function boundClaimExists(
  { client }: ReconcileContext,
  volume: PersistentVolume,
  signal: AbortSignal,
): Promise<boolean> {
  return (await boundClaimOf(client, volume, signal)) !== undefined;
}

/**
 * Applies a PV's reclaim policy. `attachedTo` is a node that has a VolumeAttachment for it. If the volume has to be waited
 * for, this returns how many milliseconds from now to try again.
 */
export async function reclaim(
  context: ReconcileContext,
  seen: Stored<PersistentVolume>,
  attachedTo: string | undefined,
  signal: AbortSignal,
): Promise<number | undefined> {
  const { client, engine } = context;
  const action = actionFor(context, seen);
  if (action === 'delete') return deleteVolume(context, seen, attachedTo, signal);
  if (action === 'leave') {
    // Another provisioner may make PVs for this driver, and guard them with the standard finalizer.
    const provisioner = seen.metadata.annotations?.[PROVISIONED_BY];
    const guards = provisioner && !frontEndOf(engine, provisioner) ? [DELETION_FINALIZER] : DELETION_FINALIZERS;
    const detached = isDeleting(seen) && attachedTo === undefined ? [attacherFinalizerOf(engine, seen)] : [];
    await removeFinalizers(client, VOLUMES, seen, [...guards, ...detached], signal);
  } else if (!isDeleting(seen)) {
    // An old driver may get its PVs back, and would never remove Hawser's.
    const name = isTakenOver(engine, seen.spec?.csi?.driver) ? STANDARD_FINALIZER : DELETION_FINALIZER;
    await setFinalizer(client, VOLUMES, seen, { name, present: true }, signal);
  }
  return undefined;
}

async function deleteVolume(
  context: ReconcileContext,
  seen: Stored<PersistentVolume>,
  attachedTo: string | undefined,
  signal: AbortSignal,
): Promise<number | undefined> {
  const { adoptions, client, controller, engine, events } = context;
  // The policy may have been changed to Retain since the watch last reported it.
  const volume = await client.get(VOLUMES, seen.metadata, signal);
  const handle = volume && handleOf(volume);
  if (!volume || handle === undefined || actionFor(context, volume) !== 'delete') return undefined;
  if (await boundClaimExists(context, volume, signal)) return undefined;

  const foreign = adoptions?.describe(volume);
  const removal: Removal = {
    resource: VOLUMES,
    object: volume,
    secretStem: PROVISIONER_SECRET,
    find: (caller) => controller.getVolume({ handle }, caller),
    remove: (caller) => controller.deleteVolume({ handle }, caller),
    ...(foreign && adoptions?.removalOf(foreign)),
  };
  const releasedMs = Date.now() - Date.parse(volume.status?.lastPhaseTransitionTime ?? '1970');
  const deleted = await withFailureEvent(context, volume, 'VolumeFailedDelete', async () => {
    try {
      // A grant can be withdrawn only while its volume exists.
      if (attachedTo !== undefined)
        throw new InUse(`The volume is still attached to node ${attachedTo}. Its VolumeAttachment says why.`);
      return await removeWithSecret(client, removal, signal);
    } catch (error) {
      if (toHawserError(error).code === 'InUse' && releasedMs < UNMOUNT_GRACE_MS) return undefined;
      throw error;
    }
  });
  if (!deleted) {
    events.record(volume, 'Normal', 'VolumeDeletePending', 'The volume will be deleted once its node has released it.');
    return Math.min(Math.max(releasedMs / 2, 500), 30_000);
  }
  const guards = [...DELETION_FINALIZERS, attacherFinalizerOf(engine, volume)];
  await removeFinalizers(client, VOLUMES, deleted, guards, signal);
  await client.delete(VOLUMES, { name: volume.metadata.name, uid: volume.metadata.uid }, signal);
  return undefined;
}

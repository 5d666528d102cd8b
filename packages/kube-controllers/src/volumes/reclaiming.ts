import type { Stored } from '@hawser/kube';
import { CLAIMS, type PersistentVolume, VOLUMES } from '../kinds.js';
import { isDeleting, setFinalizer } from '../metadata.js';
import { frontEndOf, handleOf } from '../names.js';
import { type ReconcileContext, withFailureEvent } from './context.js';
import { DELETION_FINALIZER, PROVISIONED_BY, provisionerSecret } from './persistent-volume.js';
import { readSecret } from './secrets.js';

/** `delete` the volume now, `guard` the PV with a finalizer until its volume is deleted, or `leave` the volume alone. */
function actionFor(backend: string, volume: PersistentVolume): 'delete' | 'guard' | 'leave' {
  const { metadata, spec, status } = volume;
  const ours = frontEndOf(backend, metadata?.annotations?.[PROVISIONED_BY]) !== undefined;
  if (!ours || spec?.persistentVolumeReclaimPolicy !== 'Delete') return 'leave';
  // The phase stays `Released` for a while after an administrator removes the claim's uid to bind the PV again.
  if (spec.claimRef?.uid === undefined) return isDeleting(volume) ? 'leave' : 'guard';
  return status?.phase === 'Released' ? 'delete' : 'guard';
}

/** A PV also stays `Released` for a while after an administrator points it at another claim. */
export async function boundClaimExists(
  { client }: ReconcileContext,
  { spec }: PersistentVolume,
  signal: AbortSignal,
): Promise<boolean> {
  const { name, namespace, uid } = spec?.claimRef ?? {};
  const claim = name === undefined ? undefined : await client.get(CLAIMS, { name, namespace }, signal);
  return claim !== undefined && claim.metadata.uid === uid;
}

/** Applies a PV's reclaim policy. */
export async function reclaim(
  context: ReconcileContext,
  seen: Stored<PersistentVolume>,
  signal: AbortSignal,
): Promise<void> {
  const { client, controller, engine } = context;
  const action = actionFor(engine.name, seen);
  if (action === 'guard' && isDeleting(seen)) return;
  if (action !== 'delete')
    return setFinalizer(client, VOLUMES, seen, { name: DELETION_FINALIZER, present: action === 'guard' }, signal);

  // The policy may have been changed to Retain since the watch last reported it.
  const volume = await client.get(VOLUMES, seen.metadata, signal);
  const handle = volume && handleOf(volume);
  if (!volume || handle === undefined || actionFor(engine.name, volume) !== 'delete') return;
  if (await boundClaimExists(context, volume, signal)) return;
  await withFailureEvent(context, volume, 'VolumeFailedDelete', async () => {
    const secrets = await readSecret(client, provisionerSecret(volume), signal);
    await controller.deleteVolume({ handle }, { secrets, signal });
  });
  await setFinalizer(client, VOLUMES, volume, { name: DELETION_FINALIZER, present: false }, signal);
  await client.delete(VOLUMES, { name: volume.metadata.name, uid: volume.metadata.uid }, signal);
}

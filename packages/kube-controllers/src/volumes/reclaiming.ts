import type { Stored } from '@hawser/kube';
import { CLAIMS, type PersistentVolume, VOLUMES } from '../kinds.js';
import { isDeleting, setFinalizer } from '../metadata.js';
import { frontEndOf, handleOf } from '../names.js';
import { type Context, explained } from './context.js';
import { DELETION_FINALIZER, PROVISIONED_BY, provisionerSecret } from './persistent-volume.js';
import { readSecret } from './secrets.js';

/** `delete` the volume, `guard` a PV whose volume will be deleted some day, or `leave` the volume alone. */
function fateOf(backend: string, volume: PersistentVolume): 'delete' | 'guard' | 'leave' {
  const { metadata, spec, status } = volume;
  const ours = frontEndOf(backend, metadata?.annotations?.[PROVISIONED_BY]) !== undefined;
  if (!ours || spec?.persistentVolumeReclaimPolicy !== 'Delete') return 'leave';
  // The phase lags behind an administrator who takes the claim's uid off to bind the PV again.
  if (spec.claimRef?.uid === undefined) return isDeleting(volume) ? 'leave' : 'guard';
  return status?.phase === 'Released' ? 'delete' : 'guard';
}

/** `Released` also lags behind an administrator who points the PV at another claim. */
export async function claimLives(
  { client }: Context,
  { spec }: PersistentVolume,
  signal: AbortSignal,
): Promise<boolean> {
  const { name, namespace, uid } = spec?.claimRef ?? {};
  const claim = name === undefined ? undefined : await client.get(CLAIMS, { name, namespace }, signal);
  return claim !== undefined && claim.metadata.uid === uid;
}

/** Carries out a PV's reclaim policy. */
export async function reclaim(context: Context, seen: Stored<PersistentVolume>, signal: AbortSignal): Promise<void> {
  const { client, controller, engine } = context;
  const fate = fateOf(engine.name, seen);
  if (fate === 'guard' && isDeleting(seen)) return;
  if (fate !== 'delete')
    return setFinalizer(client, VOLUMES, seen, { name: DELETION_FINALIZER, present: fate === 'guard' }, signal);

  // The policy may have been changed to Retain since the watch last heard.
  const volume = await client.get(VOLUMES, seen.metadata, signal);
  const handle = volume && handleOf(volume);
  if (!volume || handle === undefined || fateOf(engine.name, volume) !== 'delete') return;
  if (await claimLives(context, volume, signal)) return;
  await explained(context, volume, 'VolumeFailedDelete', async () => {
    const secrets = await readSecret(client, provisionerSecret(volume), signal);
    await controller.deleteVolume({ handle }, { secrets, signal });
  });
  await setFinalizer(client, VOLUMES, volume, { name: DELETION_FINALIZER, present: false }, signal);
  await client.delete(VOLUMES, { name: volume.metadata.name, uid: volume.metadata.uid }, signal);
}

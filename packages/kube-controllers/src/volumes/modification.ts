import type { MergePatch, Stored } from '@hawser/kube';
import { CLAIMS, type Claim, type PersistentVolume, VOLUMES } from '../kinds.js';
import { handleOf } from '../names.js';
import { mutableParametersOf } from './attributes-class.js';
import { type ReconcileContext, withFailureEvent } from './context.js';
import { failedStatus, inProgressStatus, modifyStateOf, nextModifyStep, settledStatus } from './modify-status.js';
import { MODIFY_SECRET, PROVISIONER_SECRET } from './persistent-volume.js';
import { annotatedSecret, readSecret } from './secrets.js';

/** Gives the volume the VolumeAttributesClass that its claim names. */
export async function modify(
  context: ReconcileContext,
  seen: Stored<Claim>,
  volume: Stored<PersistentVolume>,
  signal: AbortSignal,
): Promise<void> {
  const { client, events } = context;
  const handle = handleOf(volume);
  if (handle === undefined || !nextModifyStep(seen, volume)) return;
  // The watch may lag behind the controller's own writes, and a stale target would undo a later one.
  const claim = await client.get(CLAIMS, seen.metadata, signal);
  const step = claim && nextModifyStep(claim, volume);
  if (!claim || !step) return;
  if (step.action === 'apply') {
    const change = { claim, volume, handle, target: step.target };
    return withFailureEvent(context, claim, 'VolumeModifyFailed', () => apply(context, change, signal));
  }
  await setStatus(context, claim, settledStatus(claim), signal);
  events.record(claim, 'Normal', 'VolumeModifyCanceled', 'The change of class is cancelled.');
}

interface Change {
  readonly claim: Stored<Claim>;
  readonly volume: Stored<PersistentVolume>;
  readonly handle: string;
  /** The name of the class. */
  readonly target: string;
}

async function apply(context: ReconcileContext, change: Change, signal: AbortSignal): Promise<void> {
  const { adoptions, client, controller, events } = context;
  const { volume, handle, target } = change;
  let { claim } = change;
  const state = modifyStateOf(claim, target);
  const recordFailure =
    (begun: boolean) =>
    async (error: unknown): Promise<never> => {
      await setStatus(context, claim, failedStatus(claim, target, error, begun), signal);
      throw error;
    };

  const csi = volume.spec?.csi;
  const ref =
    annotatedSecret(volume, MODIFY_SECRET) ??
    csi?.controllerExpandSecretRef ??
    annotatedSecret(volume, PROVISIONER_SECRET) ??
    adoptions?.describe(volume)?.secret;
  const [parameters, secrets, driver] = await Promise.all([
    mutableParametersOf(context, target, csi ? 'csi' : 'flex', signal),
    readSecret(client, ref, signal),
    adoptions?.volume(volume, signal),
  ]).catch(recordFailure(state === 'InProgress'));

  // A class that was refused stays `Infeasible` while it is tried again, so that its claim shows one steady state.
  if (state !== 'InProgress' && state !== 'Infeasible') {
    claim = await setStatus(context, claim, inProgressStatus(claim, target), signal);
    events.record(claim, 'Normal', 'VolumeModify', `Applying the class ${target} to volume ${volume.metadata.name}.`);
  }
  const { unenforced } = await controller
    .modifyVolume({ handle, parameters }, { secrets, signal, driver })
    .catch(recordFailure(true));

  // The PV comes first, since nothing is tried again once the claim shows the class.
  await client.patch(VOLUMES, volume.metadata, { spec: { volumeAttributesClassName: target } }, signal);
  await setStatus(context, claim, { ...settledStatus(claim), currentVolumeAttributesClassName: target }, signal);
  events.record(claim, 'Normal', 'VolumeModifySuccessful', `The volume has the class ${target}.`);
  if (unenforced !== undefined) events.record(claim, 'Warning', 'VolumeLimitsNotEnforced', unenforced);
}

function setStatus(
  { client }: ReconcileContext,
  { metadata }: Stored<Claim>,
  status: MergePatch<Claim['status']>,
  signal: AbortSignal,
): Promise<Stored<Claim>> {
  return client.patchStatus(
    CLAIMS,
    metadata,
    { metadata: { resourceVersion: metadata.resourceVersion }, status },
    signal,
  );
}

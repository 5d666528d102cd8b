import { NotFound, messageOf } from '@hawser/sdk';
import type { AccessMode, Usage } from '@hawser/sdk/engine';
import { ATTACHMENTS, type PersistentVolume, VOLUMES, type VolumeAttachment } from '../kinds.js';
import { isDeleting, removeFinalizers } from '../metadata.js';
import { frontEndOf } from '../names.js';
import type { ReconcileContext } from './context.js';
import { type Removal, removeWithSecret } from './removal.js';
import { readSecret, secretAnnotations } from './secrets.js';

const FINALIZER = 'hawser.dev/withdraw';

// A VolumeAttachment notes the volume's handle and Secret, since its PV may be gone by the time that the grant is withdrawn.
const HANDLE = 'hawser.dev/handle';
const SECRET = 'hawser.dev/secret';

/** kubelet mounts a PV in its first access mode. */
const MODES: readonly AccessMode[] = ['ReadWriteOnce', 'ReadWriteOncePod', 'ReadOnlyMany', 'ReadWriteMany'];

/** The standard attacher puts this on the VolumeAttachments that it serves, and on their PVs. */
export function attacherFinalizer(driver: string): string {
  return `external-attacher/${driver.replace(/[^a-zA-Z0-9-]/g, '-')}`;
}

/** Whether `reconcileAttachment` has nothing to do. */
export function isAttachmentSettled(attachment: VolumeAttachment): boolean {
  return !isDeleting(attachment) && attachment.status?.attached === true;
}

/** Grants a node access to a volume while its VolumeAttachment exists. kubelet shows the errors on the pod. */
export async function reconcileAttachment(context: ReconcileContext, name: string, signal: AbortSignal): Promise<void> {
  const { adoptions, client, controller, engine } = context;
  const attachment = await client.get(ATTACHMENTS, { name }, signal);
  if (!attachment || frontEndOf(engine, attachment.spec.attacher) !== 'csi') return;
  const { metadata, spec } = attachment;
  const detaching = isDeleting(attachment);
  const guards = [FINALIZER, attacherFinalizer(spec.attacher)];
  if (detaching ? !guards.some((guard) => metadata.finalizers?.includes(guard)) : attachment.status?.attached) return;
  const { nodeName: node, source } = spec;
  const driver = adoptions?.oldDriver(spec.attacher);
  // An old driver may get it back. Its attacher never removes Hawser's finalizer, nor its own if it has nothing to detach.
  const needsGuard = driver === undefined || engine.abilities.grants;
  if (detaching && !needsGuard) return removeFinalizers(client, ATTACHMENTS, attachment, guards, signal);
  try {
    const volume = await client.get(VOLUMES, { name: source.persistentVolumeName ?? '' }, signal);
    const csi = volume?.spec?.csi;
    const handle = metadata.annotations?.[HANDLE] ?? csi?.volumeHandle;
    if (handle === undefined) throw new NotFound(`There is no CSI volume ${source.persistentVolumeName ?? ''}.`);
    const secretRef = csi?.controllerPublishSecretRef ?? (volume && adoptions?.describe(volume)?.secret);
    if (detaching) {
      const removal: Removal = {
        resource: ATTACHMENTS,
        object: attachment,
        secretStem: SECRET,
        defaultSecret: secretRef,
        // Unlike `getVolume`, this looks where `withdraw` does: among the static volumes too.
        find: (caller) => controller.validateVolume({ handle, usages: [] }, { ...caller, driver }),
        remove: (caller) => controller.withdraw({ handle, node }, { ...caller, driver }),
      };
      await removeFinalizers(client, ATTACHMENTS, await removeWithSecret(client, removal, signal), guards, signal);
      return;
    }
    if (volume && adoptions) {
      await adoptions.volume(volume, signal);
      // The stage that follows takes the policy that it finds. A refusal is shown on the PV.
      await adoptions.applyFailover(volume, signal).catch(() => undefined);
    }
    const caller = { signal, driver, secrets: await readSecret(client, secretRef, signal) };
    if (needsGuard) {
      const guard = driver === undefined ? FINALIZER : attacherFinalizer(driver);
      const finalizers = [...new Set([...(metadata.finalizers ?? []), guard])];
      const annotations = { [HANDLE]: handle, ...secretAnnotations(SECRET, secretRef) };
      const marks = { resourceVersion: metadata.resourceVersion, finalizers, annotations };
      await client.patch(ATTACHMENTS, metadata, { metadata: marks }, signal);
    }
    const request = { handle, node, usage: usageOf(volume), attributes: csi?.volumeAttributes };
    const status = { attached: true, attachmentMetadata: await controller.grant(request, caller), attachError: null };
    await client.patchStatus(ATTACHMENTS, metadata, { status }, signal);
  } catch (error) {
    const failure = { message: messageOf(error).slice(0, 1000), time: new Date().toISOString() };
    const status = detaching ? { detachError: failure } : { attachError: failure };
    await client.patchStatus(ATTACHMENTS, metadata, { status }, signal);
    throw error;
  }
}

function usageOf({ spec }: PersistentVolume = {}): Usage {
  const mode = MODES.find((known) => known === spec?.accessModes?.[0]) ?? 'ReadWriteOnce';
  return { mode, block: spec?.volumeMode === 'Block', fsType: spec?.csi?.fsType, mountFlags: spec?.mountOptions };
}

import { NotFound, messageOf } from '@hawser/sdk';
import type { AccessMode, Usage } from '@hawser/sdk/engine';
import { ATTACHMENTS, type PersistentVolume, VOLUMES } from '../kinds.js';
import { isDeleting, removeFinalizers } from '../metadata.js';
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

/** Grants a node access to a volume while its VolumeAttachment exists. kubelet shows the errors on the pod. */
export async function reconcileAttachment(context: ReconcileContext, name: string, signal: AbortSignal): Promise<void> {
  const { client, controller, engine } = context;
  const attachment = await client.get(ATTACHMENTS, { name }, signal);
  if (attachment?.spec.attacher !== engine.driverName) return;
  const { metadata, spec } = attachment;
  const detaching = isDeleting(attachment);
  const guards = [FINALIZER, attacherFinalizer(engine.driverName)];
  if (detaching ? !guards.some((guard) => metadata.finalizers?.includes(guard)) : attachment.status?.attached) return;
  const { nodeName: node, source } = spec;
  try {
    const volume = await client.get(VOLUMES, { name: source.persistentVolumeName ?? '' }, signal);
    const csi = volume?.spec?.csi;
    const handle = metadata.annotations?.[HANDLE] ?? csi?.volumeHandle;
    if (handle === undefined) throw new NotFound(`There is no CSI volume ${source.persistentVolumeName ?? ''}.`);
    const secretRef = csi?.controllerPublishSecretRef;
    if (detaching) {
      const removal: Removal = {
        resource: ATTACHMENTS,
        object: attachment,
        secretStem: SECRET,
        defaultSecret: secretRef,
        // Unlike `getVolume`, this looks where `withdraw` does: among the static volumes too.
        find: (caller) => controller.validateVolume({ handle, usages: [] }, caller),
        remove: (caller) => controller.withdraw({ handle, node }, caller),
      };
      await removeFinalizers(client, ATTACHMENTS, await removeWithSecret(client, removal, signal), guards, signal);
      return;
    }
    const caller = { signal, secrets: await readSecret(client, secretRef, signal) };
    const finalizers = [...new Set([...(metadata.finalizers ?? []), FINALIZER])];
    const annotations = { [HANDLE]: handle, ...secretAnnotations(SECRET, secretRef) };
    const marks = { resourceVersion: metadata.resourceVersion, finalizers, annotations };
    await client.patch(ATTACHMENTS, metadata, { metadata: marks }, signal);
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

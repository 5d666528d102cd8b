import type { Resource } from '@hawser/kube';
import type { GroupSnapshotContent } from '../kinds.js';
import { isDeleting, removeFinalizers } from '../metadata.js';
import type { ReconcileContext } from './context.js';

const FINALIZER = 'groupsnapshot.storage.kubernetes.io/volumegroupsnapshotcontent-bound-protection';
const REFUSAL = 'Hawser cannot take group snapshots. Delete this one, and take a VolumeSnapshot of each claim.';

/**
 * Refuses a VolumeGroupSnapshotContent. The standard snapshot controller copies the error to the VolumeGroupSnapshot, and
 * keeps that, and so its namespace, until the driver has removed the content's finalizer.
 */
export async function refuseGroupSnapshot(
  { client, engine, events }: ReconcileContext,
  name: string,
  signal: AbortSignal,
  resource: Resource<GroupSnapshotContent>,
): Promise<void> {
  const content = await client.get(resource, { name }, signal);
  if (content?.spec.driver !== engine.driverName) return;
  if (isDeleting(content)) return removeFinalizers(client, resource, content, [FINALIZER], signal);
  if (content.status?.error?.message === REFUSAL) return;
  const status = { readyToUse: false, error: { message: REFUSAL, time: new Date().toISOString() } };
  await client.patchStatus(resource, content.metadata, { status }, signal);
  events.record(content, 'Warning', 'GroupSnapshotCreationFailed', REFUSAL);
}

import type { Stored } from '@hawser/kube';
import { Unavailable, messageOf } from '@hawser/sdk';
import { type Caller, type SnapshotInfo, driverName } from '@hawser/sdk/engine';
import { SNAPSHOT_CLASSES, SNAPSHOT_CONTENTS, type SnapshotContent } from '../kinds.js';
import { isDeleting, setFinalizer } from '../metadata.js';
import { type ReconcileContext, withFailureEvent } from './context.js';
import { noAttemptCreated } from './failed-request.js';
import { readSecret } from './secrets.js';

// The standard snapshot controller and a driver coordinate through these.
const PREFIX = 'snapshot.storage.kubernetes.io';
const FINALIZER = `${PREFIX}/volumesnapshotcontent-bound-protection`;
const BEING_CREATED = `${PREFIX}/volumesnapshot-being-created`;
const BEING_DELETED = `${PREFIX}/volumesnapshot-being-deleted`;

type Content = Stored<SnapshotContent>;

/** Creates or deletes the snapshot of one VolumeSnapshotContent, as the standard CSI sidecar would. */
export async function reconcileSnapshot(context: ReconcileContext, name: string, signal: AbortSignal): Promise<void> {
  const { client, engine } = context;
  const content = await client.get(SNAPSHOT_CONTENTS, { name }, signal);
  if (content?.spec.driver !== driverName(engine.name, 'csi')) return;
  const { annotations = {} } = content.metadata;
  const unclaimed = content.spec.source.snapshotHandle !== undefined && !content.spec.volumeSnapshotRef.uid;
  const unwanted = isDeleting(content) && (unclaimed || BEING_DELETED in annotations);
  // A snapshot that may have been taken is finished first, since deleting it needs its handle.
  if (unwanted && !(BEING_CREATED in annotations)) {
    await withFailureEvent(context, content, 'SnapshotDeleteError', () => remove(context, content, signal));
  } else if (content.status?.readyToUse) {
    await markCreating(context, content, false, signal);
  } else {
    await withFailureEvent(context, content, 'SnapshotCreationFailed', () => complete(context, content, signal));
  }
}

async function complete(context: ReconcileContext, content: Content, signal: AbortSignal): Promise<void> {
  const { client, events } = context;
  const { metadata } = content;
  try {
    const { handle, size, createdAt } = await take(context, content, signal);
    const status = { snapshotHandle: handle, restoreSize: size, creationTime: Date.parse(createdAt) * 1e6 };
    await client.patchStatus(
      SNAPSHOT_CONTENTS,
      metadata,
      { status: { ...status, readyToUse: true, error: null } },
      signal,
    );
    events.record(content, 'Normal', 'SnapshotReady', `Snapshot ${handle} is ready.`);
  } catch (error) {
    const status = { readyToUse: false, error: { message: messageOf(error), time: new Date().toISOString() } };
    await client.patchStatus(SNAPSHOT_CONTENTS, metadata, { status }, signal);
    throw error;
  }
}

async function take(context: ReconcileContext, content: Content, signal: AbortSignal): Promise<SnapshotInfo> {
  const { client, controller } = context;
  const { source, volumeSnapshotClassName: className, volumeSnapshotRef } = content.spec;
  const caller = await callerOf(context, content, signal);
  if (source.volumeHandle === undefined) return controller.getSnapshot({ handle: source.snapshotHandle ?? '' }, caller);

  const snapshotClass = className ? await client.get(SNAPSHOT_CLASSES, { name: className }, signal) : undefined;
  if (className && !snapshotClass) throw new Unavailable(`The VolumeSnapshotClass ${className} does not exist.`);
  const resumed = BEING_CREATED in (content.metadata.annotations ?? {});
  const marked = await markCreating(context, content, true, signal);
  const name = `snapshot-${volumeSnapshotRef.uid ?? content.metadata.uid}`;
  const parameters = snapshotClass?.parameters;
  try {
    return await controller.createSnapshot({ name, volume: source.volumeHandle, parameters }, caller);
  } catch (error) {
    const volume = { kind: 'volume', handle: source.volumeHandle } as const;
    const failed = { kind: 'snapshot', name, source: volume, resumed, error } as const;
    if (await noAttemptCreated(controller, failed, caller)) await markCreating(context, marked, false, signal);
    throw error;
  }
}

async function remove(context: ReconcileContext, content: Content, signal: AbortSignal): Promise<void> {
  const handle = content.status?.snapshotHandle ?? content.spec.source.snapshotHandle;
  if (handle !== undefined && content.spec.deletionPolicy === 'Delete')
    await context.controller.deleteSnapshot({ handle }, await callerOf(context, content, signal));
  await setFinalizer(context.client, SNAPSHOT_CONTENTS, content, { name: FINALIZER, present: false }, signal);
}

async function markCreating(
  { client }: ReconcileContext,
  content: Content,
  on: boolean,
  signal: AbortSignal,
): Promise<Content> {
  if (BEING_CREATED in (content.metadata.annotations ?? {}) === on) return content;
  const metadata = { annotations: { [BEING_CREATED]: on ? 'yes' : null } };
  return client.patch(SNAPSHOT_CONTENTS, content.metadata, { metadata }, signal);
}

/** The snapshot controller fills in the class's secret templates, and writes the result in these annotations. */
async function callerOf({ client }: ReconcileContext, { metadata }: Content, signal: AbortSignal): Promise<Caller> {
  const [name, namespace] = ['name', 'namespace'].map(
    (part) => metadata.annotations?.[`${PREFIX}/deletion-secret-${part}`],
  );
  return { signal, secrets: await readSecret(client, { name, namespace }, signal) };
}

import type { KubeObject, Resource, Stored } from '@hawser/kube';
import { Refused, toHawserError } from '@hawser/sdk';
import { type ClassParameters, type GroupSnapshotInfo, groupSnapshotHandle } from '@hawser/sdk/engine';
import { GROUP_SNAPSHOT_CLASSES, GROUP_SNAPSHOT_CONTENTS, type GroupSnapshotContent } from '../kinds.js';
import { isDeleting, isMarked, removeFinalizers, setFinalizer, setMark } from '../metadata.js';
import { checkSnapshotClassKeys } from './class-keys.js';
import { type ReconcileContext, withFailureEvent } from './context.js';
import { type Removal, removeWithSecret } from './removal.js';
import { annotatedSecret, groupGetSecretRef, readSecret } from './secrets.js';
import { getServed } from './served-version.js';
import { errorStatus, groupStatus } from './snapshot-status.js';

// The standard snapshot controller and a driver coordinate through these.
const PREFIX = 'groupsnapshot.storage.kubernetes.io';
const FINALIZER = `${PREFIX}/volumegroupsnapshotcontent-bound-protection`;
const BEING_CREATED = `${PREFIX}/volumegroupsnapshot-being-created`;
const BEING_DELETED = `${PREFIX}/volumegroupsnapshot-being-deleted`;
const SECRET = `${PREFIX}/deletion-secret`;

/** An attempt may freeze its volumes for seconds, so a group that keeps failing is tried seldom. */
export const GROUP_RETRY = { maxRetryMs: 5 * 60_000 };

type Content = Stored<GroupSnapshotContent>;

/** A content, and the version in which it was read. */
interface Group {
  readonly content: Content;
  readonly resource: Resource<GroupSnapshotContent>;
}

/**
 * Creates or deletes the snapshots of one VolumeGroupSnapshotContent, as the standard CSI sidecar would. The snapshot
 * controller makes a VolumeSnapshot and a VolumeSnapshotContent for each member.
 */
export async function reconcileGroupSnapshot(
  context: ReconcileContext,
  name: string,
  signal: AbortSignal,
): Promise<void> {
  const { client, engine } = context;
  // The version is chosen anew each time. Once the CRDs are upgraded, a v1beta1 status may be dropped on its way in.
  const { resource, object: content } = await getServed(client, GROUP_SNAPSHOT_CONTENTS, name, signal);
  if (content?.spec.driver !== engine.driverName) return;
  const group = { content, resource };
  const { source, volumeGroupSnapshotRef } = content.spec;
  const unclaimed = source.groupSnapshotHandles !== undefined && !volumeGroupSnapshotRef.uid;
  if (isDeleting(content) && (unclaimed || isMarked(content, BEING_DELETED))) {
    await withFailureEvent(context, content, 'GroupSnapshotDeleteError', () => remove(context, group, signal));
  } else if (content.status?.readyToUse) {
    await setMark(client, resource, content, { name: BEING_CREATED, present: false }, signal);
  } else {
    // The snapshot controller adds it too, but later. A content that was deleted before then would leak its snapshots.
    if (source.volumeHandles && !isDeleting(content))
      await setFinalizer(client, resource, content, { name: FINALIZER, present: true }, signal);
    await withFailureEvent(context, content, 'GroupSnapshotCreationFailed', () => complete(context, group, signal));
  }
}

async function complete(context: ReconcileContext, group: Group, signal: AbortSignal): Promise<void> {
  const { client, events } = context;
  const { content, resource } = group;
  try {
    const info = (await lookUp(context, content, signal)) ?? (await take(context, group, signal));
    await client.patchStatus(resource, content.metadata, { status: groupStatus(resource.apiVersion, info) }, signal);
    events.record(content, 'Normal', 'GroupSnapshotReady', `Group snapshot ${info.handle} is ready.`);
  } catch (error) {
    await client.patchStatus(resource, content.metadata, { status: errorStatus(error) }, signal);
    throw error;
  }
}

async function take(
  context: ReconcileContext,
  { content, resource }: Group,
  signal: AbortSignal,
): Promise<GroupSnapshotInfo> {
  const { client, controller } = context;
  const secrets = await readSecret(client, annotatedSecret(content, SECRET), signal);
  const parameters = await parametersOf(context, content, signal);
  if (!parameters)
    throw new Refused(
      `The VolumeGroupSnapshotClass ${content.spec.volumeGroupSnapshotClassName ?? ''} does not exist.`,
    );
  checkSnapshotClassKeys(parameters);
  const mark = (object: Stored<KubeObject>, present: boolean): Promise<Stored<KubeObject>> =>
    setMark(client, resource, object, { name: BEING_CREATED, present }, signal);
  const marked = await mark(content, true);
  try {
    const request = { name: groupNameOf(content), volumes: content.spec.source.volumeHandles ?? [], parameters };
    return await controller.createGroupSnapshot(request, { secrets, signal });
  } catch (error) {
    if (!isMarked(content, BEING_CREATED) && toHawserError(error).nothingCreated) await mark(marked, false);
    throw error;
  }
}

/** For a content that an administrator wrote, to name a group that exists. Returns `undefined` for any other. */
async function lookUp(
  context: ReconcileContext,
  content: Content,
  signal: AbortSignal,
): Promise<GroupSnapshotInfo | undefined> {
  const named = content.spec.source.groupSnapshotHandles;
  if (!named) return undefined;
  const parameters = (await parametersOf(context, content, signal)) ?? {};
  const ref = groupGetSecretRef(parameters, content.metadata.name) ?? annotatedSecret(content, SECRET);
  const secrets = await readSecret(context.client, ref, signal);
  const request = { handle: named.volumeGroupSnapshotHandle, snapshots: named.volumeSnapshotHandles };
  return context.controller.getGroupSnapshot(request, { secrets, signal });
}

async function remove(context: ReconcileContext, { content, resource }: Group, signal: AbortSignal): Promise<void> {
  const { client, controller, engine } = context;
  const taken = content.status?.volumeGroupSnapshotHandle;
  const handle = taken ?? groupSnapshotHandle(engine.name, groupNameOf(content));
  const removal: Removal = {
    resource,
    object: content,
    secretStem: SECRET,
    find: (caller) => controller.getGroupSnapshot({ handle }, caller),
    remove: (caller) => controller.deleteGroupSnapshot({ handle }, caller),
  };
  // What an unfinished group has left is deleted even under `Retain`, since nobody was given its handles.
  const hasWork = taken
    ? content.spec.deletionPolicy === 'Delete'
    : isMarked(content, BEING_CREATED) && engine.abilities.snapshots;
  const done = hasWork ? await removeWithSecret(client, removal, signal) : content;
  await removeFinalizers(client, resource, done, [FINALIZER], signal);
}

/** Returns `undefined` if the content names a class that does not exist. */
async function parametersOf(
  { client }: ReconcileContext,
  { spec: { volumeGroupSnapshotClassName: name } }: Content,
  signal: AbortSignal,
): Promise<ClassParameters | undefined> {
  if (!name) return {};
  const { object } = await getServed(client, GROUP_SNAPSHOT_CLASSES, name, signal);
  return object && (object.parameters ?? {});
}

/** The standard sidecar uses the same name, so either can finish what the other began. */
function groupNameOf({ metadata, spec }: Content): string {
  return `groupsnapshot-${spec.volumeGroupSnapshotRef.uid ?? metadata.uid}`;
}

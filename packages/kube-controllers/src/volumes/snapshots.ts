import type { KubeObject, Stored } from '@hawser/kube';
import { NotFound, Refused, messageOf } from '@hawser/sdk';
import type { Caller, SnapshotInfo } from '@hawser/sdk/engine';
import { SNAPSHOT_CLASSES, SNAPSHOT_CONTENTS, type SnapshotClass, type SnapshotContent } from '../kinds.js';
import { isDeleting, isMarked, removeFinalizers, setMark } from '../metadata.js';
import { frontEndOf } from '../names.js';
import { checkSnapshotClassKeys } from './class-keys.js';
import { type ReconcileContext, withFailureEvent } from './context.js';
import { isFinal, noAttemptCreated } from './failed-request.js';
import { type Removal, removeWithSecret } from './removal.js';
import { SNAPSHOTTER_SECRET, annotatedSecret, listSecretRef, readSecret } from './secrets.js';
import { errorStatus, snapshotStatus } from './snapshot-status.js';

// The standard snapshot controller and a driver coordinate through these.
const PREFIX = 'snapshot.storage.kubernetes.io';
const FINALIZER = `${PREFIX}/volumesnapshotcontent-bound-protection`;
const BEING_CREATED = `${PREFIX}/volumesnapshot-being-created`;
const BEING_DELETED = `${PREFIX}/volumesnapshot-being-deleted`;
const GROUP_HANDLE = 'groupsnapshot.storage.k8s.io/volumeGroupSnapshotHandle';

type Content = Stored<SnapshotContent>;
type Request = Parameters<ReconcileContext['controller']['createSnapshot']>[0];

/** Whether `reconcileSnapshot` has nothing to do. */
export function isSnapshotSettled(content: SnapshotContent): boolean {
  return !isDeleting(content) && content.status?.readyToUse === true && !isMarked(content, BEING_CREATED);
}

/** Creates or deletes the snapshot of one VolumeSnapshotContent, as the standard CSI sidecar would. */
export async function reconcileSnapshot(context: ReconcileContext, name: string, signal: AbortSignal): Promise<void> {
  const { client, engine } = context;
  const content = await client.get(SNAPSHOT_CONTENTS, { name }, signal);
  if (!content || frontEndOf(engine, content.spec.driver) !== 'csi') return;
  const unclaimed = content.spec.source.snapshotHandle !== undefined && !content.spec.volumeSnapshotRef.uid;
  if (isDeleting(content) && (unclaimed || isMarked(content, BEING_DELETED))) {
    await withFailureEvent(context, content, 'SnapshotDeleteError', () => remove(context, content, signal));
  } else if (content.status?.readyToUse) {
    await markCreating(context, content, false, signal);
  } else if (!isGroupMember(content) || content.status?.snapshotHandle !== undefined) {
    await withFailureEvent(context, content, 'SnapshotCreationFailed', () => complete(context, content, signal));
  }
}

async function complete(context: ReconcileContext, content: Content, signal: AbortSignal): Promise<void> {
  const { adoptions, client, events } = context;
  const { metadata, spec } = content;
  try {
    // An old driver may have taken it, and not lived to say that it is ready.
    const isNew = spec.source.volumeHandle && !isGroupMember(content) && !adoptions?.snapshotOf(content);
    const snapshot = await (isNew ? take : lookUp)(context, content, signal);
    const { handle, group } = snapshot;
    const status = { ...snapshotStatus(snapshot), volumeGroupSnapshotHandle: group, error: null };
    await client.patchStatus(SNAPSHOT_CONTENTS, metadata, { status }, signal);
    events.record(content, 'Normal', 'SnapshotReady', `Snapshot ${handle} is ready.`);
  } catch (error) {
    await client.patchStatus(SNAPSHOT_CONTENTS, metadata, { status: errorStatus(error) }, signal);
    throw error;
  }
}

async function take(context: ReconcileContext, content: Content, signal: AbortSignal): Promise<SnapshotInfo> {
  const { client, controller } = context;
  const driver = await oldDriverOfVolume(context, content, signal);
  const caller = {
    signal,
    driver,
    secrets: await readSecret(client, annotatedSecret(content, SNAPSHOTTER_SECRET), signal),
  };
  const request = await requestOf(context, content, signal);
  const resumed = isMarked(content, BEING_CREATED);
  if (!resumed) checkSnapshotClassKeys(request.parameters ?? {});
  const marked = await markCreating(context, content, true, signal);
  try {
    return await controller.createSnapshot(request, caller);
  } catch (error) {
    const source = { kind: 'volume', handle: request.volume } as const;
    const failed = { kind: 'snapshot', name: request.name, source, resumed, error } as const;
    if (await noAttemptCreated(controller, failed, caller)) await markCreating(context, marked, false, signal);
    throw error;
  }
}

/** For a snapshot that exists: one that an administrator names, or a member of a v1beta1 group, which gives only its handle. */
async function lookUp(context: ReconcileContext, content: Content, signal: AbortSignal): Promise<SnapshotInfo> {
  const { parameters = {} } = (await classOf(context, content, signal)) ?? {};
  const ref =
    listSecretRef(parameters, content.metadata.name) ??
    annotatedSecret(content, SNAPSHOTTER_SECRET) ??
    context.adoptions?.snapshotOf(content)?.secret;
  const driver = await context.adoptions?.snapshot(content, signal);
  const secrets = await readSecret(context.client, ref, signal);
  const handle = content.spec.source.snapshotHandle ?? content.status?.snapshotHandle ?? '';
  return context.controller.getSnapshot({ handle }, { secrets, signal, driver });
}

async function remove(context: ReconcileContext, content: Content, signal: AbortSignal): Promise<void> {
  const { adoptions, client, controller } = context;
  const taken = content.status?.snapshotHandle;
  const foreign = taken ? adoptions?.snapshotOf(content) : undefined;
  const deletes = content.spec.deletionPolicy === 'Delete';
  const removal: Removal = {
    resource: SNAPSHOT_CONTENTS,
    object: content,
    secretStem: SNAPSHOTTER_SECRET,
    async find(caller) {
      if (taken) await controller.getSnapshot({ handle: taken }, caller);
      else if (!(await listedHandle(context, content, caller)))
        throw new NotFound(`No snapshot is named ${snapshotNameOf(content)}. It may never have been taken.`);
    },
    async remove(caller) {
      const handle = taken ?? (await finish(context, content, caller, signal));
      if (handle && deletes) await controller.deleteSnapshot({ handle }, caller);
    },
    ...(foreign && adoptions?.removalOf(foreign)),
  };
  // A member's snapshot is deleted only with its group.
  const hasWork = !isGroupMember(content) && (taken ? deletes : isMarked(content, BEING_CREATED));
  const done = hasWork ? await removeWithSecret(client, removal, signal) : content;
  await removeFinalizers(client, SNAPSHOT_CONTENTS, done, [FINALIZER], signal);
}

/**
 * Gets the handle of an unwanted snapshot that an earlier attempt may have taken, by repeating the request. If that fails
 * for good and the snapshot is not listed, this gives up: the content would otherwise keep its namespace for ever.
 */
async function finish(
  context: ReconcileContext,
  content: Content,
  caller: Caller,
  signal: AbortSignal,
): Promise<string | undefined> {
  const { controller, events } = context;
  try {
    const driver = await oldDriverOfVolume(context, content, signal);
    return (await controller.createSnapshot(await requestOf(context, content, signal), { ...caller, driver })).handle;
  } catch (error) {
    if (!isFinal(error)) throw error;
    const name = snapshotNameOf(content);
    const handle = await listedHandle(context, content, caller).catch((failure: unknown) => {
      if (isFinal(failure)) return undefined;
      throw failure;
    });
    const advice = `If \`hawser volume list --snapshots\` ever shows ${name}, delete it by hand.`;
    if (handle === undefined)
      events.record(content, 'Warning', 'SnapshotAbandoned', `It was never finished. ${advice} ${messageOf(error)}`);
    return handle;
  }
}

/** Adopts the volume too. Its driver need not be the content's, since a class of either may be used for it. */
async function oldDriverOfVolume(
  { adoptions }: ReconcileContext,
  { spec }: Content,
  signal: AbortSignal,
): Promise<string | undefined> {
  return (await adoptions?.volumeByHandle(spec.source.volumeHandle, signal)) ?? adoptions?.oldDriver(spec.driver);
}

async function listedHandle(
  { controller }: ReconcileContext,
  content: Content,
  caller: Caller,
): Promise<string | undefined> {
  return (await controller.listSnapshots(caller)).find(({ name }) => name === snapshotNameOf(content))?.handle;
}

async function requestOf(context: ReconcileContext, content: Content, signal: AbortSignal): Promise<Request> {
  const { source, volumeSnapshotClassName: className } = content.spec;
  const snapshotClass = await classOf(context, content, signal);
  if (className && !snapshotClass) throw new Refused(`The VolumeSnapshotClass ${className} does not exist.`);
  return { name: snapshotNameOf(content), volume: source.volumeHandle ?? '', parameters: snapshotClass?.parameters };
}

async function classOf(
  { client }: ReconcileContext,
  { spec: { volumeSnapshotClassName: name } }: Content,
  signal: AbortSignal,
): Promise<SnapshotClass | undefined> {
  return name ? client.get(SNAPSHOT_CLASSES, { name }, signal) : undefined;
}

function snapshotNameOf({ metadata, spec }: Content): string {
  return `snapshot-${spec.volumeSnapshotRef.uid ?? metadata.uid}`;
}

/** The snapshot controller makes a member's content with the annotation, and fills in its status later. */
function isGroupMember(content: Content): boolean {
  return isMarked(content, GROUP_HANDLE) || content.status?.volumeGroupSnapshotHandle !== undefined;
}

function markCreating(
  { client }: ReconcileContext,
  content: Stored<KubeObject>,
  present: boolean,
  signal: AbortSignal,
): Promise<Stored<KubeObject>> {
  return setMark(client, SNAPSHOT_CONTENTS, content, { name: BEING_CREATED, present }, signal);
}

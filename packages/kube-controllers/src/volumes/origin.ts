import type { KubeObject, Stored } from '@hawser/kube';
import { InvalidArgument, Unavailable } from '@hawser/sdk';
import { type VolumeOrigin, looksLikeHandle } from '@hawser/sdk/engine';
import { CLAIMS, type Claim, SNAPSHOTS, SNAPSHOT_CONTENTS, VOLUMES } from '../kinds.js';
import { isDeleting } from '../metadata.js';
import { type BackendNames, frontEndOf, handleOf, isServedBy } from '../names.js';
import type { ReconcileContext } from './context.js';

export interface ResolvedOrigin {
  readonly origin: VolumeOrigin;
  /** If not, it is another Hawser back end's. */
  readonly isOwn: boolean;
  /** The driver that it belongs to, if that was taken over. */
  readonly oldDriver: string | undefined;
}

interface DataSource extends ResolvedOrigin {
  readonly volumeMode: string | undefined;
}

type Name = Readonly<{ name: string; namespace: string | undefined }>;

const ALLOW_MODE_CHANGE = 'snapshot.storage.kubernetes.io/allow-volume-mode-change';

// The standard provisioner uses the same finalizers, so either can release a source that the other protected.
export const CLONE_FINALIZER = 'provisioner.storage.kubernetes.io/cloning-protection';
export const RESTORE_FINALIZER = 'provisioner.storage.kubernetes.io/volumesnapshot-as-source-protection';

/** For a source of another back end, whose controller would take the standard finalizer off. */
export function copyFinalizer({ name }: BackendNames): string {
  return `hawser.dev/copy-to-${name}-protection`;
}

export function dataSourceOf({ metadata, spec }: Claim): (Name & { readonly kind: string }) | undefined {
  const source = spec?.dataSourceRef ?? spec?.dataSource;
  const namespace = spec?.dataSourceRef?.namespace ?? metadata?.namespace;
  return source && { kind: source.kind, name: source.name, namespace };
}

/** A claim with any other source is filled by a populator, which makes a claim of its own to get the volume. */
export function needsPopulator({ spec }: Claim): boolean {
  const source = spec?.dataSourceRef ?? spec?.dataSource;
  const kinds = ['/PersistentVolumeClaim', 'snapshot.storage.k8s.io/VolumeSnapshot'];
  return source !== undefined && !kinds.includes(`${source.apiGroup ?? ''}/${source.kind}`);
}

/**
 * The volume or snapshot that a claim copies. Each binding is checked from both ends, or a claim could name another
 * tenant's data.
 */
export async function originOf(
  context: ReconcileContext,
  claim: Stored<Claim>,
  signal: AbortSignal,
): Promise<ResolvedOrigin | undefined> {
  const source = dataSourceOf(claim);
  if (!source) return undefined;
  if (source.namespace !== claim.metadata.namespace)
    throw new InvalidArgument("A data source must be in the claim's own namespace.");
  const find = source.kind === 'VolumeSnapshot' ? fromSnapshot : fromClaim;
  const { volumeMode, ...origin } = await find(context, source, signal);
  if (volumeMode !== undefined && volumeMode !== claim.spec?.volumeMode)
    throw new InvalidArgument(`${source.name} has volumeMode ${volumeMode}. Give the claim the same.`);
  return origin;
}

async function fromSnapshot(
  { adoptions, client, engine }: ReconcileContext,
  name: Name,
  signal: AbortSignal,
): Promise<DataSource> {
  const snapshot = await client.get(SNAPSHOTS, name, signal);
  const bound =
    snapshot?.status?.readyToUse &&
    isKept(snapshot, [RESTORE_FINALIZER, copyFinalizer(engine)]) &&
    snapshot.status.boundVolumeSnapshotContentName;
  const content = bound ? await client.get(SNAPSHOT_CONTENTS, { name: bound }, signal) : undefined;
  const handle = content?.status?.snapshotHandle;
  if (!content || handle === undefined || content.spec.volumeSnapshotRef.uid !== snapshot?.metadata.uid)
    throw new Unavailable(`The VolumeSnapshot ${name.name} is missing, not ready, or being deleted.`);
  const oldDriver = await adoptions?.snapshot(content, signal);
  const isOwn = frontEndOf(engine, content.spec.driver) === 'csi';
  if (!isOwn && !looksLikeHandle(handle)) throw otherDriverError(name);
  const anyMode = content.metadata.annotations?.[ALLOW_MODE_CHANGE] === 'true';
  return {
    origin: { kind: 'snapshot', handle },
    isOwn,
    oldDriver,
    volumeMode: anyMode ? undefined : content.spec.sourceVolumeMode,
  };
}

async function fromClaim(
  { adoptions, client, engine }: ReconcileContext,
  name: Name,
  signal: AbortSignal,
): Promise<DataSource> {
  const claim = await client.get(CLAIMS, name, signal);
  const bound = claim && isKept(claim, [CLONE_FINALIZER, copyFinalizer(engine)]) && claim.spec?.volumeName;
  const volume = bound ? await client.get(VOLUMES, { name: bound }, signal) : undefined;
  if (!volume || volume.spec?.claimRef?.uid !== claim?.metadata.uid)
    throw new Unavailable(`The claim ${name.name} is missing, not bound, or being deleted.`);
  const handle = handleOf(volume);
  const oldDriver = await adoptions?.volume(volume, signal);
  const isOwn = isServedBy(engine, volume);
  if (handle === undefined || !(isOwn || looksLikeHandle(handle))) throw otherDriverError(name);
  return { origin: { kind: 'volume', handle }, isOwn, oldDriver, volumeMode: volume.spec?.volumeMode };
}

/** A source that was deleted after a claim began to wait for it can still be copied. */
function isKept(source: KubeObject, guards: readonly string[]): boolean {
  return !isDeleting(source) || guards.some((guard) => source.metadata?.finalizers?.includes(guard));
}

function otherDriverError({ name }: Name): Error {
  return new InvalidArgument(
    `${name} belongs to another driver, and was not made by Hawser, so it cannot be copied. Use a class of that driver.`,
  );
}

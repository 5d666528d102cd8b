import type { Stored } from '@hawser/kube';
import { InvalidArgument, Unavailable } from '@hawser/sdk';
import { type VolumeOrigin, driverName } from '@hawser/sdk/engine';
import { CLAIMS, type Claim, SNAPSHOTS, SNAPSHOT_CONTENTS, VOLUMES } from '../kinds.js';
import { isDeleting } from '../metadata.js';
import { handleOf, isServedBy } from '../names.js';
import type { ReconcileContext } from './context.js';

interface DataSource {
  readonly origin: VolumeOrigin;
  readonly volumeMode: string | undefined;
}

type Name = Readonly<{ name: string; namespace: string | undefined }>;

const ALLOW_MODE_CHANGE = 'snapshot.storage.kubernetes.io/allow-volume-mode-change';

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
  { spec = {}, metadata: { namespace } }: Stored<Claim>,
  signal: AbortSignal,
): Promise<VolumeOrigin | undefined> {
  const source = spec.dataSourceRef ?? spec.dataSource;
  if (!source) return undefined;
  if ((spec.dataSourceRef?.namespace ?? namespace) !== namespace)
    throw new InvalidArgument("A data source must be in the claim's own namespace.");
  const find = source.kind === 'VolumeSnapshot' ? fromSnapshot : fromClaim;
  const { origin, volumeMode } = await find(context, { name: source.name, namespace }, signal);
  if (volumeMode !== undefined && volumeMode !== spec.volumeMode)
    throw new InvalidArgument(`${source.name} has volumeMode ${volumeMode}. Give the claim the same.`);
  return origin;
}

async function fromSnapshot(
  { client, engine }: ReconcileContext,
  name: Name,
  signal: AbortSignal,
): Promise<DataSource> {
  const snapshot = await client.get(SNAPSHOTS, name, signal);
  const bound = snapshot?.status?.readyToUse && !isDeleting(snapshot) && snapshot.status.boundVolumeSnapshotContentName;
  const content = bound ? await client.get(SNAPSHOT_CONTENTS, { name: bound }, signal) : undefined;
  const handle = content?.status?.snapshotHandle;
  if (handle === undefined || content?.spec.volumeSnapshotRef.uid !== snapshot?.metadata.uid)
    throw new Unavailable(`The VolumeSnapshot ${name.name} is missing, not ready, or being deleted.`);
  if (content?.spec.driver !== driverName(engine.name, 'csi')) throw otherDriverError(name);
  const anyMode = content.metadata.annotations?.[ALLOW_MODE_CHANGE] === 'true';
  return { origin: { kind: 'snapshot', handle }, volumeMode: anyMode ? undefined : content.spec.sourceVolumeMode };
}

async function fromClaim({ client, engine }: ReconcileContext, name: Name, signal: AbortSignal): Promise<DataSource> {
  const claim = await client.get(CLAIMS, name, signal);
  const bound = claim && !isDeleting(claim) && claim.spec?.volumeName;
  const volume = bound ? await client.get(VOLUMES, { name: bound }, signal) : undefined;
  if (!volume || volume.spec?.claimRef?.uid !== claim?.metadata.uid)
    throw new Unavailable(`The claim ${name.name} is missing, not bound, or being deleted.`);
  const handle = handleOf(volume);
  if (handle === undefined || !isServedBy(engine.name, volume)) throw otherDriverError(name);
  return { origin: { kind: 'volume', handle }, volumeMode: volume.spec?.volumeMode };
}

function otherDriverError({ name }: Name): Error {
  return new InvalidArgument(`${name} belongs to another driver, so it cannot be copied. Use a class of that driver.`);
}

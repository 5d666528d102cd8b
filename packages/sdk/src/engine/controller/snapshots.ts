import type { Snapshot } from '../../contracts/abilities.js';
import type { Labels } from '../../contracts/volume-manager.js';
import { canonicalJson, digest } from '../../util/digest.js';
import { AlreadyExists } from '../../errors.js';
import type { Controller } from '../api.js';
import type { OwnedSnapshot } from '../volumes/catalog.js';
import { readSnapshotClass } from '../volumes/class-parameters.js';
import type { Core } from '../core.js';
import { runCopyJob } from '../jobs/copy-job.js';
import { readMetadata, labelsOf } from '../volumes/labels.js';
import { snapshotName } from '../volumes/names.js';
import type { Operation } from '../operations/operation.js';
import { madeEarlier, relevant } from './creation.js';

type Request = Parameters<Controller['createSnapshot']>[0];

/** Takes the snapshot, or finds the one that an earlier attempt took. */
export async function createSnapshot(
  { backend, catalog, jobs }: Core,
  request: Request,
  operation: Operation,
): Promise<OwnedSnapshot> {
  const snapshots = catalog.ability('snapshots', 'take snapshots');
  const { name, volume: origin } = request;
  const parameters = readSnapshotClass(request.parameters ?? {}, backend.snapshotParameters);
  const identity = { name, request: digest(canonicalJson([relevant(request.parameters), origin]), 16) };

  const take = async (): Promise<Snapshot> => {
    const { volume, metadata } = await catalog.volume(origin, operation);
    const { home, contents, fsType } = metadata;
    const labels = (ref: string): Labels =>
      labelsOf({ ...identity, home, origin, contents, fsType, failover: 'manual', recycle: false }, ref);
    const spec = { name: snapshotName(name), parameters, labels };
    const job = { kind: 'snapshot', subject: name, step: 'taking the snapshot' };
    return runCopyJob(jobs, job, operation, () => snapshots.createSnapshot(volume.ref, spec, operation));
  };
  const snapshot = await take().catch(async (error: unknown) => {
    const taken = await madeEarlier(error, () => catalog.snapshots(operation), identity);
    if (!taken) throw error;
    return taken.snapshot;
  });

  const owned = catalog.ownSnapshot(snapshot);
  if (owned?.metadata.name !== name || owned.metadata.request !== identity.request) {
    throw new AlreadyExists(
      `Snapshot ${name} exists, of another volume or with other parameters. Choose another name.`,
    );
  }
  return owned;
}

export async function deleteSnapshot({ backend, catalog }: Core, handle: string, operation: Operation): Promise<void> {
  const snapshots = catalog.ability('snapshots', 'take snapshots');
  const address = catalog.address(handle, 'snapshot');
  if (!address) return;
  const snapshot = await operation.step('finding the snapshot', () => snapshots.getSnapshot(address.ref, operation));
  if (snapshot && readMetadata(snapshot.labels, snapshot.ref)?.home !== address.home) return;
  // Where volumes and snapshots share their names, a made-up handle must not get a volume deleted as a snapshot.
  if (!snapshot && (await backend.volumes.get(address.ref, operation))) return;
  await operation.step('deleting', () => snapshots.deleteSnapshot(address.ref, operation));
}

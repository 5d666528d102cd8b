import type { Snapshot } from '../../contracts/abilities.js';
import type { Labels } from '../../contracts/volume-manager.js';
import { canonicalJson, digest } from '../../digest.js';
import { AlreadyExists } from '../../errors.js';
import type { Controller } from '../api.js';
import type { OwnedSnapshot } from '../catalog.js';
import { readSnapshotClass } from '../class-parameters.js';
import type { Core } from '../core.js';
import { readFacts, writeFacts } from '../labels.js';
import { snapshotName } from '../names.js';
import type { Operation } from '../operation.js';
import { madeEarlier, relevant } from './creation.js';

type Request = Parameters<Controller['createSnapshot']>[0];

/** Takes the snapshot, or finds the one that an earlier attempt took. */
export async function createSnapshot(
  { backend, catalog }: Core,
  request: Request,
  operation: Operation,
): Promise<OwnedSnapshot> {
  const snapshots = catalog.ability('snapshots', 'take snapshots');
  const { name, volume: origin } = request;
  const parameters = readSnapshotClass(request.parameters ?? {}, backend.snapshotParameters);
  const identity = { name, request: digest(canonicalJson([relevant(request.parameters), origin]), 16) };

  const take = async (): Promise<Snapshot> => {
    const { volume, facts } = await catalog.volume(origin, operation);
    const { home, contents, fsType } = facts;
    const labels = (ref: string): Labels =>
      writeFacts({ ...identity, home, origin, contents, fsType, failover: 'manual', recycle: false }, ref);
    const spec = { name: snapshotName(name), parameters, labels };
    return operation.patiently('taking the snapshot', () => snapshots.createSnapshot(volume.ref, spec, operation));
  };
  const snapshot = await take().catch(async (error: unknown) => {
    const taken = await madeEarlier(error, () => catalog.snapshots(operation), identity);
    if (!taken) throw error;
    return taken.snapshot;
  });

  const owned = catalog.ownSnapshot(snapshot);
  if (owned?.facts.name !== name || owned.facts.request !== identity.request) {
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
  if (snapshot && readFacts(snapshot.labels, snapshot.ref)?.home !== address.home) return;
  // Where volumes and snapshots share their names, a made-up handle must not get a volume deleted as a snapshot.
  if (!snapshot && (await backend.volumes.get(address.ref, operation))) return;
  await operation.step('deleting', () => snapshots.deleteSnapshot(address.ref, operation));
}

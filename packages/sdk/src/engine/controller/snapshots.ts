import { type Page, type Routing, pageOf } from '../../cluster/routing/routes.js';
import type { Snapshot } from '../../contracts/abilities.js';
import type { Call } from '../../contracts/call.js';
import type { Labels } from '../../contracts/volume-manager.js';
import { AlreadyExists, Unavailable } from '../../errors.js';
import type { ClassParameters, HandleRequest, SnapshotInfo } from '../api.js';
import { readSnapshotClass } from '../volumes/class-parameters.js';
import type { Core } from '../core.js';
import { runCopyJob } from '../jobs/copy-job.js';
import { idToMark, labelsOf, readSnapshotMetadata } from '../volumes/labels.js';
import { snapshotName } from '../volumes/names.js';
import type { Operation } from '../operations/operation.js';
import { madeEarlier, requestDigest } from './retries.js';

interface Request {
  readonly name: string;
  readonly volume: string;
  readonly parameters?: ClassParameters;
}

/** Takes the snapshot, or finds the one that an earlier attempt took. */
export async function createSnapshot(core: Core, request: Request, operation: Operation): Promise<SnapshotInfo> {
  const { backend, catalog, jobRunner } = core;
  const snapshots = catalog.ability('snapshots', 'take snapshots');
  const { name, volume: origin } = request;
  const parameters = readSnapshotClass(request.parameters ?? {}, backend.snapshotParameters);
  const identity = { name, request: requestDigest(request.parameters, origin) };

  const prepare = async (): Promise<() => Promise<Snapshot>> => {
    const { volume, metadata } = await catalog.volume(origin, operation);
    const { home, contents, fsType } = metadata;
    const labels = (ref: string): Labels =>
      labelsOf(
        { ...identity, home, origin, contents, fsType, failover: 'manual', recycle: false },
        idToMark(backend.traits, ref),
      );
    const spec = { name: snapshotName(name), parameters, labels };
    return () => snapshots.createSnapshot(volume.ref, spec, operation);
  };
  const job = { kind: 'snapshot', subject: name, step: 'taking the snapshot' };
  const snapshot = await runCopyJob(jobRunner, job, operation, prepare).catch(async (error: unknown) => {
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
  if (backend.traits.snapshotsGoWithVolume) await refuseDoomed(core, origin, operation);
  return catalog.describeSnapshot(owned);
}

/** Another controller may have begun to delete the volume when it had no snapshots yet. */
async function refuseDoomed({ catalog, ledger }: Core, handle: string, call: Call): Promise<void> {
  const holders = (await ledger.list({ handle }, call)).flatMap((hold) => hold.holders);
  if (holders.some(({ mode }) => mode === 'Delete'))
    throw new Unavailable(`Volume ${handle} is being deleted, and its snapshot would go with it.`);
  await catalog.volume(handle, call);
}

/** A name that was used before goes to that node, which knows whether this is a retry. Any other goes to the volume's. */
export async function routeCreateSnapshot(
  { call: { signal }, membership, owners, placements, rpc, send }: Routing<Request, SnapshotInfo>,
  request: Request,
): Promise<SnapshotInfo> {
  const { name, volume } = request;
  const key = snapshotName(name);
  const earlier = await placements.get(key, signal);
  if (earlier?.snapshot && earlier.snapshot.volume !== volume) {
    throw new AlreadyExists(`Snapshot ${name} exists, of another volume. Choose another name.`);
  }
  const isRetry = earlier && (await membership.has(earlier.node, signal));
  const node = isRetry ? earlier.node : await owners.find(volume, 'volume', rpc);
  const poolId = (await placements.byHandle(volume, signal))?.poolId;
  const snapshot = await send(node, request);
  if (!earlier) await placements.save(key, { node, name, snapshot, poolId }, signal);
  return snapshot;
}

export async function getSnapshot({ catalog }: Core, { handle }: HandleRequest, call: Call): Promise<SnapshotInfo> {
  return catalog.describeSnapshot(await catalog.snapshot(handle, call));
}

export async function listSnapshots({ catalog }: Core, page: Page, call: Call): Promise<SnapshotInfo[]> {
  return pageOf(await catalog.snapshots(call), page).map((owned) => catalog.describeSnapshot(owned));
}

export async function deleteSnapshot(
  { backend, catalog }: Core,
  { handle }: HandleRequest,
  operation: Operation,
): Promise<void> {
  const snapshots = catalog.ability('snapshots', 'take snapshots');
  const address = catalog.address(handle, 'snapshot');
  if (!address) return;
  const snapshot = await operation.step('finding the snapshot', () => snapshots.getSnapshot(address.ref, operation));
  if (snapshot && readSnapshotMetadata(snapshot)?.home !== address.home) return;
  // Where volumes and snapshots share their names, a made-up handle must not get a volume deleted as a snapshot.
  if (!snapshot && (await backend.volumes.get(address.ref, operation))) return;
  await operation.step('deleting', () => snapshots.deleteSnapshot(address.ref, operation));
}

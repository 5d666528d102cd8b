import { type Page, type Routing, pageOf } from '../../cluster/routing/routes.js';
import type { Snapshot } from '../../contracts/abilities.js';
import { type Call, withSignal } from '../../contracts/call.js';
import type { Labels } from '../../contracts/volume-manager.js';
import { AlreadyExists, InUse, InvalidArgument, Refused, Unavailable } from '../../errors.js';
import type { ClassParameters, HandleRequest, SnapshotInfo } from '../api.js';
import { readSnapshotClass } from '../volumes/class-parameters.js';
import type { ControllerCore, Core } from '../core.js';
import { KeyMaking } from '../encryption/key-making.js';
import { deleteWithKey, finishKeyRemoval } from '../encryption/key-removal.js';
import { runCopyJob } from '../jobs/copy-job.js';
import { type OwnedSnapshot, type OwnedVolume, isNamedBy } from '../volumes/catalog.js';
import { groupHandle } from '../volumes/handle.js';
import { type VolumeMetadata, idToMark, labelsOf, readSnapshotMetadata } from '../volumes/labels.js';
import { snapshotName } from '../volumes/names.js';
import type { Operation } from '../operations/operation.js';
import { beingMoved, isInMove } from '../transfer/marks.js';
import { SCRATCH_FORMAT, TRANSFER_TAG } from '../transfer/records.js';
import { SnapshotAttempts, isConfirmed } from './attempts.js';
import { type Instant, lapsed, tryFrozen, whileStill } from './freezing.js';
import { madeEarlier, requestDigest } from './retries.js';
import { deleteForeignSnapshot } from './takeover.js';

interface Request {
  readonly name: string;
  readonly volume: string;
  readonly parameters?: ClassParameters;
  /** Given by a group, which does the freezing. */
  readonly member?: {
    readonly group: string;
    readonly groupName: string;
    readonly attempt: string;
    readonly limitMs?: number;
  };
}

/** Runs the back end's part with the volume frozen, or not. */
type Freezing = (found: OwnedVolume, take: (instant: Instant) => Promise<Snapshot>) => Promise<Snapshot>;

/** Takes the snapshot, or finds the one that an earlier attempt took. */
export async function createSnapshot(
  core: ControllerCore,
  request: Request,
  operation: Operation,
): Promise<SnapshotInfo> {
  const { backend, catalog } = core;
  const { name, member } = request;
  catalog.ability('snapshots', 'take snapshots');
  const { freeze } = readSnapshotClass(request.parameters ?? {}, backend.snapshotParameters);
  if (member || freeze === 'never')
    return takeSnapshot(core, request, member ?? {}, (_found, take) => take({ limitMs: member?.limitMs }), operation);
  if (freeze === 'try')
    return takeSnapshot(core, request, {}, (found, take) => tryFrozen(core, found, operation, take), operation);

  const attempts = new SnapshotAttempts(core, snapshotName(name), {
    async list(call) {
      const named = (await catalog.snapshots(call)).filter(({ metadata }) => metadata.name === name);
      return named.map((owned) => catalog.describeSnapshot(owned));
    },
    remove: (snapshot, call) => deleteSnapshot(core, snapshot, call),
  });
  const [taken] = await attempts.run(operation, async (attempt, effect) => {
    const freezing: Freezing = ({ key }, take) =>
      whileStill(core, [key], 0, operation, (instant) => effect(take(instant)));
    return [await takeSnapshot(core, request, { attempt }, freezing, operation)];
  });
  return catalog.describeSnapshot(requireSame(request, await catalog.snapshot(taken?.handle ?? '', operation)));
}

async function takeSnapshot(
  core: ControllerCore,
  request: Request,
  { group, groupName, attempt }: Pick<VolumeMetadata, 'group' | 'groupName' | 'attempt'>,
  freezing: Freezing,
  operation: Operation,
): Promise<SnapshotInfo> {
  const { backend, catalog, jobRunner } = core;
  const snapshots = catalog.ability('snapshots', 'take snapshots');
  const { name, volume: origin } = request;
  const { parameters } = readSnapshotClass(request.parameters ?? {}, backend.snapshotParameters);
  const identity = { name, request: requestDigest(request.parameters, origin), origin };
  const keyMaking = new KeyMaking(core, identity, operation);

  const prepare = async (): Promise<() => Promise<Snapshot>> => {
    const found = await catalog.steadyVolume(origin, operation);
    const { home, contents, fsType, encryption: origins } = found.metadata;
    const encryption = origins && (await keyMaking.prepare(origins.key?.provider, origins.key));
    const metadata = {
      ...identity,
      home,
      contents,
      fsType,
      encryption,
      group,
      groupName,
      attempt,
      failover: 'manual',
      recycle: false,
    } as const;
    const spec = {
      name: snapshotName(name),
      parameters,
      labels: (ref: string): Labels => labelsOf(metadata, idToMark(backend.traits, ref)),
    };
    return () =>
      freezing(found, (instant) =>
        withinLimit(instant, operation, (captured) =>
          snapshots.createSnapshot(found.volume.ref, { ...spec, captured }, operation),
        ),
      );
  };
  const job = { kind: 'snapshot', subject: name, step: 'taking the snapshot' };
  const owned = await keyMaking.around(async () => {
    const snapshot = await runCopyJob(jobRunner, job, operation, prepare).catch(async (error: unknown) => {
      // What an attempt that had to be frozen has left is of no use.
      const taken = attempt === undefined && (await madeEarlier(error, () => catalog.snapshots(operation), identity));
      if (!taken) throw error;
      return taken.snapshot;
    });
    return requireSame(request, catalog.ownSnapshot(snapshot));
  });
  if (backend.traits.snapshotsGoWithVolume) await refuseDoomed(core, origin, operation);
  return catalog.describeSnapshot(owned);
}

/** Stops a back end that is still copying when the freeze is over. */
async function withinLimit<T>(
  { captured, limitMs }: Instant,
  operation: Operation,
  take: (captured: () => void) => Promise<T>,
): Promise<T> {
  if (limitMs === undefined) return take(() => captured?.());
  const stop = new AbortController();
  const timer = setTimeout(() => stop.abort(lapsed()), limitMs);
  const onCaptured = (): void => {
    clearTimeout(timer);
    captured?.();
  };
  const limited = withSignal(operation, AbortSignal.any([operation.signal, stop.signal]));
  return operation.asJob(limited, () => take(onCaptured)).finally(() => clearTimeout(timer));
}

function requireSame({ name, volume, parameters }: Request, owned: OwnedSnapshot | undefined): OwnedSnapshot {
  if (owned?.metadata.name === name && owned.metadata.request === requestDigest(parameters, volume)) return owned;
  throw new AlreadyExists(`Snapshot ${name} exists, of another volume or with other parameters. Choose another name.`);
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

export async function getSnapshot(core: Core, { handle }: HandleRequest, call: Call): Promise<SnapshotInfo> {
  return core.catalog.describeSnapshot(await confirmedSnapshot(core, handle, call));
}

export async function confirmedSnapshot(core: Core, handle: string, call: Call): Promise<OwnedSnapshot> {
  const owned = await core.catalog.snapshot(handle, call);
  const { name, group, attempt } = core.catalog.describeSnapshot(owned);
  if (attempt === undefined || (await isConfirmed(core, group ?? snapshotName(name), attempt, call))) return owned;
  throw new Refused(
    `Snapshot ${handle} had to be frozen, and that is not confirmed. Repeat its request, or delete it.`,
  );
}

export async function listSnapshots({ catalog }: Core, page: Page, call: Call): Promise<SnapshotInfo[]> {
  const snapshots = await pageOf(catalog.snapshotPages, page, () => catalog.snapshots(call));
  return snapshots.map((owned) => catalog.describeSnapshot(owned));
}

export async function deleteSnapshot(
  core: Core,
  { handle, group }: HandleRequest & { readonly group?: string },
  call: Call,
): Promise<void> {
  const { backend, catalog } = core;
  const snapshots = catalog.ability('snapshots', 'take snapshots');
  const address = catalog.address(handle, 'snapshot');
  if (!address) return deleteForeignSnapshot(core, handle, call);
  const snapshot = await call.step('finding the snapshot', () => snapshots.getSnapshot(address.ref, call));
  const metadata = snapshot && readSnapshotMetadata(snapshot);
  if (snapshot && !(metadata && isNamedBy(handle, metadata))) return;
  const own = metadata?.group && groupHandle(backend.name, metadata.group);
  if (snapshot && group !== undefined && own === undefined) return;
  if (own && own !== group)
    throw new InvalidArgument(`Snapshot ${handle} is part of the group ${own}. Delete the group.`);
  // Its copy on the other node would outlive it.
  const origin = backend.replication && metadata?.origin && (await catalog.findVolume(metadata.origin, call));
  if (origin && isInMove(origin.metadata.transfer)) throw beingMoved(origin.handle);
  if (snapshot && backend.rollback) await refuseInRollback(core, handle, call);
  // Where volumes and snapshots share their names, a made-up handle must not get a volume deleted as a snapshot.
  if (!snapshot && (await backend.volumes.get(address.ref, call))) return;
  await deleteWithKey(core, handle, metadata?.encryption, call, () =>
    call.step('deleting', () => snapshots.deleteSnapshot(address.ref, call)),
  );
  if (!snapshot) await finishKeyRemoval(core, handle, call);
}

/** Until a rollback has ended, its snapshot has the only whole copy of the data. */
async function refuseInRollback({ store }: Core, handle: string, { signal }: Call): Promise<void> {
  for (const { value } of await store.list({ collection: 'tasks', tag: TRANSFER_TAG }, signal)) {
    const { marked, rollback, state } = SCRATCH_FORMAT.schema.safeParse(value).data ?? {};
    if (state === 'running' && rollback?.snapshot === handle)
      throw new InUse(`Volume ${marked ?? ''} is being rolled back to snapshot ${handle}. Wait for that.`);
  }
}

import { randomBytes } from 'node:crypto';
import { formatSize } from '../../backend/size.js';
import type { Routing } from '../../cluster/routing/routes.js';
import type { Labels, Traits, Volume, VolumeSpec } from '../../contracts/volume-manager.js';
import { AlreadyExists, InvalidArgument, NoSpace, OutOfRange, Unavailable } from '../../errors.js';
import { filesystemType } from '../../host/filesystem-types.js';
import type { CreateVolumeRequest, VolumeInfo, VolumeOrigin } from '../api.js';
import { type ResolvedClass, readClaim, resolveClass, withMutableInClass } from '../volumes/class-parameters.js';
import type { ControllerCore, Core } from '../core.js';
import { type Encryption, headerOf, refuseOtherEncryption, withHeader } from '../encryption/encryption.js';
import { KeyMaking } from '../encryption/key-making.js';
import { runCopyJob } from '../jobs/copy-job.js';
import type { OwnedVolume } from '../volumes/catalog.js';
import { fitsHandle, looksLikeHandle } from '../volumes/handle.js';
import { isHidden } from '../transfer/marks.js';
import { type Contents, type VolumeMetadata, bindingOf, idToMark, labelsOf } from '../volumes/labels.js';
import type { TransferMark } from '../volumes/transfer-mark.js';
import { volumeName } from '../volumes/names.js';
import { cleanUp } from '../../util/clean-up.js';
import type { Operation } from '../operations/operation.js';
import { DEFAULT_SIZE, MIB, chooseSize, refuseOverMax } from '../volumes/sizing.js';
import { NODE_KEY, liesIn, nodeTopology } from '../volumes/topology.js';
import { firstUnusable, whyNotOnFolder } from '../volumes/usage.js';
import { checkFailover } from './failover-check.js';
import { tryFlush } from './freezing.js';
import { mayMisfit, refuseMisfit } from './misfits.js';
import { madeEarlier, requestDigest } from './retries.js';
import { confirmedSnapshot } from './snapshots.js';

interface Origin {
  readonly kind: Traits['kind'];
  readonly size: number;
  readonly contents: Contents;
  readonly fsType: string | undefined;
  readonly encryption: Encryption | undefined;
  copy(spec: VolumeSpec): Promise<Volume>;
}

/** A transfer's request for a volume that nobody else may use. `origin` is what it will be filled from, unless that is an archive. */
export interface DraftRequest extends CreateVolumeRequest {
  readonly draft?: TransferMark & { readonly origin?: VolumeOrigin };
}

/** Makes the volume, or finds the one that an earlier attempt made. */
export async function createVolume(
  core: ControllerCore,
  given: DraftRequest,
  operation: Operation,
): Promise<VolumeInfo> {
  const { draft } = given;
  const request = withMutableInClass(core.backend, given);
  const { name, usages } = request;
  const wanted = resolveClass(core.backend, request.parameters, usages);
  const refusal = firstUnusable(wanted.plan, usages) ?? whyNotOnFolder(wanted.plan, usages);
  if (refusal !== undefined) throw new InvalidArgument(`Volume ${name} cannot be made as asked. ${refusal}`);
  await checkTopology(core, request, operation);
  if (wanted.failover === 'auto') await checkFailover(core, wanted.parameters, operation);

  const { plan, parameters, fsType, failover, recycle } = wanted;
  const metadata = {
    name,
    request: requestDigest(request.parameters, fsType, request.origin ?? (draft && (draft.origin ?? 'archive'))),
    home: core.catalog.home,
    origin: request.origin?.handle,
    originKind: request.origin && !looksLikeHandle(request.origin.handle) ? request.origin.kind : undefined,
    claim: readClaim(request.parameters),
    fsType,
    mkfsOptions: wanted.mkfsOptions?.length ? wanted.mkfsOptions : plan.mkfsOptions,
    maxSize: wanted.maxSize,
    pods: plan.pods,
    failover,
    recycle,
    limits: wanted.limits,
    trimMs: wanted.trimMs,
    transfer: draft && { state: draft.state, id: draft.id },
    attempt: mayMisfit(core, request) ? randomBytes(6).toString('hex') : undefined,
  };
  const { traits } = core.backend;
  const keyMaking = new KeyMaking(core, metadata, operation);
  const prepare = async (): Promise<() => Promise<Volume>> => {
    const origin = request.origin && (await findOrigin(core, request.origin, operation));
    const contents = origin?.contents ?? (plan.kind === 'block' ? 'blank' : 'used');
    // A copy has its origin's filesystem, whichever its own class would have made.
    const inherited = contents === 'used' ? origin?.fsType : undefined;
    const size = sizeOf(request, wanted, traits.sizeStep, origin);
    const encryption =
      wanted.encryption && (await keyMaking.prepare(wanted.encryption.provider, origin?.encryption?.key));
    const labels = (id: string): Labels =>
      labelsOf({ ...metadata, contents, encryption, fsType: inherited ?? fsType }, idToMark(traits, id));
    labels(name); // If they are invalid, this must throw before the back end has made anything.
    const topology = [...(request.preferred ?? []), ...(request.requisite ?? [])];
    const spec = {
      name: volumeName(name),
      size,
      parameters,
      fsType,
      topology,
      claim: metadata.claim,
      ...(draft?.state === 'scratch' && { temporary: true }),
      labels,
    };
    return () => (origin ? origin.copy(spec) : core.backend.volumes.create(spec, operation));
  };
  const make = async (): Promise<Volume> => {
    if (!request.origin) return operation.step('creating', await prepare());
    const { kind, handle } = request.origin;
    const job = { kind: kind === 'snapshot' ? 'restore' : 'clone', subject: name, step: `copying ${handle}` };
    return runCopyJob(core.jobRunner, job, operation, prepare);
  };
  const findEarlier = async (error: unknown): Promise<Volume> => {
    const made = request.origin && (await madeEarlier(error, () => core.catalog.volumes(operation), metadata));
    // A copy that was interrupted as it got its name may be listed, and not yet open by it.
    if (!made || !(await core.catalog.findVolume(made.handle, operation))) throw error;
    return made.volume;
  };
  const owned = await keyMaking.around(async () =>
    accept(core, request, metadata, await make().catch(findEarlier), operation),
  );
  if (!draft && isHidden(owned.metadata.transfer))
    throw new Unavailable(`Volume ${name} is still being filled. Try again.`);
  return core.catalog.describe(owned);
}

/** Throws unless the volume that has the name is the one that was asked for. */
async function accept(
  core: Core,
  request: CreateVolumeRequest,
  metadata: Pick<VolumeMetadata, 'request' | 'attempt'>,
  volume: Volume,
  operation: Operation,
): Promise<OwnedVolume> {
  const [{ name }, { attempt }] = [request, metadata];
  if (!fitsHandle(volume.ref) && volume.labels.request === metadata.request) {
    // No handle can name it, so nobody has used it, and nobody could delete it later.
    await cleanUp(operation, (call) => core.backend.volumes.delete(volume.ref, call));
  }
  const owned = core.catalog.own(volume);
  if (!owned) throw new AlreadyExists(`${volume.ref} exists and was not made by Hawser. Choose another name.`);
  if (owned.metadata.name !== name || owned.metadata.request !== metadata.request) {
    throw new AlreadyExists(`Volume ${name} exists with other parameters or another origin. Choose another name.`);
  }
  await refuseMisfit(core, request, owned, attempt !== undefined && volume.labels.attempt === attempt, operation);
  const binding = bindingOf(volume.labels, volume.id);
  if (binding)
    await operation.step('marking the volume as blank', () =>
      core.backend.volumes.label(volume.ref, binding, operation),
    );
  return owned;
}

export function routeCreateVolume(
  { call, core, owners, rpc, scheduler, send }: Routing<CreateVolumeRequest, VolumeInfo>,
  given: CreateVolumeRequest,
): Promise<VolumeInfo> {
  // A node of the first release would overlook `mutableParameters`, and refuses what it does not know in a class.
  const request = withMutableInClass(core.backend, given);
  const { origin } = request;
  const { pool } = resolveClass(core.backend, request.parameters, request.usages).plan;
  const originNode = origin && (() => owners.find(origin.handle, origin.kind, rpc));
  return scheduler.create({ request, pool, originNode, createOn: (node) => send(node, request) }, call.signal);
}

/**
 * The copy is marked blank only if its origin was, just before the copy. That mark is cleared before any write and never
 * set again, so any data in such a copy was written after the request, and formatting the copy loses nothing.
 */
async function findOrigin(core: ControllerCore, { kind, handle }: VolumeOrigin, call: Operation): Promise<Origin> {
  const { catalog } = core;
  if (kind === 'snapshot') {
    const snapshots = catalog.ability('snapshots', 'restore snapshots');
    const { snapshot, metadata } = await confirmedSnapshot(core, handle, call);
    return {
      ...snapshot,
      contents: metadata.contents,
      fsType: metadata.fsType,
      encryption: metadata.encryption,
      copy: (spec) => snapshots.restore(snapshot.ref, spec, call),
    };
  }
  const cloning = catalog.ability('cloning', 'clone volumes');
  const found = await catalog.steadyVolume(handle, call);
  const { volume, metadata } = found;
  return {
    ...volume,
    contents: metadata.contents,
    fsType: metadata.fsType,
    encryption: metadata.encryption,
    copy: async (spec) => {
      // A clone may take hours, so it is not frozen. It still gets the files that were closed before it.
      await tryFlush(core, found, call);
      return cloning.clone(volume.ref, spec, call);
    },
  };
}

function sizeOf(
  { name, size = {}, usages }: CreateVolumeRequest,
  wanted: ResolvedClass,
  step = MIB,
  origin?: Origin,
): number {
  const { plan, fsType, maxSize } = wanted;
  if (origin && origin.kind !== plan.kind) {
    throw new InvalidArgument(
      `Volume ${name} would be a ${plan.kind} volume, and its origin is not. Use the origin's class.`,
    );
  }
  if (origin) refuseOtherEncryption(name, wanted.encryption, origin.encryption);
  const header = headerOf(wanted.encryption);
  const formatted = plan.kind === 'block' && fsType !== undefined && usages.some((usage) => !usage.block);
  const chosen = chooseSize(
    withHeader(size, header),
    origin?.size ?? Math.min(DEFAULT_SIZE + header, Math.floor(((maxSize ?? Infinity) + header) / step) * step),
    step,
    (formatted ? filesystemType(fsType).minimumSize : MIB) + header,
  );
  if (origin && chosen < origin.size) {
    throw new OutOfRange(
      `Volume ${name} must be at least as large as its origin, ${formatSize(origin.size - header)}.`,
    );
  }
  refuseOverMax(name, chosen - header, maxSize);
  return chosen;
}

async function checkTopology(
  { backend, inventory, machine }: Core,
  request: CreateVolumeRequest,
  call: Operation,
): Promise<void> {
  const { requisite = [] } = request;
  if (backend.scope !== 'node' || requisite.length === 0) return;
  const here = requisite.every((place) => NODE_KEY in place)
    ? nodeTopology(machine.node)
    : await inventory.topology(call);
  if (!requisite.some((place) => liesIn(here, place))) {
    throw new NoSpace(`Volume ${request.name} can be made only on node ${machine.node}, which its topology rules out.`);
  }
}

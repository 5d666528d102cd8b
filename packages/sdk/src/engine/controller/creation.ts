import { randomBytes } from 'node:crypto';
import { formatSize } from '../../backend/size.js';
import type { Routing } from '../../cluster/routing/routes.js';
import { backgroundCall } from '../../contracts/call.js';
import type { Labels, Traits, Volume, VolumeSpec } from '../../contracts/volume-manager.js';
import { AlreadyExists, HawserError, InvalidArgument, NoSpace, OutOfRange, toHawserError } from '../../errors.js';
import { filesystemType } from '../../host/filesystem-types.js';
import type { CreateVolumeRequest, VolumeInfo, VolumeOrigin } from '../api.js';
import { type ResolvedClass, readClaim, resolveClass } from '../volumes/class-parameters.js';
import type { Core } from '../core.js';
import { runCopyJob } from '../jobs/copy-job.js';
import { fitsHandle } from '../volumes/handle.js';
import { type Contents, bindingOf, idToMark, labelsOf } from '../volumes/labels.js';
import { volumeName } from '../volumes/names.js';
import { cleanUp } from '../../util/clean-up.js';
import type { Operation } from '../operations/operation.js';
import { DEFAULT_SIZE, MIB, chooseSize, refuseOverMax } from '../volumes/sizing.js';
import { NODE_KEY, liesIn, nodeTopology } from '../volumes/topology.js';
import { firstUnusable, whyNotOnFolder } from '../volumes/usage.js';
import { mayMisfit, refuseMisfit } from './misfits.js';
import { madeEarlier, requestDigest } from './retries.js';

interface Origin {
  readonly kind: Traits['kind'];
  readonly size: number;
  readonly contents: Contents;
  readonly fsType: string | undefined;
  copy(spec: VolumeSpec): Promise<Volume>;
}

/** Makes the volume, or finds the one that an earlier attempt made. */
export async function createVolume(
  core: Core,
  request: CreateVolumeRequest,
  operation: Operation,
): Promise<VolumeInfo> {
  const { name, usages } = request;
  const wanted = resolveClass(core.backend, request.parameters, usages);
  const refusal = firstUnusable(wanted.plan, usages) ?? whyNotOnFolder(wanted.plan, usages);
  if (refusal !== undefined) throw new InvalidArgument(`Volume ${name} cannot be made as asked. ${refusal}`);
  await checkTopology(core, request, operation);
  if (wanted.failover === 'auto') await checkFailover(core, wanted, operation);

  const { plan, parameters, fsType, failover, recycle } = wanted;
  const metadata = {
    name,
    request: requestDigest(request.parameters, fsType, request.origin),
    home: core.catalog.home,
    origin: request.origin?.handle,
    claim: readClaim(request.parameters),
    fsType,
    mkfsOptions: wanted.mkfsOptions?.length ? wanted.mkfsOptions : plan.mkfsOptions,
    maxSize: wanted.maxSize,
    pods: plan.pods,
    failover,
    recycle,
  };
  const { traits } = core.backend;
  const attempt = mayMisfit(core, request) ? randomBytes(6).toString('hex') : undefined;
  const prepare = async (): Promise<() => Promise<Volume>> => {
    const origin = request.origin && (await findOrigin(core, request.origin, operation));
    const contents = origin?.contents ?? (plan.kind === 'block' ? 'blank' : 'used');
    // A copy has its origin's filesystem, whichever its own class would have made.
    const inherited = contents === 'used' ? origin?.fsType : undefined;
    const labels = (id: string): Labels => ({
      ...labelsOf({ ...metadata, contents, fsType: inherited ?? fsType }, idToMark(traits, id)),
      ...(attempt !== undefined && { attempt }),
    });
    labels(name); // If they are invalid, this must throw before the back end has made anything.
    const topology = [...(request.preferred ?? []), ...(request.requisite ?? [])];
    const spec = {
      name: volumeName(name),
      size: sizeOf(request, wanted, traits.sizeStep, origin),
      parameters,
      fsType,
      topology,
      claim: metadata.claim,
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
  const volume = await make().catch(async (error: unknown) => {
    const made = request.origin && (await madeEarlier(error, () => core.catalog.volumes(operation), metadata));
    // A copy that was interrupted as it got its name may be listed, and not yet open by it.
    if (!made || !(await core.catalog.findVolume(made.handle, operation))) throw error;
    return made.volume;
  });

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
  return core.catalog.describe(owned);
}

export function routeCreateVolume(
  { call, core, owners, rpc, scheduler, send }: Routing<CreateVolumeRequest, VolumeInfo>,
  request: CreateVolumeRequest,
): Promise<VolumeInfo> {
  const { origin } = request;
  const { pool } = resolveClass(core.backend, request.parameters, request.usages).plan;
  const originNode = origin && (() => owners.find(origin.handle, origin.kind, rpc));
  return scheduler.create({ request, pool, originNode, createOn: (node) => send(node, request) }, call.signal);
}

/**
 * The copy is marked blank only if its origin was, just before the copy. That mark is cleared before any write and never
 * set again, so any data in such a copy was written after the request, and formatting the copy loses nothing.
 */
async function findOrigin({ catalog }: Core, { kind, handle }: VolumeOrigin, call: Operation): Promise<Origin> {
  if (kind === 'snapshot') {
    const snapshots = catalog.ability('snapshots', 'restore snapshots');
    const { snapshot, metadata } = await catalog.snapshot(handle, call);
    return {
      ...snapshot,
      contents: metadata.contents,
      fsType: metadata.fsType,
      copy: (spec) => snapshots.restore(snapshot.ref, spec, call),
    };
  }
  const cloning = catalog.ability('cloning', 'clone volumes');
  const { volume, metadata } = await catalog.volume(handle, call);
  return {
    ...volume,
    contents: metadata.contents,
    fsType: metadata.fsType,
    copy: (spec) => cloning.clone(volume.ref, spec, call),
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
  const formatted = plan.kind === 'block' && fsType !== undefined && usages.some((usage) => !usage.block);
  const chosen = chooseSize(
    size,
    origin?.size ?? Math.min(DEFAULT_SIZE, Math.floor((maxSize ?? Infinity) / step) * step),
    step,
    formatted ? filesystemType(fsType).minimumSize : undefined,
  );
  if (origin && chosen < origin.size) {
    throw new OutOfRange(`Volume ${name} must be at least as large as its origin, ${formatSize(origin.size)}.`);
  }
  refuseOverMax(name, chosen, maxSize);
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

async function checkFailover({ backend }: Core, { parameters }: ResolvedClass, operation: Operation): Promise<void> {
  const { fencer, scope, name } = backend;
  if (scope !== 'cluster' || fencer?.reach !== 'client') {
    const reason = scope === 'cluster' ? 'cannot fence a single client' : 'keeps each volume on one node';
    throw new InvalidArgument(`"failover: auto" is refused, because the ${name} back end ${reason}. Remove it.`);
  }
  try {
    // A failover has no secrets, so this check gets none either.
    await operation.step('checking the right to fence', async () =>
      fencer.verify?.(parameters, backgroundCall(operation.log, operation.signal)),
    );
  } catch (cause) {
    const { code, message } = toHawserError(cause);
    const transient = code === 'Unavailable' || code === 'Timeout';
    throw new HawserError(transient ? code : 'InvalidArgument', `"failover: auto" is refused. ${message}`, { cause });
  }
}

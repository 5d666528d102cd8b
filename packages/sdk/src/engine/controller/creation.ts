import { formatSize } from '../../backend/size.js';
import type { Parts } from '../../backend/parts.js';
import { backgroundCall } from '../../contracts/call.js';
import type { Labels, Plan, Traits, Volume, VolumeSpec } from '../../contracts/volume-manager.js';
import { canonicalJson, digest } from '../../util/digest.js';
import { AlreadyExists, HawserError, InvalidArgument, NoSpace, OutOfRange, toHawserError } from '../../errors.js';
import { filesystemType } from '../../host/filesystem-types.js';
import type { ClassParameters, CreateVolumeRequest, Usage, VolumeOrigin } from '../api.js';
import type { OwnedVolume } from '../volumes/catalog.js';
import { type VolumeClass, readClass, readFsType } from '../volumes/class-parameters.js';
import type { Core } from '../core.js';
import { runCopyJob } from '../jobs/copy-job.js';
import { fitsHandle } from '../volumes/handle.js';
import { type Contents, type VolumeMetadata, labelsOf } from '../volumes/labels.js';
import { volumeName } from '../volumes/names.js';
import { cleanUp } from '../../util/clean-up.js';
import type { Operation } from '../operations/operation.js';
import { DEFAULT_SIZE, MIB, chooseSize, inRange, refuseOverMax } from '../volumes/sizing.js';
import { NODE_KEY, liesIn, nodeTopology } from '../volumes/topology.js';
import { firstUnusable, whyNotOnFolder } from '../volumes/usage.js';

/** A class, and what the back end would make of it. */
export interface ResolvedClass extends VolumeClass {
  readonly plan: Plan;
}

interface Origin {
  readonly kind: Traits['kind'];
  readonly size: number;
  readonly contents: Contents;
  readonly fsType: string | undefined;
  readonly job: 'restore' | 'clone';
  copy(spec: VolumeSpec): Promise<Volume>;
}

export function resolveClass(
  backend: Parts,
  parameters: ClassParameters = {},
  usages: readonly Usage[] = [],
): ResolvedClass {
  const volumeClass = readClass(parameters, backend.parameters);
  // A provisioner may fill in a default filesystem, so the class's own word goes first.
  const fsType = volumeClass.fsType ?? usages.map((usage) => readFsType(usage.fsType)).find(Boolean);
  const plan = backend.volumes.plan(volumeClass.parameters, fsType);
  if (volumeClass.mkfsOptions?.length && plan.kind !== 'block') {
    throw new InvalidArgument(
      'The parameter "mkfsOptions" is for block volumes, and this class makes none. Remove it.',
    );
  }
  return { ...volumeClass, fsType, plan };
}

/** Makes the volume, or finds the one that an earlier attempt made. */
export async function createVolume(
  core: Core,
  request: CreateVolumeRequest,
  operation: Operation,
): Promise<OwnedVolume> {
  const { name, usages, size: range = {} } = request;
  const wanted = resolveClass(core.backend, request.parameters, usages);
  const refusal = firstUnusable(wanted.plan, usages) ?? whyNotOnFolder(wanted.plan, usages);
  if (refusal !== undefined) throw new InvalidArgument(`Volume ${name} cannot be made as asked. ${refusal}`);
  await checkPlace(core, request, operation);
  if (wanted.failover === 'auto') await checkFailover(core, wanted, operation);

  const { plan, parameters, fsType, failover, recycle } = wanted;
  const metadata = {
    name,
    request: digest(canonicalJson([relevant(request.parameters), fsType, request.origin]), 16),
    home: core.catalog.home,
    origin: request.origin?.handle,
    fsType,
    mkfsOptions: wanted.mkfsOptions?.length ? wanted.mkfsOptions : plan.mkfsOptions,
    maxSize: wanted.maxSize,
    pods: plan.pods,
    failover,
    recycle,
  };
  const make = async (): Promise<Volume> => {
    const origin = request.origin && (await findOrigin(core, request.origin, operation));
    const contents = origin?.contents ?? (plan.kind === 'block' ? 'blank' : 'used');
    // A copy has its origin's filesystem, whichever its own class would have made.
    const holds = contents === 'used' ? origin?.fsType : undefined;
    const labels = (id: string): Labels => labelsOf({ ...metadata, contents, fsType: holds ?? fsType }, id);
    labels(name); // Whatever is wrong with them must show before the back end has made anything.
    const topology = [...(request.preferred ?? []), ...(request.requisite ?? [])];
    const spec = {
      name: volumeName(name),
      size: sizeOf(request, wanted, origin),
      parameters,
      fsType,
      topology,
      labels,
    };
    if (!origin) return operation.step('creating', () => core.backend.volumes.create(spec, operation));
    const job = { kind: origin.job, subject: name, step: `copying ${metadata.origin ?? ''}` };
    return runCopyJob(core.jobs, job, operation, () => origin.copy(spec));
  };
  const volume = await make().catch(async (error: unknown) => {
    const made = request.origin && (await madeEarlier(error, () => core.catalog.volumes(operation), metadata));
    if (!made) throw error;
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
  if (!inRange(volume.size, range)) {
    throw new AlreadyExists(`Volume ${name} exists with a size of ${formatSize(volume.size)}. Choose another name.`);
  }
  return owned;
}

/** A retry can come after its origin was deleted or has grown, and must still find what the first attempt made. */
export async function madeEarlier<T extends { readonly metadata: VolumeMetadata }>(
  error: unknown,
  list: () => Promise<T[]>,
  { name, request }: Pick<VolumeMetadata, 'name' | 'request'>,
): Promise<T | undefined> {
  if (!['NotFound', 'OutOfRange'].includes(toHawserError(error).code)) return undefined;
  // A listing that fails is thrown on: "not found" would tell the caller that nothing was made.
  return (await list()).find(({ metadata }) => metadata.name === name && metadata.request === request);
}

/** Keys that only Kubernetes reads may differ between a call and its retry. */
export function relevant(parameters: ClassParameters = {}): unknown {
  const entries = Object.entries(parameters).map(([key, value]) => [key.toLowerCase(), value] as const);
  return Object.fromEntries(entries.filter(([key]) => !key.includes('/')));
}

/**
 * The copy's mark is what the origin's was just before the copy. The mark is cleared before any write and never set
 * again, so whatever reaches the copy after this read came later than the request, and formatting it away loses nothing.
 */
async function findOrigin({ catalog }: Core, { kind, handle }: VolumeOrigin, call: Operation): Promise<Origin> {
  if (kind === 'snapshot') {
    const snapshots = catalog.ability('snapshots', 'restore snapshots');
    const { snapshot, metadata } = await catalog.snapshot(handle, call);
    return {
      ...snapshot,
      contents: metadata.contents,
      fsType: metadata.fsType,
      job: 'restore',
      copy: (spec) => snapshots.restore(snapshot.ref, spec, call),
    };
  }
  const cloning = catalog.ability('cloning', 'clone volumes');
  const { volume, metadata } = await catalog.volume(handle, call);
  return {
    ...volume,
    contents: metadata.contents,
    fsType: metadata.fsType,
    job: 'clone',
    copy: (spec) => cloning.clone(volume.ref, spec, call),
  };
}

function sizeOf({ name, size = {}, usages }: CreateVolumeRequest, wanted: ResolvedClass, origin?: Origin): number {
  const { plan, fsType, maxSize } = wanted;
  if (origin && origin.kind !== plan.kind) {
    throw new InvalidArgument(
      `Volume ${name} would be a ${plan.kind} volume, and its origin is not. Use the origin's class.`,
    );
  }
  const formatted = plan.kind === 'block' && fsType !== undefined && usages.some((usage) => !usage.block);
  const chosen = chooseSize(
    size,
    origin?.size ?? Math.min(DEFAULT_SIZE, Math.floor((maxSize ?? Infinity) / MIB) * MIB),
    formatted ? filesystemType(fsType).minimumSize : undefined,
  );
  if (origin && chosen < origin.size) {
    throw new OutOfRange(`Volume ${name} must be at least as large as its origin, ${formatSize(origin.size)}.`);
  }
  refuseOverMax(name, chosen, maxSize);
  return chosen;
}

async function checkPlace(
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
    // A failover has no secrets to go by, so neither does this.
    await operation.step('checking the right to fence', async () =>
      fencer.verify?.(parameters, backgroundCall(operation.log, operation.signal)),
    );
  } catch (cause) {
    const { code, message } = toHawserError(cause);
    const transient = code === 'Unavailable' || code === 'Timeout';
    throw new HawserError(transient ? code : 'InvalidArgument', `"failover: auto" is refused. ${message}`, { cause });
  }
}

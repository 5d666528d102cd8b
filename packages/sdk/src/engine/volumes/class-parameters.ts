import { z } from 'zod';
import type { Parts } from '../../backend/parts.js';
import { type Schema, parseSettings } from '../../backend/settings.js';
import type { Attributes, Claim, Plan } from '../../contracts/volume-manager.js';
import { InvalidArgument } from '../../errors.js';
import type { IoLimits } from '../../host/io-limits.js';
import type { ClassParameters, CreateVolumeRequest, Usage } from '../api.js';
import {
  hasKey,
  limitParameters,
  snapshotParameters,
  takeShared,
  volumeParameters,
  wantedEncryption,
  withoutEncryption,
} from './shared-parameters.js';

/** Kubernetes and its sidecars use these to name secrets, locks and pods. */
const ORCHESTRATORS = /^(csi\.storage\.k8s\.io|storage\.kubernetes\.io)\//i;
const CSI_FS_TYPE = 'csi.storage.k8s.io/fstype';
const CSI_CLAIM = 'csi.storage.k8s.io/pvc';
const DNS_NAME = /^[a-z0-9][a-z0-9.-]{0,252}$/;

const ownSchema = z.object({
  fstype: z
    .string()
    .trim()
    .toLowerCase()
    .regex(/^[a-z0-9]{0,16}$/, 'it is not the name of a filesystem')
    .optional(),
  failover: z
    .string()
    .toLowerCase()
    .pipe(z.enum(['auto', 'manual']))
    .default('manual'),
  recycle: z.boolean().default(false),
});

const OWN_KEYS = Object.keys(ownSchema.shape);
const NO_PARAMETERS = z.object({});

/** What the engine reads for every back end. */
interface OwnParameters {
  readonly fsType: string | undefined;
  readonly failover: 'auto' | 'manual';
  readonly recycle: boolean;
}

export interface VolumeClass extends OwnParameters {
  readonly mkfsOptions: readonly string[] | undefined;
  readonly maxSize: number | undefined;
  readonly trimMs: number | undefined;
  readonly encryption: { readonly provider?: string } | undefined;
  readonly limits: IoLimits;
  /** The rest, as the back end's schema gave them. */
  readonly parameters: unknown;
}

/** A class, and what the back end would make of it. */
export interface ResolvedClass extends VolumeClass {
  readonly plan: Plan;
}

export function resolveClass(
  backend: Parts,
  parameters: ClassParameters = {},
  usages: readonly Usage[] = [],
): ResolvedClass {
  const volumeClass = readClass(parameters, backend.parameters);
  // A provisioner may fill in a default filesystem, so the class's own goes first.
  const fsType = volumeClass.fsType ?? usages.map((usage) => readFsType(usage.fsType)).find(Boolean);
  const plan = backend.volumes.plan(volumeClass.parameters, fsType);
  const forBlock = {
    mkfsOptions: volumeClass.mkfsOptions?.length,
    encrypted: volumeClass.encryption,
    trim: volumeClass.trimMs,
    ...volumeClass.limits,
  };
  if (plan.kind !== 'block') refuseGiven(forBlock, 'this class makes none');
  return { ...volumeClass, fsType, plan };
}

/** Refuses the first of these parameters that has a value, for a volume that is not a block volume. */
export function refuseGiven(parameters: object, reason: string): void {
  const [name] = Object.entries(parameters).find(([, value]) => Boolean(value)) ?? [];
  if (name !== undefined)
    throw new InvalidArgument(`The parameter "${name}" is for block volumes, and ${reason}. Remove it.`);
}

export function readClass(given: ClassParameters, schema: Schema<unknown> | undefined): VolumeClass {
  const { own, rest: others } = split(given);
  const { shared, rest } = takeShared(volumeParameters, schema, others, 'parameter');
  const { mkfsOptions, maxSize, trim, encrypted, encryptionKMSID, ...limits } = shared;
  const known = [...OWN_KEYS, ...Object.keys(volumeParameters.shape)];
  return {
    ...own,
    mkfsOptions,
    maxSize,
    trimMs: trim,
    encryption: wantedEncryption({ encrypted, encryptionKMSID }),
    limits,
    parameters: parseSettings(schema ?? NO_PARAMETERS, rest, 'parameter', known),
  };
}

/** Reads a VolumeAttributesClass. `parameters` is absent if none is the back end's. */
export function readMutable(backend: Parts, given: ClassParameters): { limits: IoLimits; parameters?: unknown } {
  const { shared, rest } = takeShared(
    limitParameters,
    backend.parameters,
    withoutOrchestrators(given),
    'mutable parameter',
  );
  const fixed = Object.keys(rest).find(
    (key) =>
      !hasKey(backend.mutableParameters, key) &&
      [backend.parameters, volumeParameters, ownSchema].some((schema) => hasKey(schema, key)),
  );
  if (fixed !== undefined)
    throw new InvalidArgument(`The parameter "${fixed}" cannot change. Set it in the class of a new volume.`);
  if (Object.keys(rest).length === 0) return { limits: shared };
  const known = Object.keys(limitParameters.shape);
  return {
    limits: shared,
    parameters: parseSettings(backend.mutableParameters ?? NO_PARAMETERS, rest, 'mutable parameter', known),
  };
}

/** A new volume gets its mutable parameters as those of its class. */
export function withMutableInClass(
  backend: Parts,
  { mutableParameters, ...request }: CreateVolumeRequest,
): CreateVolumeRequest {
  if (!mutableParameters) return request;
  readMutable(backend, mutableParameters);
  const replaced = Object.keys(mutableParameters).map((key) => key.toLowerCase());
  const kept = Object.entries(request.parameters ?? {}).filter(([key]) => !replaced.includes(key.toLowerCase()));
  return { ...request, parameters: { ...Object.fromEntries(kept), ...mutableParameters } };
}

/** A provisioner adds the claim to a class's parameters. It is only a note for people, so an odd one is left out. */
export function readClaim(given: ClassParameters = {}): Claim | undefined {
  const [name = '', namespace = ''] = [given[`${CSI_CLAIM}/name`], given[`${CSI_CLAIM}/namespace`]];
  return DNS_NAME.test(name) && DNS_NAME.test(namespace) ? { name, namespace } : undefined;
}

export function readSnapshotClass(
  given: ClassParameters,
  schema: Schema<unknown> | undefined,
): z.infer<typeof snapshotParameters> & { parameters: unknown } {
  const { shared, rest } = takeShared(snapshotParameters, schema, withoutOrchestrators(given), 'snapshot parameter');
  const known = Object.keys(snapshotParameters.shape);
  return { ...shared, parameters: parseSettings(schema ?? NO_PARAMETERS, rest, 'snapshot parameter', known) };
}

function withoutOrchestrators(given: ClassParameters): ClassParameters {
  return Object.fromEntries(Object.entries(given).filter(([key]) => !ORCHESTRATORS.test(key)));
}

/** The attributes of a request that are the back end's to read. */
export function backendAttributes(backend: Parts, given: Attributes): Attributes {
  return withoutEncryption(backend.parameters, split(given).rest);
}

/** Takes the engine's own keys, and Kubernetes's, out of a class's parameters or a volume's attributes. */
export function split(given: Attributes): { own: OwnParameters; rest: Attributes } {
  const entries = Object.entries(given);
  const isOwn = ([key]: [string, string]): boolean => OWN_KEYS.includes(key.toLowerCase());
  const { fstype, failover, recycle } = parseSettings(
    ownSchema,
    Object.fromEntries(entries.filter(isOwn)),
    'parameter',
  );
  const csiFsType = readFsType(entries.find(([key]) => key.toLowerCase() === CSI_FS_TYPE)?.[1]);
  const fsType = readFsType(fstype) ?? csiFsType;
  if (csiFsType !== undefined && csiFsType !== fsType) {
    throw new InvalidArgument(`The parameters "fstype" and "${CSI_FS_TYPE}" disagree. Remove one.`);
  }
  const rest = entries.filter((entry) => !isOwn(entry) && !ORCHESTRATORS.test(entry[0]));
  return { own: { fsType, failover, recycle }, rest: Object.fromEntries(rest) };
}

/** An empty type is none. */
export function readFsType(fstype: string | undefined): string | undefined {
  return fstype ? parseSettings(ownSchema, { fstype }, 'parameter').fstype : undefined;
}

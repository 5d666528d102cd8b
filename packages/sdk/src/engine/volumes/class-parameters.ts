import { z } from 'zod';
import type { Parts } from '../../backend/parts.js';
import { type Schema, parseSettings } from '../../backend/settings.js';
import { parseSize } from '../../backend/size.js';
import type { Attributes, Claim, Plan } from '../../contracts/volume-manager.js';
import { InvalidArgument } from '../../errors.js';
import type { ClassParameters, Usage } from '../api.js';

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

/** The engine reads these too, unless the back end has a parameter of that name. */
const sharedSchema = z.object({
  mkfsOptions: z
    .string()
    .transform((options) => options.split(/\s+/).filter(Boolean))
    .optional(),
  maxSize: z
    .string()
    .transform((size) => parseSize(size))
    .refine((bytes) => bytes >= 2 ** 20, 'no volume is smaller than 1Mi. Give a unit, as in 100Gi')
    .optional(),
});
const OWN_KEYS = Object.keys(ownSchema.shape);
const NO_PARAMETERS = z.object({});

/** What the engine reads for every back end. */
interface OwnParameters {
  readonly fsType: string | undefined;
  readonly failover: 'auto' | 'manual';
  readonly recycle: boolean;
}

export interface VolumeClass extends OwnParameters, z.infer<typeof sharedSchema> {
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
  if (volumeClass.mkfsOptions?.length && plan.kind !== 'block') {
    throw new InvalidArgument(
      'The parameter "mkfsOptions" is for block volumes, and this class makes none. Remove it.',
    );
  }
  return { ...volumeClass, fsType, plan };
}

export function readClass(given: ClassParameters, schema: Schema<unknown> | undefined): VolumeClass {
  const { own, rest } = split(given);
  const names = (keys: object): string[] => Object.keys(keys).map((key) => key.toLowerCase());
  const isShared = ([key]: [string, string]): boolean =>
    names(sharedSchema.shape).includes(key.toLowerCase()) && !names(schema?.shape ?? {}).includes(key.toLowerCase());
  const entries = Object.entries(rest);
  const [shared, backends] = [entries.filter(isShared), entries.filter((entry) => !isShared(entry))];
  const known = [...OWN_KEYS, ...Object.keys(sharedSchema.shape)];
  return {
    ...own,
    ...parseSettings(sharedSchema, Object.fromEntries(shared), 'parameter'),
    parameters: parseSettings(schema ?? NO_PARAMETERS, Object.fromEntries(backends), 'parameter', known),
  };
}

/** A provisioner adds the claim to a class's parameters. It is only a note for people, so an odd one is left out. */
export function readClaim(given: ClassParameters = {}): Claim | undefined {
  const [name = '', namespace = ''] = [given[`${CSI_CLAIM}/name`], given[`${CSI_CLAIM}/namespace`]];
  return DNS_NAME.test(name) && DNS_NAME.test(namespace) ? { name, namespace } : undefined;
}

export function readSnapshotClass(given: ClassParameters, schema: Schema<unknown> | undefined): unknown {
  const rest = Object.entries(given).filter(([key]) => !ORCHESTRATORS.test(key));
  return parseSettings(schema ?? NO_PARAMETERS, Object.fromEntries(rest), 'snapshot parameter');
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

import { type Attributes, InvalidArgument, type Plan, parseSettings, parseSize, z } from '@hawser/sdk';
import { CEPHFS_MOUNTERS, rbdMounter } from './config.js';
import { C } from './native/bindings.js';
import type { ImageLayout } from './native/librbd.js';
import { fuseMountOptions, kernelMountOptions, mapOptions } from './node/parameter-options.js';

/** The name prefix of a snapshot that exists only while a clone is being made. */
export const CLONE_SNAPSHOT = 'hawser-clone.';

const FEATURES = new Map<string, { bit: number; needs?: string }>([
  ['layering', { bit: C.RBD_FEATURE_LAYERING }],
  ['exclusive-lock', { bit: C.RBD_FEATURE_EXCLUSIVE_LOCK }],
  ['object-map', { bit: C.RBD_FEATURE_OBJECT_MAP, needs: 'exclusive-lock' }],
  ['fast-diff', { bit: C.RBD_FEATURE_FAST_DIFF, needs: 'object-map' }],
  ['deep-flatten', { bit: C.RBD_FEATURE_DEEP_FLATTEN }],
  ['journaling', { bit: C.RBD_FEATURE_JOURNALING, needs: 'exclusive-lock' }],
]);

/** Helm charts leave a parameter that is not set as an empty string. */
function optional<T>(schema: z.ZodType<T>): z.ZodOptional<z.ZodType<T | undefined>> {
  return z.preprocess((value) => (value === '' ? undefined : value), schema.optional()).optional();
}

const text = optional(z.string());
const flag = optional(z.boolean());
const name = optional(z.string().regex(/^\w[\w.-]*$/, 'use letters, digits, dots, hyphens and underscores'));
const size = optional(z.string().transform((value) => parseSize(value, 1024)));
const unsupported = (reason: string): typeof text => optional(z.string().refine(() => false, reason));

/** The parameters that are stored with a volume, because a node needs them to attach it. */
const attachShape = {
  mounter: optional(z.string()),
  tryOtherMounters: flag,
  mapOptions: text,
  kernelMountOptions: text,
  fuseMountOptions: text,
};

const attachSchema = z.object(attachShape);

export const parametersSchema = z.object({
  clusterID: name,
  clusterName: name,
  clusterNamespace: name,
  pool: name,
  blockPool: name,
  dataPool: name,
  dataBlockPool: name,
  fsName: name,
  imageFormat: optional(z.literal('2')),
  imageFeatures: text,
  objectSize: size,
  stripeUnit: size,
  stripeCount: optional(z.number().int().positive()),
  volumeNamePrefix: name,
  snapshotNamePrefix: name,
  mkfsOptions: text,
  ...attachShape,
  unmapOptions: text,
  backingSnapshot: flag,
  cephLogDir: text,
  cephLogStrategy: text,
  encryptionType: optional(
    z.string().regex(/^block$/i, 'Hawser encrypts only whole RBD images, with LUKS. Use "block", or remove it'),
  ),
  topologyConstrainedPools: unsupported('Hawser does not choose pools by topology. Make a class for each pool'),
});

export const snapshotParametersSchema = z.object({
  clusterID: name,
  snapshotNamePrefix: name.refine(
    (prefix) => !prefix?.startsWith(CLONE_SNAPSHOT),
    `Hawser removes snapshots named ${CLONE_SNAPSHOT}* after a clone`,
  ),
});

/** A static volume's attributes are a class's parameters and a few more. */
const staticSchema = parametersSchema.extend({
  staticVolume: flag,
  image: text,
  rootPath: text,
  radosNamespace: name,
  storageClass: text,
});

export type Parameters = z.infer<typeof parametersSchema>;
export type SnapshotParameters = z.infer<typeof snapshotParametersSchema>;
export type AttachSettings = Pick<Parameters, keyof typeof attachShape>;

export function readStatic(attributes: Attributes): z.infer<typeof staticSchema> {
  return parseSettings(staticSchema, attributes, 'volume attribute');
}

export function clusterOf({ clusterID, clusterNamespace, clusterName }: Parameters): string | undefined {
  return clusterID ?? clusterNamespace ?? clusterName;
}

export function poolOf({ pool, blockPool }: Parameters): string {
  const named = pool ?? blockPool;
  if (named === undefined)
    throw new InvalidArgument('The parameter "pool" is required for RBD, or "fsName" for CephFS.');
  return named;
}

const MOUNTER_SCHEMAS = {
  block: z.object({ mounter: rbdMounter.optional() }),
  filesystem: z.object({ mounter: z.enum(CEPHFS_MOUNTERS).optional() }),
};

export function planOf(parameters: Parameters): Plan {
  const { fsName, mounter, mkfsOptions } = parameters;
  const kind = fsName === undefined ? 'block' : 'filesystem';
  parseSettings<unknown>(MOUNTER_SCHEMAS[kind], { mounter }, 'parameter');
  mapOptions(parameters.mapOptions);
  kernelMountOptions(parameters.kernelMountOptions);
  fuseMountOptions(parameters.fuseMountOptions);
  if (kind === 'filesystem') return { kind, shared: true };
  poolOf(parameters);
  const shared = canShare(imageLayoutOf(parameters).features);
  return { kind, shared, mkfsOptions: mkfsOptions?.split(/\s+/).filter(Boolean) };
}

/** Linux's `ceph_fsync` overwrites the error of a failed write-back, so the first write after a fence seems to succeed. */
export function requireFuseForFailover({ mounter, tryOtherMounters }: AttachSettings): void {
  if (mounter === 'fuse' && !tryOtherMounters) return;
  throw new InvalidArgument(
    'Once fenced, the kernel\'s CephFS client acknowledges one fsync that Ceph has refused. Set "mounter: fuse" beside ' +
      '"failover: auto", without "tryOtherMounters".',
  );
}

/** Several writers can pass an exclusive lock between them, but a journal allows only one writer. */
export function canShare(features: number): boolean {
  return (features & C.RBD_FEATURE_JOURNALING) === 0;
}

export function imageLayoutOf(parameters: Parameters): ImageLayout {
  const { imageFeatures = '', objectSize, stripeUnit, stripeCount, dataPool, dataBlockPool } = parameters;
  const order = objectSize === undefined ? undefined : Math.log2(objectSize);
  if (order !== undefined && (!Number.isInteger(order) || order < 12 || order > 25)) {
    throw new InvalidArgument('The parameter "objectSize" must be a power of two from 4Ki to 32Mi.');
  }
  if ((stripeUnit === undefined) !== (stripeCount === undefined)) {
    throw new InvalidArgument('The parameters "stripeUnit" and "stripeCount" go together. Give both or neither.');
  }
  if (stripeUnit !== undefined && (objectSize ?? 2 ** 22) % stripeUnit !== 0) {
    throw new InvalidArgument('The parameter "stripeUnit" must divide "objectSize", which is 4Mi by default.');
  }
  return { features: featuresOf(imageFeatures), order, stripeUnit, stripeCount, dataPool: dataPool ?? dataBlockPool };
}

/** Snapshots and clones need `layering`, so every image has it. */
function featuresOf(list: string): number {
  const names = new Set(['layering', ...list.split(/[\s,]+/).filter(Boolean)]);
  return [...names].reduce((bits, feature) => {
    const { bit, needs } = FEATURES.get(feature) ?? {};
    if (bit === undefined) {
      throw new InvalidArgument(
        `"${feature}" is not an image feature. Choose from ${[...FEATURES.keys()].join(', ')}.`,
      );
    }
    if (needs !== undefined && !names.has(needs)) {
      throw new InvalidArgument(`The image feature "${feature}" needs "${needs}". Add that to "imageFeatures".`);
    }
    return bits | bit;
  }, 0);
}

/** The features among these bits that a class can ask for. */
export function featureNames(bits: number): string[] {
  return [...FEATURES].filter(([, { bit }]) => bits & bit).map(([feature]) => feature);
}

export function attributesOf(parameters: Parameters): Attributes {
  const kept = Object.entries<unknown>(parameters).filter(([key, value]) => key in attachShape && value !== undefined);
  return Object.fromEntries(kept.map(([key, value]) => [key, String(value)]));
}

/** Picks the attach settings out of a request's attributes. If a key is given in two spellings, the later one wins. */
export function attachSettingsOf(attributes: Attributes): AttachSettings {
  const known = new Set(Object.keys(attachShape).map((key) => key.toLowerCase()));
  const entries = Object.entries(attributes).map(([key, value]) => [key.toLowerCase(), value] as const);
  return parseSettings(attachSchema, Object.fromEntries(entries.filter(([key]) => known.has(key))), 'volume attribute');
}

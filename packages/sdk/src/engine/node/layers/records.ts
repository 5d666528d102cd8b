import { z } from 'zod';
import type { Source } from '../../../contracts/volume-manager.js';

/** What tells a volume's mounts from any other in the mount table. */
export interface MountIdentity {
  readonly device: string;
  readonly root: string;
}

/** What tells a block device from a later one with the same name. */
export interface DeviceIdentity {
  readonly number: string;
  readonly sequence: string;
}

/** What the journal has on one layer of an attachment. A `planned` layer may be open in part, or not at all. */
export type LayerRecord =
  | { readonly kind: 'source' | 'read-only-view' | 'raw' | 'filesystem'; readonly state: 'planned' }
  | SourceRecord
  /** `name` is its mapping's, `path` the device that shows the plain data. */
  | { readonly kind: 'encryption'; readonly state: 'planned'; readonly name: string }
  | EncryptionRecord
  /** `mount` is the device's node in /dev, which is what a pod gets bound. */
  | { readonly kind: 'raw'; readonly state: 'open'; readonly mount?: MountIdentity }
  /** `fsType` is given for a filesystem on a block device. */
  | { readonly kind: 'filesystem'; readonly state: 'open'; readonly mount: MountIdentity; readonly fsType?: string }
  /** The back end has mounted the volume at `path` itself, so its stages are only names. */
  | { readonly kind: 'backend-mount'; readonly state: 'open'; readonly mount: MountIdentity; readonly path: string };

export interface SourceRecord {
  readonly kind: 'source';
  readonly state: 'open';
  readonly source: Source;
  readonly device?: DeviceIdentity;
}

export interface EncryptionRecord {
  readonly kind: 'encryption';
  readonly state: 'open';
  readonly name: string;
  readonly path: string;
  readonly device: DeviceIdentity;
}

export const mountSchema = z.object({ device: z.string(), root: z.string() });
export const deviceSchema = z.object({ number: z.string(), sequence: z.string() });
export const sourceSchema = z.lazy(() =>
  z.discriminatedUnion('kind', [
    z.object({ kind: z.literal('block'), device: z.string() }),
    z.object({ kind: z.literal('filesystem'), type: z.string(), from: z.string() }),
    z.object({ kind: z.literal('directory'), path: z.string() }),
  ]),
);

const [state, planned] = [z.literal('open'), z.literal('planned')];

export const layerSchema: z.ZodType<LayerRecord> = z.lazy(() =>
  z.discriminatedUnion('state', [
    z.discriminatedUnion('kind', [
      z.looseObject({ state: planned, kind: z.enum(['source', 'read-only-view', 'raw', 'filesystem']) }),
      z.looseObject({ state: planned, kind: z.literal('encryption'), name: z.string() }),
    ]),
    z.discriminatedUnion('kind', [
      z.looseObject({ state, kind: z.literal('source'), source: sourceSchema, device: deviceSchema.optional() }),
      z.looseObject({ state, kind: z.literal('encryption'), name: z.string(), path: z.string(), device: deviceSchema }),
      z.looseObject({ state, kind: z.literal('raw'), mount: mountSchema.optional() }),
      z.looseObject({ state, kind: z.literal('filesystem'), mount: mountSchema, fsType: z.string().optional() }),
      z.looseObject({ state, kind: z.literal('backend-mount'), mount: mountSchema, path: z.string() }),
    ]),
  ]),
);

/** The layers of an attachment, from the back end's source up to what a pod gets. */
export interface Stack {
  readonly layers: readonly LayerRecord[];
}

/** The layer of that kind, if it is open. */
export function openLayer<Kind extends LayerRecord['kind']>(
  { layers }: Stack,
  kind: Kind,
): Extract<LayerRecord, { kind: Kind; state: 'open' }> | undefined {
  return layers.find(
    (layer): layer is Extract<LayerRecord, { kind: Kind; state: 'open' }> =>
      layer.kind === kind && layer.state === 'open',
  );
}

export function sourceOf(stack: Stack): Source | undefined {
  return openLayer(stack, 'source')?.source;
}

/** The path of the device that a block volume's users get. */
export function deviceOf(stack: Stack): string | undefined {
  return openLayer(stack, 'encryption')?.path ?? sourceDeviceOf(stack);
}

export function identityOf(stack: Stack): DeviceIdentity | undefined {
  return (openLayer(stack, 'encryption') ?? openLayer(stack, 'source'))?.device;
}

/** The path of the device that the back end attached. */
export function sourceDeviceOf(stack: Stack): string | undefined {
  const source = sourceOf(stack);
  return source?.kind === 'block' ? source.device : undefined;
}

/** Whether it is used as a block device, with no mount of its own. */
export function isRaw({ layers }: Stack): boolean {
  return layers.at(-1)?.kind === 'raw';
}

/** Whether it is a folder that is only bound, with no device or client of its own. */
export function isPlainFolder(stack: Stack): boolean {
  return sourceOf(stack)?.kind === 'directory' && !openLayer(stack, 'backend-mount');
}

export function mountOf({ layers }: Stack): MountIdentity | undefined {
  const top = layers.at(-1);
  return top && 'mount' in top ? top.mount : undefined;
}

/** Mount options are needed only to mount, and may be sensitive, so they are not journalled. */
export function withoutOptions(layer: LayerRecord): LayerRecord {
  if (layer.kind !== 'source' || layer.state !== 'open') return layer;
  const { source } = layer;
  if (source.kind === 'filesystem') return { ...layer, source: { ...source, options: undefined } };
  return source.kind === 'directory' ? { ...layer, source: { ...source, applied: undefined } } : layer;
}

import type { Claim, Ref, VolumeSpec } from '@hawser/sdk';
import { newRef } from '../address.js';
import { C } from '../native/bindings.js';
import type { ImageLayout } from '../native/librbd.js';
import type { Pool } from '../native/pool.js';
import { type Parameters, attributesOf, imageLayoutOf } from '../parameters.js';
import { type ImageId, type ImageMetadata, volumeIdOf } from './header.js';

/** The image that a request asks for. */
export interface ImageSpec {
  readonly pool: Pool;
  readonly name: string;
  readonly ref: Ref;
  readonly size: number;
  readonly layout: ImageLayout;
  readonly claim: Claim | undefined;
  metadataOf(image: ImageId, depth: number): ImageMetadata;
}

export function imageSpecOf(pool: Pool, spec: VolumeSpec<Parameters>): ImageSpec {
  const { parameters, size } = spec;
  const name = `${parameters.volumeNamePrefix ?? ''}${spec.name}`;
  const { cluster } = pool.connection.login;
  const ref = newRef({ type: 'rbd', cluster, pool: pool.id, namespace: pool.namespace, name });
  const layout = imageLayoutOf(parameters);
  return {
    pool,
    name,
    ref,
    size,
    layout,
    claim: spec.claim,
    metadataOf: (image, depth) => ({
      ref,
      labels: spec.labels(volumeIdOf(image)),
      attributes: attributesOf(parameters),
      depth,
      ...(layout.features & C.RBD_FEATURE_JOURNALING && { wantsJournal: true }),
    }),
  };
}

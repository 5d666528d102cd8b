import type { Ref, VolumeSpec } from '@hawser/sdk';
import { newRef } from '../address.js';
import type { Layout } from '../native/librbd.js';
import type { Pool } from '../native/pool.js';
import { type Parameters, attributesOf, layoutOf } from '../parameters.js';
import { type ImageId, type Mark, volumeIdOf } from './header.js';

/** The image that a request asks for. */
export interface Blueprint {
  readonly pool: Pool;
  readonly name: string;
  readonly ref: Ref;
  readonly size: number;
  readonly layout: Layout;
  markOf(image: ImageId, depth: number): Mark;
}

export function blueprintOf(pool: Pool, spec: VolumeSpec<Parameters>): Blueprint {
  const { parameters, size } = spec;
  const name = `${parameters.volumeNamePrefix ?? ''}${spec.name}`;
  const { cluster } = pool.connection.login;
  const ref = newRef({ type: 'rbd', cluster, pool: pool.id, namespace: pool.namespace, name });
  return {
    pool,
    name,
    ref,
    size,
    layout: layoutOf(parameters),
    markOf: (image, depth) => ({
      ref,
      labels: spec.labels(volumeIdOf(image)),
      attributes: attributesOf(parameters),
      depth,
    }),
  };
}

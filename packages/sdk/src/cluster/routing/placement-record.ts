import { z } from 'zod';
import type { SnapshotInfo, VolumeInfo } from '../../engine/api.js';
import { snapshotInfoSchema, volumeInfoSchema } from '../../engine/controller/answers.js';
import { type RecordFormat, type RecordSchema, handleTag } from '../../store/records.js';
import { digest } from '../../util/digest.js';

/** Which node a volume's or a snapshot's name was given to. Until that node has made it, it is only a reservation. */
export interface Placement {
  readonly node: string;
  /** As it was requested. */
  readonly name: string;
  /** As it was made. It stands in for the volume in a listing while its node is silent. */
  readonly volume?: VolumeInfo;
  /** Likewise. */
  readonly snapshot?: SnapshotInfo;
  /** The id of its pool, which tells a pool that was moved from a replica. */
  readonly poolId?: string;
  /** A deletion has begun, which explains why its node may lack it. */
  readonly deleting?: boolean;
}

export const PLACEMENT_VERSION = 2;

/** Format 2, in the store's `placements`, under the name that it has in the storage system. */
export type PlacementRecord = Placement & { readonly version: typeof PLACEMENT_VERSION };

/** Format 1, among the store's tasks, under `placement/` and that name. */
export interface PlacementTask extends Omit<Placement, 'name'> {
  readonly version: 1;
  readonly kind: 'placement';
  readonly service: string;
  readonly summary: string;
}

const common = {
  node: z.string(),
  volume: volumeInfoSchema.optional(),
  snapshot: snapshotInfoSchema.optional(),
  poolId: z.string().optional(),
  deleting: z.boolean().optional(),
};

export const PLACEMENT_FORMAT: RecordSchema<PlacementRecord> = {
  version: PLACEMENT_VERSION,
  schema: z.lazy(() => z.looseObject({ ...common, version: z.literal(PLACEMENT_VERSION), name: z.string() })),
  tags,
};

export const PLACEMENT_TASK_FORMAT: RecordFormat<PlacementTask> = {
  collection: 'tasks',
  schema: z.lazy(() =>
    z.looseObject({
      ...common,
      version: z.literal(1),
      kind: z.literal('placement'),
      service: z.string(),
      summary: z.string(),
    }),
  ),
  tags,
};

export function fromTask({ node, summary: name, volume, snapshot, poolId, deleting }: PlacementTask): PlacementRecord {
  return { version: PLACEMENT_VERSION, node, name, volume, snapshot, poolId, deleting };
}

export function toTask({ name: summary, ...rest }: Placement): PlacementTask {
  return { ...rest, version: 1, kind: 'placement', service: 'engine', summary };
}

export function placedTag(node: string): string {
  return `placed-${digest(node, 24)}`;
}

function tags({ node, volume, snapshot }: Omit<Placement, 'name'>): string[] {
  const made = volume ?? snapshot;
  return [placedTag(node), ...(made ? [handleTag(made.handle)] : [])];
}

import { z } from 'zod';
import type { Json } from '../contracts/store.js';
import { digest } from '../util/digest.js';
import type { NodeInfo, SnapshotInfo, VolumeInfo } from '../engine/api.js';
import { ERROR_CODES, type ErrorCode } from '../errors.js';
import { FORMAT_VERSION, type RecordFormat, handleTag } from '../store/records.js';

// The records that nodes share, besides holds.

const version = z.literal(FORMAT_VERSION);
const strings = z.record(z.string(), z.string());

/** Rewritten every few seconds, under the node's name. It holds no time: only its changing counts. */
export interface Heartbeat {
  readonly version: number;
  readonly beat: number;
}

export const HEARTBEAT_FORMAT: RecordFormat<Heartbeat> = {
  collection: 'heartbeats',
  schema: z.looseObject({ version, beat: z.number() }),
  tags: () => [],
};

/** What an agent publishes, under its node's name. */
export interface NodeRecord extends NodeInfo {
  readonly version: number;
  /** What secrets for this node are sealed with. */
  readonly publicKey: string;
}

export const NODE_FORMAT: RecordFormat<NodeRecord> = {
  collection: 'nodes',
  schema: z.looseObject({
    version,
    name: z.string(),
    topology: strings,
    addresses: z.array(z.string()),
    pools: z.array(
      z.looseObject({
        name: z.string(),
        id: z.string().optional(),
        size: z.number(),
        free: z.number(),
        used: z.number().optional(),
        health: z.enum(['healthy', 'degraded', 'failed']),
        problem: z.string().optional(),
        sharesSpace: z.string().optional(),
        freeing: z.looseObject({ count: z.number(), bytes: z.number().optional() }).optional(),
      }),
    ),
    disks: z.array(z.looseObject({ path: z.string(), size: z.number(), rotational: z.boolean(), empty: z.boolean() })),
    stale: z.string().optional(),
    publicKey: z.string(),
  }),
  tags: () => [],
};

interface Addressed {
  readonly version: number;
  readonly service: string;
  readonly node: string;
}

/**
 * Work that one agent was asked for. `work` and `result` are JSON as text, which no store can prune or reorder:
 * Kubernetes drops the nulls from an object.
 */
export interface Work extends Addressed {
  readonly kind: 'work';
  readonly state: 'pending' | 'done' | 'failed';
  /** Stands for the process that waits for it. */
  readonly asker: string;
  /** For people. */
  readonly summary: string;
  readonly work: string;
  /** The call's secrets, which only that node can open. */
  readonly sealed?: string;
  readonly result?: string;
  readonly error?: { readonly code: ErrorCode; readonly message: string };
}

/** What a leader wants on one node, as JSON text by name. */
export interface Assignment extends Addressed {
  readonly kind: 'assignment';
  readonly wanted: string;
}

/** Which node a volume's or a snapshot's name was given to, so that a retry goes there too. It lasts as long as they do. */
export interface Placement extends Addressed {
  readonly kind: 'placement';
  readonly summary: string;
  /** As it was made. It stands in for the volume in a listing while its node is silent. */
  readonly volume?: VolumeInfo;
  /** Likewise. */
  readonly snapshot?: SnapshotInfo;
  /** The id of its pool, which tells a pool that was moved from a replica. */
  readonly poolId?: string;
  /** A deletion has begun, which explains why its node may lack it. */
  readonly deleting?: boolean;
}

export type Task = Work | Assignment | Placement;

const addressed = { version, service: z.string(), node: z.string() };

export const snapshotInfoSchema: z.ZodType<SnapshotInfo> = z.object({
  handle: z.string(),
  name: z.string(),
  volume: z.string(),
  size: z.number(),
  createdAt: z.string(),
});

export const volumeInfoSchema: z.ZodType<VolumeInfo> = z.object({
  handle: z.string(),
  name: z.string(),
  size: z.number(),
  kind: z.enum(['block', 'filesystem']),
  attributes: strings,
  node: z.string().optional(),
  topology: strings.optional(),
  origin: z.object({ kind: z.enum(['snapshot', 'volume']), handle: z.string() }).optional(),
  fsType: z.string().optional(),
  failover: z.enum(['auto', 'manual']),
  recycle: z.boolean(),
  problem: z.string().optional(),
});

export const WORK_TAG = 'work';

export const TASK_FORMAT: RecordFormat<Task> = {
  collection: 'tasks',
  schema: z.discriminatedUnion('kind', [
    z.looseObject({
      ...addressed,
      kind: z.literal('work'),
      state: z.enum(['pending', 'done', 'failed']),
      asker: z.string(),
      summary: z.string(),
      work: z.string(),
      sealed: z.string().optional(),
      result: z.string().optional(),
      error: z.object({ code: z.enum(ERROR_CODES).catch('Internal'), message: z.string() }).optional(),
    }),
    z.looseObject({ ...addressed, kind: z.literal('assignment'), wanted: z.string() }),
    z.looseObject({
      ...addressed,
      kind: z.literal('placement'),
      summary: z.string(),
      volume: volumeInfoSchema.optional(),
      snapshot: snapshotInfoSchema.optional(),
      poolId: z.string().optional(),
      deleting: z.boolean().optional(),
    }),
  ]),
  tags: (task) => {
    if (task.kind === 'assignment') return [agentTag(task.node)];
    if (task.kind === 'placement') {
      const made = task.volume ?? task.snapshot;
      return [placedTag(task.node), ...(made ? [handleTag(made.handle)] : [])];
    }
    return [WORK_TAG, task.state === 'pending' ? agentTag(task.node) : askerTag(task.asker)];
  },
};

/** What one agent watches: its assignments, and the work that it has yet to finish. */
export function agentTag(node: string): string {
  return `agent-${digest(node, 24)}`;
}

/** What one asker watches: its work that has ended. */
export function askerTag(asker: string): string {
  return `asker-${digest(asker, 24)}`;
}

export function placedTag(node: string): string {
  return `placed-${digest(node, 24)}`;
}

export function parseJson(text: string): Json {
  return JSON.parse(text) as Json;
}

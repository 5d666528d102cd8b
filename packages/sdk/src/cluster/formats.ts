import { z } from 'zod';
import type { Json } from '../contracts/store.js';
import { digest } from '../util/digest.js';
import type { NodeInfo } from '../engine/api.js';
import { ERROR_CODES, type ErrorCode } from '../errors.js';
import { FORMAT_VERSION, type RecordFormat } from '../store/records.js';

// The records of nodes, heartbeats and tasks. Holds, jobs and placements have their formats beside their code.

const version = z.literal(FORMAT_VERSION);
const strings = z.record(z.string(), z.string());

/** Rewritten every few seconds, under the node's name. It has no timestamp, since clocks differ: only a change counts. */
export interface Heartbeat {
  readonly version: number;
  readonly beat: number;
}

export const HEARTBEAT_FORMAT: RecordFormat<Heartbeat> = {
  collection: 'heartbeats',
  schema: z.lazy(() => z.looseObject({ version, beat: z.number() })),
  tags: () => [],
};

/** What an agent publishes, under its node's name. */
export interface NodeRecord extends NodeInfo {
  readonly version: number;
  /** What secrets for this node are sealed with. */
  readonly publicKey: string;
  /** The newest format of placements that its Hawser reads. Absent means 1. */
  readonly placementVersion?: number;
  /** The newest format of work on its attachments that it takes. Absent means none. */
  readonly workVersion?: number;
}

export const NODE_FORMAT: RecordFormat<NodeRecord> = {
  collection: 'nodes',
  schema: z.lazy(() =>
    z.looseObject({
      version,
      name: z.string(),
      topology: strings,
      addresses: z.array(z.string()),
      identity: z
        .looseObject({ iqn: z.string().optional(), nqn: z.string().optional(), id: z.string().optional() })
        .optional(),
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
      disks: z.array(
        z.looseObject({ path: z.string(), size: z.number(), rotational: z.boolean(), empty: z.boolean() }),
      ),
      stale: z.string().optional(),
      probe: z.object({ port: z.int().min(1).max(65_535), key: z.string() }).optional(),
      publicKey: z.string(),
      placementVersion: z.number().optional(),
      workVersion: z.number().optional(),
    }),
  ),
  tags: () => [],
};

/** Addresses a task to the leading controller. No node can have this name. */
export const CONTROLLER = '(controller)';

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
  /** Identifies the process that waits for it. */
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

export type Task = Work | Assignment;

const addressed = { version, service: z.string(), node: z.string() };

export const WORK_TAG = 'work';

export const TASK_FORMAT: RecordFormat<Task> = {
  collection: 'tasks',
  schema: z.lazy(() =>
    z.discriminatedUnion('kind', [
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
    ]),
  ),
  tags: (task) => {
    if (task.kind === 'assignment') return [agentTag(task.node)];
    return [WORK_TAG, task.state === 'pending' ? agentTag(task.node) : clientTag(task.asker)];
  },
};

/** What one agent watches: its assignments, and the work that it has yet to finish. */
export function agentTag(node: string): string {
  return `agent-${digest(node, 24)}`;
}

/** What one task client watches: its work that has ended. */
export function clientTag(client: string): string {
  return `asker-${digest(client, 24)}`;
}

export function parseJson(text: string): Json {
  return JSON.parse(text) as Json;
}

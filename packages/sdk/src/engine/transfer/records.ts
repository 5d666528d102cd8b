import { randomBytes } from 'node:crypto';
import { z } from 'zod';
import { type Endpoint, endpointSchema } from '../../cluster/channels.js';
import { ERROR_CODES, type ErrorCode } from '../../errors.js';
import { FORMAT_VERSION, type RecordFormat } from '../../store/records.js';
import { digest } from '../../util/digest.js';
import type { ClassParameters, SnapshotInfo, VolumeInfo, VolumeOrigin } from '../api.js';
import { snapshotInfoSchema, volumeInfoSchema } from '../controller/answers.js';
import type { Move } from './api.js';

// The records that let another controller finish or undo a transfer. They are among the store's tasks.

export const TRANSFER_TAG = 'transfer';

export function newId(): string {
  return randomBytes(8).toString('hex');
}

/** What an export, an import, a copy or a rollback would leave behind if its process died. That process keeps raising `beat`. */
export interface ScratchRecord {
  readonly version: number;
  readonly kind: 'scratch';
  readonly id: string;
  readonly summary: string;
  /** Only one of its process and a sweep can change it from `running`. So a volume is never both handed out and swept. */
  readonly state: 'running' | 'complete' | 'abandoned';
  readonly beat: number;
  /** The volume that has this transfer's mark, and is to lose it unless `rollback` says otherwise. */
  readonly marked?: string;
  /** For a `node`-scope back end, the cluster as it was at the start. No search finds what a node has taken out of it. */
  readonly nodes?: readonly string[];
  /** Those of them that were out of the cluster at the last sweep. It is repeated if one comes back. */
  readonly absent?: readonly string[];
  /** What a sweep has begun to delete. No listing shows a deletion that was cut short. */
  readonly doomed?: readonly VolumeOrigin[];
  /** That volume's data is being replaced, and there is no way but forwards. */
  readonly rollback?: { readonly snapshot: string; readonly parameters?: ClassParameters };
}

/** Another back end's controller asks for a volume to be sent to one of its nodes. It keeps raising `beat`. */
export interface SendRecord {
  readonly version: number;
  readonly kind: 'send';
  readonly summary: string;
  readonly state: 'pending' | 'running' | 'done' | 'failed';
  readonly beat: number;
  readonly origin: VolumeOrigin;
  readonly to: Endpoint;
  readonly error?: { readonly code: ErrorCode; readonly message: string };
}

/** The change from `finishing` to `activating` is the one step that puts the copy in charge. */
const MOVE_STATES = [
  'copying',
  'stopping',
  'finishing',
  'activating',
  'switching',
  'cleaning',
  'done',
  'undoing',
  'failed',
  'cancelled',
] as const;

export type MoveState = (typeof MOVE_STATES)[number];

export const BEFORE_SWITCH: readonly MoveState[] = ['copying', 'stopping', 'finishing'];
export const GIVEN_UP: readonly MoveState[] = ['undoing', 'failed', 'cancelled'];
export const ENDED: readonly MoveState[] = ['done', 'failed', 'cancelled'];

export interface MoveRecord extends Omit<Move, 'phase'> {
  readonly version: number;
  readonly kind: 'move';
  readonly summary: string;
  readonly state: MoveState;
  /** Each try gets a new one, so that a node refuses what is left of an earlier try, or of an earlier leader. */
  readonly attempt: string;
  readonly parameters?: ClassParameters;
  /** The handles of the volume's snapshots, if the back end can carry any. */
  readonly snapshots?: readonly string[];
  readonly isCancelled?: boolean;
  /** The new node may have put its copy in charge, even if the move was cancelled later. */
  readonly hasSwitched?: boolean;
  /** Nodes that were out of the cluster when it ended. They are tidied up if they come back. */
  readonly absent?: readonly string[];
  /** What the new node has put in charge. */
  readonly arrival?: Arrival;
}

export interface Arrival {
  readonly volume: VolumeInfo;
  readonly snapshots: readonly SnapshotInfo[];
  readonly pool?: string;
}

export const arrivalSchema: z.ZodType<Arrival> = z.lazy(() =>
  z.object({ volume: volumeInfoSchema, snapshots: z.array(snapshotInfoSchema), pool: z.string().optional() }),
);

const text = z.string();
const common = { version: z.literal(FORMAT_VERSION), summary: text };
const parameters = (): z.ZodType<ClassParameters | undefined> => z.record(text, text).optional();
const origin = (): z.ZodType<VolumeOrigin> => z.object({ kind: z.enum(['volume', 'snapshot']), handle: text });
const among = { collection: 'tasks', tags: (): string[] => [TRANSFER_TAG] } as const;

export const SCRATCH_FORMAT: RecordFormat<ScratchRecord> = {
  ...among,
  schema: z.lazy(() =>
    z.looseObject({
      ...common,
      kind: z.literal('scratch'),
      id: text,
      state: z.enum(['running', 'complete', 'abandoned']),
      beat: z.number(),
      marked: text.optional(),
      nodes: z.array(text).optional(),
      absent: z.array(text).optional(),
      doomed: z.array(origin()).optional(),
      rollback: z.object({ snapshot: text, parameters: parameters() }).optional(),
    }),
  ),
};

export const SEND_FORMAT: RecordFormat<SendRecord> = {
  ...among,
  schema: z.lazy(() =>
    z.looseObject({
      ...common,
      kind: z.literal('send'),
      state: z.enum(['pending', 'running', 'done', 'failed']),
      beat: z.number(),
      origin: origin(),
      to: endpointSchema,
      error: z.object({ code: z.enum(ERROR_CODES).catch('Internal'), message: text }).optional(),
    }),
  ),
};

export const MOVE_FORMAT: RecordFormat<MoveRecord> = {
  ...among,
  schema: z.lazy(() =>
    z.looseObject({
      ...common,
      kind: z.literal('move'),
      ...{ id: text, handle: text, from: text, to: text, attempt: text },
      state: z.enum(MOVE_STATES),
      parameters: parameters(),
      snapshots: z.array(text).optional(),
      progress: z.object({ done: z.number(), total: z.number() }).optional(),
      problem: text.optional(),
      isCancelled: z.boolean().optional(),
      hasSwitched: z.boolean().optional(),
      absent: z.array(text).optional(),
      arrival: arrivalSchema.optional(),
    }),
  ),
};

export const scratchKey = (id: string): string => `scratch/${id}`;
export const sendKey = (id: string): string => `send/${id}`;

/** A volume has one move at a time. */
export const moveKey = (handle: string): string => `move/${digest(handle, 32)}`;

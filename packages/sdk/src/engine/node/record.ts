import { z } from 'zod';
import type { Attributes } from '../../contracts/volume-manager.js';
import { type IoLimits, limitsSchema } from '../../host/io-limits.js';
import { type Holder, type HoldingPod, holderSchema, podSchema } from '../../ledger/hold.js';
import { ACCESS_MODES, type AccessMode } from '../../ledger/modes.js';
import { looksLikeHandle } from '../volumes/handle.js';
import { type Stack, layerSchema, openLayer } from './layers/records.js';

export const RECORD_VERSION = 2;

/** A path that a caller asked for. */
export interface MountPoint {
  readonly path: string;
  readonly handle: string;
  /** A digest of the request, which tells a retry from another use of the same path. */
  readonly request: string;
}

/** Where a volume is staged. An `implicit` stage is the engine's own, and goes with its last target. */
export interface Stage extends MountPoint {
  readonly implicit: boolean;
}

/** Where a volume is bound for a pod. */
export interface Target extends MountPoint {
  readonly stagingPath: string;
  readonly pod: HoldingPod;
  /** It allows no other pod beside it. */
  readonly alone: boolean;
}

/** What this node has done, or is about to do, to one volume: enough to undo it with no PV, class or store. */
export interface AttachmentRecord extends Stack {
  readonly version: typeof RECORD_VERSION;
  readonly key: string;
  readonly holder: Holder & { readonly mode: AccessMode };
  /** Anything but `ready` is work that was cut short, and is undone. `detached` leaves only the hold to release. */
  readonly phase: 'attaching' | 'ready' | 'leaving' | 'detached';
  /** Its class limits it to one pod. */
  readonly onePod: boolean;
  readonly pool?: string;
  /** What the back end's `attach` got, for its `detach`. */
  readonly attributes?: Attributes;
  /** It was found mounted with no record. Its targets are what the kernel showed, and it can only be unmounted. */
  readonly recovered?: boolean;
  /** Its handle is another driver's, and not a static volume's name. */
  readonly takenOver?: boolean;
  /** The volume is about to move, and takes no new pod. */
  readonly leaving?: boolean;
  /** The I/O limits that it should have. Absent if it never had any, so that there are none to lift. */
  readonly limits?: IoLimits;
  /** As in its labels. */
  readonly trimMs?: number;
  /** When its last scheduled trim began, in milliseconds since 1970. */
  readonly trimmedAt?: number;
  readonly stages: readonly Stage[];
  readonly targets: readonly Target[];
}

const text = z.string();
const mountPoint = { path: text, handle: text, request: text };

export const recordSchema = z.lazy(() =>
  z.looseObject({
    version: z.literal(RECORD_VERSION),
    key: z.string(),
    holder: holderSchema.extend({ mode: z.enum(ACCESS_MODES) }),
    phase: z.enum(['attaching', 'ready', 'leaving', 'detached']),
    layers: z.array(layerSchema),
    onePod: z.boolean(),
    pool: z.string().optional(),
    attributes: z.record(text, text).optional(),
    recovered: z.boolean().optional(),
    takenOver: z.boolean().optional(),
    leaving: z.boolean().optional(),
    limits: limitsSchema.optional(),
    trimMs: z.number().optional(),
    trimmedAt: z.number().optional(),
    stages: z.array(z.looseObject({ ...mountPoint, implicit: z.boolean() })),
    targets: z.array(z.looseObject({ ...mountPoint, stagingPath: z.string(), pod: podSchema, alone: z.boolean() })),
  }),
);

/** Whether it was named by hand. */
export function isStatic({ holder, takenOver }: AttachmentRecord): boolean {
  return !takenOver && !looksLikeHandle(holder.handle);
}

/** Where a stage's filesystem is to be found. */
export function rootOf(record: AttachmentRecord, stagingPath: string): string {
  return openLayer(record, 'backend-mount')?.path ?? stagingPath;
}

export function podsOf(targets: readonly Target[]): HoldingPod[] {
  return targets.map(({ pod }) => pod);
}

/** An implicit stage that no pod uses any more. */
export function idleStage(record: AttachmentRecord, live: readonly Target[]): Stage | undefined {
  return record.stages.find(({ implicit, path }) => implicit && !live.some(({ stagingPath }) => stagingPath === path));
}

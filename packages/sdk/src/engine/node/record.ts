import { z } from 'zod';
import type { Source } from '../../contracts/volume-manager.js';
import type { BlockDevice } from '../../host/block-devices.js';
import { type Holder, type HoldingPod, holderSchema, podSchema } from '../../ledger/hold.js';
import { ACCESS_MODES, type AccessMode } from '../../ledger/modes.js';
import { FORMAT_VERSION } from '../../store/records.js';

/** A path that a caller asked for. */
export interface Place {
  readonly path: string;
  readonly handle: string;
  /** A digest of the request, which tells a retry from another use of the same path. */
  readonly request: string;
}

/** Where a volume is staged. An `implicit` stage is the engine's own, and goes with its last target. */
export interface Stage extends Place {
  readonly implicit: boolean;
}

/** Where a volume is bound for a pod. */
export interface Target extends Place {
  readonly stagingPath: string;
  readonly pod: HoldingPod;
  /** It allows no other pod beside it. */
  readonly alone: boolean;
}

/** What this node has done, or is about to do, to one volume: enough to undo it with no PV, class or store. */
export interface Note {
  readonly version: number;
  readonly key: string;
  readonly holder: Holder & { readonly mode: AccessMode };
  /** Anything but `ready` is work that was cut short, and is undone. `detached` leaves only the hold to release. */
  readonly phase: 'attaching' | 'ready' | 'leaving' | 'detached';
  /** It is used as a block device, with no mount of its own. */
  readonly raw: boolean;
  /** Its class limits it to one pod. */
  readonly onePod: boolean;
  readonly pool?: string;
  readonly source?: Source;
  /** The filesystem on a block volume. */
  readonly fsType?: string;
  /** What tells the volume's mounts from any other in the mount table. For a raw volume, it is its node in /dev. */
  readonly mount?: { readonly device: string; readonly root: string };
  /** The back end has mounted it there itself, and the stages are only names. */
  readonly mountedByBackend?: string;
  /** What tells a block volume's device from a later one with the same name. */
  readonly device?: Pick<BlockDevice, 'number' | 'sequence'>;
  /** A read-only loop device may have been put over the raw device. */
  readonly readOnlyView?: boolean;
  /** It was found mounted with no note. Its targets are what the kernel showed, and it can only be unmounted. */
  readonly recovered?: boolean;
  readonly stages: readonly Stage[];
  readonly targets: readonly Target[];
}

const place = { path: z.string(), handle: z.string(), request: z.string() };

export const noteSchema: z.ZodType<Note> = z.looseObject({
  version: z.literal(FORMAT_VERSION),
  key: z.string(),
  holder: holderSchema.extend({ mode: z.enum(ACCESS_MODES) }),
  phase: z.enum(['attaching', 'ready', 'leaving', 'detached']),
  raw: z.boolean(),
  onePod: z.boolean(),
  pool: z.string().optional(),
  source: z
    .discriminatedUnion('kind', [
      z.object({ kind: z.literal('block'), device: z.string() }),
      z.object({ kind: z.literal('filesystem'), type: z.string(), from: z.string() }),
      z.object({ kind: z.literal('directory'), path: z.string() }),
    ])
    .optional(),
  fsType: z.string().optional(),
  mount: z.object({ device: z.string(), root: z.string() }).optional(),
  mountedByBackend: z.string().optional(),
  device: z.object({ number: z.string(), sequence: z.string() }).optional(),
  readOnlyView: z.boolean().optional(),
  recovered: z.boolean().optional(),
  stages: z.array(z.looseObject({ ...place, implicit: z.boolean() })),
  targets: z.array(z.looseObject({ ...place, stagingPath: z.string(), pod: podSchema, alone: z.boolean() })),
});

/** Where a stage's filesystem is to be found. */
export function rootOf(note: Note, stagingPath: string): string {
  return note.mountedByBackend ?? stagingPath;
}

export function podsOf(targets: readonly Target[]): HoldingPod[] {
  return targets.map(({ pod }) => pod);
}

/** An implicit stage that no pod uses any more. */
export function idleStage(note: Note, live: readonly Target[]): Stage | undefined {
  return note.stages.find(({ implicit, path }) => implicit && !live.some(({ stagingPath }) => stagingPath === path));
}

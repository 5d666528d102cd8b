import { z } from 'zod';
import { type IoLimits, limitsSchema } from '../host/io-limits.js';
import { FORMAT_VERSION, type RecordFormat, handleTag, nodeTag } from '../store/records.js';
import { ACCESS_MODES, type AccessMode, MODES } from './modes.js';

/** A pod, told apart from others by its UID. */
export interface Pod {
  readonly uid: string;
  readonly name?: string;
  readonly namespace?: string;
}

/** A pod that has a volume bound. Where the front end was told of no pod, the UID is the path of the mount. */
export interface HoldingPod extends Pod {
  readonly readOnly: boolean;
}

/** One node's hold on a volume. */
export interface Holder {
  /** Unique to this hold. Only a change that names it applies to it. */
  readonly token: string;
  readonly node: string;
  readonly bootId: string;
  /** How the node addressed the volume. */
  readonly handle: string;
  readonly ref: string;
  /** `Delete` is the exclusive hold that a deletion takes. */
  readonly mode: AccessMode | 'Delete';
  /** Whether the volume's class lets Hawser fence this holder unasked. */
  readonly failover: 'auto' | 'manual';
  /** A hold only moves forwards: `held`, `revoking` while the fence is under way, then `fenced`. */
  readonly state: 'held' | 'revoking' | 'fenced';
  /** What a fence cuts off. With a `Fencer`, a holder that has none on record has not written, and never will. */
  readonly client?: string;
  /** The node has proved that this revoked attachment is gone, so its fence may be lifted. */
  readonly detached?: boolean;
  /** The node gave itself access, as for a mount by hand, and withdraws that when it has detached. */
  readonly granted?: boolean;
  /** It is for a transfer, and so has no pods. */
  readonly transfer?: boolean;
  /** Why the last attempt to fence it failed. */
  readonly problem?: string;
  /** Why a write to the volume would not work on that node, as the node last saw it. */
  readonly condition?: string;
  /**
   * The `condition` lasts until the volume is mounted anew. With `failover: auto` this gets its pods evicted, so the node
   * then says so only while the storage system could serve a new mount.
   */
  readonly dead?: boolean;
  /** Its node read the volume's I/O limits when it took this hold, as one of the first release does not. */
  readonly readLimits?: boolean;
  /** The volume's I/O limits, if they were changed during this hold. */
  readonly limits?: IoLimits;
  readonly pods: readonly HoldingPod[];
  /** When it was taken, by its node's clock. For people only. */
  readonly since: string;
  /** The tags by which it is found. They are hashes, so a store's policy can guard them only if they are listed. */
  readonly tags?: readonly string[];
}

/** The ledger's record of a volume in use. It is removed with its last holder. */
export interface Hold {
  readonly version: number;
  /** The record's key, which is made from the volume's canonical id. */
  readonly key: string;
  readonly holders: readonly Holder[];
  /** The latest steps of fencing and failover, oldest first. */
  readonly history: readonly { readonly at: string; readonly message: string }[];
}

export const podSchema = z.looseObject({
  uid: z.string(),
  name: z.string().optional(),
  namespace: z.string().optional(),
  readOnly: z.boolean(),
});

// Loose objects keep the fields that a later release adds without changing the format's version.
export const holderSchema = z.looseObject({
  token: z.string(),
  node: z.string(),
  bootId: z.string(),
  handle: z.string(),
  ref: z.string(),
  mode: z.enum([...ACCESS_MODES, 'Delete']),
  failover: z.enum(['auto', 'manual']),
  state: z.enum(['held', 'revoking', 'fenced']),
  client: z.string().optional(),
  detached: z.boolean().optional(),
  granted: z.boolean().optional(),
  transfer: z.boolean().optional(),
  problem: z.string().optional(),
  condition: z.string().optional(),
  dead: z.boolean().optional(),
  readLimits: z.boolean().optional(),
  limits: limitsSchema.optional(),
  pods: z.array(podSchema),
  since: z.string(),
  tags: z.array(z.string()).optional(),
});

export const DETACHED_TAG = 'detached';

export const HOLD_FORMAT: RecordFormat<Hold> = {
  collection: 'holds',
  schema: z.lazy(() =>
    z.looseObject({
      version: z.literal(FORMAT_VERSION),
      key: z.string(),
      holders: z.array(holderSchema),
      history: z.array(z.looseObject({ at: z.string(), message: z.string() })),
    }),
  ),
  tags: ({ holders }) => [
    ...new Set(
      holders.flatMap((holder) => [
        ...tagsOf(holder),
        ...(holder.tags ?? []),
        ...(holder.detached ? [DETACHED_TAG] : []),
      ]),
    ),
  ],
};

export function tagsOf({ node, handle }: Holder): string[] {
  return [nodeTag(node), handleTag(handle)];
}

/** Whether a holder has been revoked and may still be attached, so that its fence must stay. */
export function isCutOff({ state, detached }: Holder): boolean {
  return state !== 'held' && !detached;
}

/** The holders whose nodes have the volume, and have not been revoked. */
export function usersOf(hold: Hold | undefined): Holder[] {
  return (hold?.holders ?? []).filter(({ state, mode }) => state === 'held' && mode !== 'Delete');
}

/** The holders that may be writing to the volume. */
export function writersOf(hold: Hold | undefined): Holder[] {
  return (hold?.holders ?? []).filter(
    ({ mode, state, detached }) => mode !== 'Delete' && MODES[mode].writes && state !== 'fenced' && !detached,
  );
}

export function describePod(pod: Pod): string {
  if (pod.name === undefined) return pod.uid.startsWith('/') ? `the mount at ${pod.uid}` : `pod ${pod.uid}`;
  return `pod ${pod.namespace === undefined ? '' : `${pod.namespace}/`}${pod.name}`;
}

/** What a volume's holders have found wrong with it. */
export function conditionOf(hold: Hold | undefined, limits: IoLimits | undefined): string | undefined {
  const holders = usersOf(hold);
  const holder = holders.find(({ condition }) => condition !== undefined);
  if (holder) return `On node ${holder.node}: ${holder.condition ?? ''}`;
  const older = limits && holders.find(({ readLimits }) => !readLimits);
  return (
    older &&
    `On node ${older.node}: An older Hawser mounted it, without its I/O limits. Upgrade the node, and restart the pods.`
  );
}

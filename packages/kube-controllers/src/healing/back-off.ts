// A volume's back-off is kept on its PV, which outlasts its pods, its hold and the leader.
import { z } from '@hawser/sdk';
import type { PersistentVolume } from '../kinds.js';

export const EVICTIONS_ANNOTATION = 'hawser.dev/dead-mount-evictions';

const FIRST_DELAY_MS = 30_000;
const LONGEST_DELAY_MS = 15 * 60_000;
/** After this long without a round, the next one counts as the first. */
const FORGET_MS = 60 * 60_000;
/** An object's annotations may have 256 KiB together. */
const MAX_PODS = 500;

/** The latest round of evictions. */
const roundSchema = z.object({
  /** How many there were in a row. */
  count: z.number().int().positive(),
  at: z.iso.datetime(),
  /** The pods that had a dead mount then, on any node, as their holds name them. */
  pods: z.array(z.string()),
});

type Round = z.infer<typeof roundSchema>;

/** Whether the latest round covers these pods. Evicting them only finishes it, so it need not wait. */
export function isInLastRound(volume: PersistentVolume, pods: readonly string[]): boolean {
  const covered = lastRound(volume)?.pods ?? [];
  return pods.every((pod) => covered.includes(pod));
}

/** How long from `now` the next round must wait. */
export function delayOf(volume: PersistentVolume, now: number): number {
  const last = lastRound(volume);
  return last ? Math.max(0, Math.min(FIRST_DELAY_MS * 2 ** (last.count - 1), LONGEST_DELAY_MS) - ageOf(last, now)) : 0;
}

/** The annotation for a round that begins now. */
export function nextRound(volume: PersistentVolume, pods: readonly string[], now: number): string {
  const last = lastRound(volume);
  const count = last && ageOf(last, now) < FORGET_MS ? last.count + 1 : 1;
  const round: Round = { count, at: new Date(now).toISOString(), pods: [...new Set(pods)].slice(0, MAX_PODS) };
  return JSON.stringify(round);
}

/** An earlier leader's clock may have been far ahead, which must not put healing off for as long. */
function ageOf({ at }: Round, now: number): number {
  return Math.abs(now - Date.parse(at));
}

/** One that somebody has spoilt counts as none, and the next round replaces it. */
function lastRound({ metadata }: PersistentVolume): Round | undefined {
  try {
    return roundSchema.parse(JSON.parse(metadata?.annotations?.[EVICTIONS_ANNOTATION] ?? ''));
  } catch {
    return undefined;
  }
}

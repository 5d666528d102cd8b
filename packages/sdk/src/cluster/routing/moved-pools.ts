import type { PoolReport } from '../../contracts/node-inventory.js';
import { findPool } from '../../engine/volumes/inventory.js';

/** A node that says that it has a volume, and the pools that it reports. */
export interface Candidate {
  readonly node: string;
  readonly pools: readonly PoolReport[];
}

/** The node that a volume was last known to be on, which has not confirmed that it still is. */
export interface FormerOwner {
  /**
   * `deleted` and `lost`: it answered that it has no such volume, after Hawser deleted it or with no such reason.
   * `failed`: it could not say, as when its pool is not imported. `left`: it is no longer in the cluster.
   */
  readonly state: 'deleted' | 'lost' | 'failed' | 'silent' | 'left';
  /** As it last reported them. */
  readonly pools: readonly PoolReport[];
  /** The pool that the volume was made in, if that is on record. */
  readonly poolId?: string;
}

/**
 * The node to which a volume's pool was carried, if there is evidence of that. Having the volume proves nothing,
 * since a backup replica has the same ref and labels. Having the same pool does.
 */
export function newOwner(ref: string, former: FormerOwner, candidates: readonly Candidate[]): string | undefined {
  const [only, ...others] = candidates.filter(({ pools }) => {
    const named = findPool(pools, ref);
    return wasMovedFrom(former, named ? [named] : pools);
  });
  return others.length === 0 ? only?.node : undefined;
}

function wasMovedFrom({ state, pools, poolId }: FormerOwner, theirs: readonly PoolReport[]): boolean {
  // The original is out of the cluster for good, and what an administrator restored takes its place.
  if (state === 'left') return true;
  const ids = poolId === undefined ? pools.flatMap(({ id }) => id ?? []) : [poolId];
  if (theirs.some(({ id }) => id !== undefined && ids.includes(id))) return true;
  if (poolId !== undefined || state === 'silent' || state === 'deleted') return false;
  // With no id on record, it is enough that the volume or its pool has gone from the one node, and is on the other.
  return state === 'lost' || (theirs.length > 0 && theirs.every(({ name }) => !findPool(pools, name)));
}

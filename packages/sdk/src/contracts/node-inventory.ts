import type { Call } from './call.js';
import { type Token, contractToken } from './token.js';
import type { Topology } from './volume-manager.js';

/** Somewhere that volumes take space from. Sizes are in bytes. */
export interface PoolReport {
  /** What `Traits.pool` calls it. */
  readonly name: string;
  /** The storage system's lasting name for it, such as a guid. */
  readonly id?: string;
  readonly size: number;
  /** What new volumes can still take. */
  readonly free: number;
  /** Where it is not simply `size - free`. */
  readonly used?: number;
  readonly health: 'healthy' | 'degraded' | 'failed';
  /** Why it is not healthy. */
  readonly problem?: string;
  /** Pools with the same value here draw on the same free space, which is then counted once. */
  readonly sharesSpace?: string;
  /** Deleted volumes and snapshots whose space has not come back yet. `bytes` is the sum of their sizes, if known. */
  readonly freeing?: { readonly count: number; readonly bytes?: number };
}

/** What a back end offers as seen from one node. */
export interface NodeReport {
  readonly pools: readonly PoolReport[];
  /** Added to the node's own name, which the engine always reports. */
  readonly topology?: Topology;
}

/** Describes the storage that this node reaches. Back ends implement it. The engine adds addresses and disks. */
export interface NodeInventory {
  /** Asked about once a minute, and after each change that this node makes. */
  describe(call: Call): Promise<NodeReport>;
}

/** The token by which a back end's `NodeInventory` is injected, replaced or wrapped. */
export const NodeInventory: Token<NodeInventory> = contractToken('NodeInventory');

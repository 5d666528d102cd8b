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
  /** Where its volumes can be reached from, if not from everywhere. Capacity is then counted only there. */
  readonly topology?: Topology;
  /** Deleted volumes and snapshots whose space has not come back yet. `bytes` is the sum of their sizes, if known. */
  readonly freeing?: { readonly count: number; readonly bytes?: number };
}

/** What a back end offers as seen from one node. */
export interface NodeReport {
  readonly pools: readonly PoolReport[];
  /** Added to the node's own name, which the engine always reports. */
  readonly topology?: Topology;
}

/** The names by which a node logs in to storage. */
export interface Initiator {
  /** For iSCSI. */
  readonly iqn?: string;
  /** For NVMe. */
  readonly nqn?: string;
}

/** How a storage system knows a node. A back end with connectors gets the {@link Initiator}'s names from the engine. */
export interface NodeIdentity extends Initiator {
  /** What `NodeInventory.locateNode` said. */
  readonly id?: string;
}

/** What a node knows of itself. */
export interface NodeLocation {
  /** The storage system's name for this machine, such as a cloud's instance id. */
  readonly id?: string;
  /** Added to that of the {@link NodeReport}. */
  readonly topology?: Topology;
}

/** Describes the storage that this node reaches. Back ends implement it. The engine adds addresses and disks. */
export interface NodeInventory {
  /** Asked about once a minute, and after each change that this node makes. */
  describe(call: Call): Promise<NodeReport>;
  /** Says where this node is, without asking the storage system. Its first answer is kept until Hawser restarts. */
  locateNode?(call: Call): Promise<NodeLocation>;
}

/** The token by which a back end's `NodeInventory` is injected, replaced or wrapped. */
export const NodeInventory: Token<NodeInventory> = contractToken('NodeInventory');

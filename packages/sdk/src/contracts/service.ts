import type { Call } from './call.js';
import type { Json, Query } from './store.js';

/** A node that has an agent, as the leader sees it. */
export interface Member {
  readonly node: string;
  /** Time since the leader last saw its heartbeat change, or began to look, on the leader's own clock. */
  readonly silentMs: number;
  /** Whether it has missed three heartbeats. */
  readonly silent: boolean;
}

/** What the leader half of a service works with. Outsiders only call it. */
export interface Cluster {
  members(): readonly Member[];
  /** Has the agent on `node` perform some work, and waits for its outcome. The call's secrets go along, sealed. */
  ask(node: string, work: Json, call: Call): Promise<Json>;
  /** Sets everything that is wanted on `node`, by name. It stays wanted until it is set again. */
  assign(node: string, wanted: Readonly<Record<string, Json>>, call: Call): Promise<void>;
}

/** The half of a service that runs on the elected controller. Outsiders implement it. */
export interface LeaderHalf {
  /** Records whose changes cause a refresh, besides a node joining, changing, going silent or leaving. */
  readonly watches?: readonly Query[];
  /** Also refresh at least this often. */
  readonly intervalMs?: number;
  /** Reconciles the cluster. Triggers that arrive meanwhile are merged into one more run. A failure is retried. */
  refresh(cluster: Cluster, call: Call): Promise<void>;
}

/** The half of a service that runs on every node. Outsiders implement it. */
export interface AgentHalf {
  /** Runs once, before the others. A failure is retried. */
  initialise?(call: Call): Promise<void>;
  /** Makes the node match what is wanted, and removes what is not. Runs at start-up and on each change. */
  configure?(wanted: Readonly<Record<string, Json>>, call: Call): Promise<void>;
  /** Does what the leader asked. Work that a crash cut short is done again, so it must be safe to repeat. */
  perform?(work: Json, call: Call): Promise<Json>;
}

/** Work that spans the cluster: the leader decides, and each node's agent acts on its own node. Outsiders implement it. */
export interface Service {
  /** Up to 20 characters from `a-z0-9-`. It names the service's lease and records. */
  readonly name: string;
  readonly leader?: LeaderHalf;
  readonly agent?: AgentHalf;
}

import type { Store } from '../contracts/store.js';
import type { Background } from '../engine/background.js';
import type { Core } from '../engine/core.js';
import type { Events } from '../events.js';
import type { Executor } from '../host/executor.js';

/** What the parts that span machines work with. */
export interface ClusterContext extends Core {
  readonly store: Store;
  readonly events: Events;
  readonly executor: Executor;
  readonly background: Background;
}

/** The limit for one round of background work on the store. */
export const ROUND_MS = 30_000;

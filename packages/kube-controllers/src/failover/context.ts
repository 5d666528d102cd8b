import type { Engine } from '@hawser/sdk/engine';
import type { Orchestrator } from './orchestrator.js';
import type { Prober } from './prober.js';

/** What every part of failover works with. */
export interface FailoverContext {
  readonly engine: Engine;
  readonly orchestrator: Orchestrator;
  /** Without it, only the grace period decides. */
  readonly prober?: Prober;
}

import type { Engine } from '@hawser/sdk/engine';
import type { Orchestrator } from './orchestrator.js';

/** What every part of failover works with. */
export interface FailoverContext {
  readonly engine: Engine;
  readonly orchestrator: Orchestrator;
}

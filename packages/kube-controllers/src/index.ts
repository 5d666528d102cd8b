export { startFailover, type FailoverOptions } from './failover/start.js';
export { createMoveOrchestrator, type MoveOrchestratorOptions } from './moves/orchestrator.js';
export type { Recycler } from './volumes/recycler-pod.js';
export { startVolumeControllers, type VolumeControllerOptions } from './volumes/start.js';

// `@hawser/kube-controllers/internal`: what the operator and the driver share with this package. It is not a public API.
export { isReady, withConditions, type Condition, type ConditionState } from '../conditions.js';
export { addressOf } from '../failover/kube-orchestrator.js';
export { findProbeObstacles, type ProbeObstacles } from '../failover/probe-check.js';
export { answerAsWitness, tcpProber } from '../failover/prober.js';
export { canFailOver, controllerNodes, redundancyOf } from '../failover/redundancy.js';
export { CONFIG_MAPS, PODS, POOLS, VOLUMES, type DriverCapabilities, type Pod } from '../kinds.js';
export { isDeleting, ownedBy, setFinalizer } from '../metadata.js';
export { BACKEND_LABEL, isServedBy, labelsOf, type Role } from '../names.js';
export { reportTakeover, type TakeoverInspector, type TakeoverReport } from '../takeover/report.js';
export { parseRecyclerTemplate } from '../volumes/recycler-pod.js';

// `@hawser/kube-controllers/internal`: what `@hawser/operator` shares with this package. It is not a public API.
export { withConditions, type Condition, type ConditionState } from '../conditions.js';
export { CONFIG_MAPS, PODS, POOLS, VOLUMES, type DriverCapabilities, type Pod } from '../kinds.js';
export { isDeleting, ownedBy, setFinalizer } from '../metadata.js';
export { BACKEND_LABEL, isServedBy } from '../names.js';
export { parseRecyclerTemplate } from '../volumes/recycler-pod.js';

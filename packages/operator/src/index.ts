export { startFailover, type FailoverOptions } from './failover/start.js';

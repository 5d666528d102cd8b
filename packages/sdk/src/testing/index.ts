export { describeConformance, type TestRunner } from './describe.js';
export type { CheckInfo, CheckResult, ConformanceOptions, Selection } from './options.js';
export { explainFailure, listChecks, runConformance } from './run.js';

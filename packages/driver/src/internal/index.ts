// `@hawser/driver/internal`: what the `hawser` command shares with the driver. It may change in any release.
// Every command loads this entry, so it must import no front end, store or controller.
// The driver imports from it too, so that the bundler makes one chunk of these files. Each chunk slows start-up.
export { DEFAULT_DATA_DIR, DEFAULT_ENDPOINT } from '../defaults.js';
export { describeFreeing } from '../freeing.js';
export { createProbeServer } from '../monitoring/probe-server.js';
export { exitNow } from '../process/exit.js';
export { handleUncaughtErrors } from '../process/uncaught-errors.js';

/** Loaded on demand, since the YAML parser would slow every start. */
export const importYamlFile = (): Promise<typeof import('../yaml-file.js')> => import('../yaml-file.js');

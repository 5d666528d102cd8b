/** The folder where the engine keeps its own files for one back end: its database, locks, mounts and helpers' logs. */
export abstract class StateDir {
  abstract readonly path: string;
}

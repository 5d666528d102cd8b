/** Work that a {@link Supervisor} keeps running. Outsiders only call it. */
export interface BackgroundTask {
  /** Aborts the work, and resolves once it has ended. */
  stop(): Promise<void>;
}

/**
 * Runs every background loop of a driver. Inject it, and start your loops in `Lifecycle.start`. It can be wrapped, but not
 * replaced: the engine stops and reports only the tasks that reach its own.
 */
export abstract class Supervisor {
  /**
   * Runs `work` until the engine stops, which is before `Lifecycle.stop`. If it throws, it is restarted after a back-off,
   * and shows in the probes meanwhile. Each attempt has its own signal, which aborts when that attempt fails.
   */
  abstract run(name: string, work: (signal: AbortSignal) => Promise<void>): BackgroundTask;
}

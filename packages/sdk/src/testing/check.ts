import type { CheckInfo } from './options.js';
import type { CheckContext } from './check-context.js';

export interface Check extends CheckInfo {
  /** The check applies in some runs and not in others, so it may run although it is among the expected skips. */
  readonly skipVaries?: boolean;
  /** Throws if the back end breaks the promise. What it makes through the context is removed afterwards. */
  run(context: CheckContext): Promise<void>;
}

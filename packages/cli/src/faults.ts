import type { Logger } from '@hawser/sdk';
import { exitNow } from './exit.js';

/** Decides what a fault of Hawser's own does to a process that is meant to keep running. */
export function handleFaults(log: Logger): void {
  const fieldsOf = (error: unknown): { error: unknown } => ({ error: error instanceof Error ? error.stack : error });
  // A promise that nobody waits for has interrupted nothing, and volumes must still be unmounted.
  process.on('unhandledRejection', (error) => log.error('Work failed that nothing was waiting for.', fieldsOf(error)));
  // Node's own way out would wait for a stuck thread, and leave a process that neither answers nor gets restarted.
  process.on('uncaughtException', (error) => {
    log.error('Hawser has met a fault of its own, and exits.', fieldsOf(error));
    exitNow(1);
  });
}

import type { Logger } from '@hawser/sdk';
import { exitNow } from './exit.js';

/** Has a long-running process log an unhandled rejection and go on, and log an uncaught exception and exit. */
export function handleUncaughtErrors(log: Logger): void {
  const fieldsOf = (error: unknown): { error: unknown } => ({ error: error instanceof Error ? error.stack : error });
  // No caller was waiting for that promise, so no operation was interrupted, and volumes must still be unmounted.
  process.on('unhandledRejection', (error) => log.error('Unhandled rejection. Hawser keeps running.', fieldsOf(error)));
  // Node's own exit would wait for a stuck thread, and leave a process that neither answers nor gets restarted.
  process.on('uncaughtException', (error) => {
    log.error('Uncaught exception. Hawser exits.', fieldsOf(error));
    exitNow(1);
  });
}

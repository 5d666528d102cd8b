import type { Logger } from '@hawser/sdk';
import { exitNow } from './exit.js';

/** Logs an unhandled rejection and goes on, and logs an uncaught exception and exits. Returns what stops listening. */
export function handleUncaughtErrors(log: Logger): () => void {
  const fieldsOf = (error: unknown): { error: unknown } => ({ error: error instanceof Error ? error.stack : error });
  // No caller was waiting for that promise, so no operation was interrupted, and volumes must still be unmounted.
  const goOn = (error: unknown): void => log.error('Unhandled rejection. Hawser keeps running.', fieldsOf(error));
  // Node's own exit would wait for a stuck thread, and leave a process that neither answers nor gets restarted.
  const exit = (error: unknown): void => {
    log.error('Uncaught exception. Hawser exits.', fieldsOf(error));
    exitNow(1);
  };
  process.on('unhandledRejection', goOn).on('uncaughtException', exit);
  return () => process.off('unhandledRejection', goOn).off('uncaughtException', exit);
}

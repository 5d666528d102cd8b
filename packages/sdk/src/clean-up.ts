import type { Call } from './contracts/call.js';
import { messageOf } from './errors.js';
import { withTimeout } from './time.js';

const CLEAN_UP_MS = 60_000;

/**
 * Runs work that must get its chance even after the call's deadline, such as undoing half an operation. It has a
 * deadline of its own. A failure is logged and not thrown, so that it cannot hide the error that led here.
 */
export async function cleanUp(
  call: Call,
  work: (call: Call) => Promise<unknown>,
  limitMs = CLEAN_UP_MS,
): Promise<void> {
  const { log, secrets } = call;
  const step: Call['step'] = (description, inner) => call.step(description, inner);
  try {
    await withTimeout(limitMs, undefined, (signal) => step('cleaning up', () => work({ log, secrets, step, signal })));
  } catch (error) {
    log.warn('Cleaning up failed, and is left for later.', { error: messageOf(error) });
  }
}

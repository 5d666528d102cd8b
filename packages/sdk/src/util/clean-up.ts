import { type Call, withSignal } from '../contracts/call.js';
import { messageOf } from '../errors.js';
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
  try {
    await withTimeout(limitMs, undefined, (signal) => call.step('cleaning up', () => work(withSignal(call, signal))));
  } catch (error) {
    call.log.warn('Cleaning up failed, and is left for later.', { error: messageOf(error) });
  }
}

import { type Logger, messageOf } from '@hawser/sdk';
import type { Component } from '../component.js';
import { exitNow } from './exit.js';

/** Kubernetes kills a pod 30 seconds after it asked it to stop. */
const STOP_LIMIT_MS = 28_000;

/** On SIGTERM or SIGINT, lets the driver finish starting, stops it, and ends the process. Returns what stops listening. */
export function exitOnSignal(starting: Promise<Component>, log: Logger): () => void {
  let stopping = false;
  const fail = (message: string): void => {
    process.stderr.write(`hawser: ${message}\n`);
    exitNow(1);
  };
  const stop = (signal: NodeJS.Signals): void => {
    // Ctrl-C under `npm start` arrives twice, from the terminal and from npm.
    if (stopping) return;
    stopping = true;
    setTimeout(() => fail('Stopping took too long, and was cut short.'), STOP_LIMIT_MS);
    starting
      .then((driver) => {
        log.info('Stopping. Mounted volumes are not disturbed.', { signal });
        return driver.stop();
      })
      .then(
        () => exitNow(0),
        // Deferred, so that the caller of `runDriver` can report a failed start first, with its own exit code.
        (error: unknown) => setImmediate(() => fail(messageOf(error))),
      );
  };
  process.on('SIGTERM', stop).on('SIGINT', stop);
  return () => process.off('SIGTERM', stop).off('SIGINT', stop);
}

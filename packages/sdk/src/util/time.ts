import { Timeout } from '../errors.js';

// Everything here rests on the global `setTimeout`, which a simulation can replace. `AbortSignal.timeout` and
// `node:timers/promises` would escape its clock.

/** Settles as `promise` does, or rejects once the signal aborts. The work behind the promise goes on. */
export function abortable<T>(promise: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = (): void => {
      reject(signal.reason instanceof Error ? signal.reason : new Timeout('The call was given up.'));
    };
    if (signal.aborted) abort();
    else signal.addEventListener('abort', abort, { once: true });
    const stopListening = (): void => {
      signal.removeEventListener('abort', abort);
    };
    promise.then(resolve, reject);
    promise.then(stopListening, stopListening);
  });
}

/** Waits, or rejects once the signal aborts. */
export async function sleep(ms: number, signal: AbortSignal): Promise<void> {
  let timer: NodeJS.Timeout | undefined;
  try {
    await abortable(new Promise((resolve) => (timer = setTimeout(resolve, ms))), signal);
  } finally {
    clearTimeout(timer);
  }
}

/** Runs `work` with a signal that aborts after `ms`, or when `parent` does. */
export async function withTimeout<T>(
  ms: number,
  parent: AbortSignal | undefined,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const controller = new AbortController();
  const follow = (): void => {
    controller.abort(parent?.reason);
  };
  const timer = setTimeout(() => {
    controller.abort(new Timeout(`There was no answer within ${seconds(ms)}.`));
  }, ms);
  if (parent?.aborted) follow();
  parent?.addEventListener('abort', follow, { once: true });
  try {
    return await work(controller.signal);
  } finally {
    clearTimeout(timer);
    parent?.removeEventListener('abort', follow);
  }
}

/** Asks again, soon at first, until `condition` holds. Returns `false` if it still does not after `limitMs`. */
export async function waitUntil(
  condition: () => boolean | Promise<boolean>,
  limitMs: number,
  signal: AbortSignal,
): Promise<boolean> {
  const end = performance.now() + limitMs;
  for (let pause = 2; !(await condition()); pause = Math.min(pause * 2, 200)) {
    if (performance.now() >= end) return false;
    await sleep(pause, signal);
  }
  return true;
}

/** Asks again, soon at first, until `ask` gives anything but `undefined`. Only the signal limits it. */
export async function poll<T>(ask: () => Promise<T | undefined>, signal: AbortSignal): Promise<T> {
  for (let pause = 20; ; pause = Math.min(pause * 2, 2000)) {
    const answer = await ask();
    if (answer !== undefined) return answer;
    await sleep(pause, signal);
  }
}

export function seconds(ms: number): string {
  return `${(ms / 1000).toFixed(ms < 10_000 ? 1 : 0)} s`;
}

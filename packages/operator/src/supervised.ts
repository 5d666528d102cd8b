import { setMaxListeners } from 'node:events';
import type { Engine } from '@hawser/sdk/engine';

/** Has the engine run `work`, and restart it if it fails. Returns a function that stops it, and waits for its end. */
export function supervised(
  engine: Engine,
  name: string,
  work: (signal: AbortSignal) => Promise<void>,
): () => Promise<void> {
  const stopping = new AbortController();
  let running = Promise.resolve();
  const attempt = async (signal: AbortSignal): Promise<void> => {
    setMaxListeners(0, signal);
    try {
      if (!signal.aborted) await work(signal);
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  };
  engine.supervise(name, (signal) => (running = attempt(AbortSignal.any([signal, stopping.signal]))));
  return async () => {
    stopping.abort();
    // The engine has reported a failure already.
    await running.catch(() => undefined);
  };
}

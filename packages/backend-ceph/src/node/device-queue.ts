import { basename } from 'node:path';
import { type Call, type Executor, InUse, withSignal } from '@hawser/sdk';
import { abortable, waitUntil, withTimeout } from '@hawser/sdk/util';
import { readIfPresent } from '../read-if-present.js';

const FLUSH_MS = 10_000;

/** The requests that a device has been given and has not finished. */
export function inFlight(device: string): { reads: number; writes: number } {
  const [reads = 0, writes = 0] = readIfPresent(`/sys/block/${basename(device)}/inflight`)
    .split(/\s+/)
    .map(Number);
  return { reads, writes };
}

/** Resolves once the kernel has nothing more to write to the device. A clean device needs no answer from its helper. */
export async function drain(device: string, program: string, executor: Executor, call: Call): Promise<void> {
  try {
    await withTimeout(FLUSH_MS, call.signal, async (signal) => {
      const idle = (): Promise<boolean> => waitUntil(() => inFlight(device).writes === 0, Infinity, signal);
      // A process that waits for a write cannot be killed, so wait first, or each retry would add a stuck `blockdev`.
      await idle();
      await abortable(
        executor.run(['blockdev', '--flushbufs', device], withSignal(call, signal), { accept: [1] }),
        signal,
      );
      await idle();
    });
  } catch (cause) {
    if (inFlight(device).writes === 0) throw cause;
    throw new InUse(
      `${device} is still writing back through ${program}. Check \`ceph status\`, and try again. Killing the process ` +
        'would lose what is cached.',
      { cause },
    );
  }
}

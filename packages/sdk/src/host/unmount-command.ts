import { type Call, withSignal } from '../contracts/call.js';
import { abortable, waitUntil, withTimeout } from '../util/time.js';
import { CommandFailed, type Executor } from './executor.js';
import { currentMountTable } from './mountinfo.js';

const LIMIT_MS = 30_000;

/** Whether the last unmount of such a filesystem says goodbye to a server, and waits for its answer. */
export function waitsForServer(type: string): boolean {
  return ['nfs', 'nfs4', 'cifs', 'smb3'].includes(type);
}

/**
 * Unmounts all that is at `path` in a child process, and returns `false` if it is busy. The kernel takes a mount out of
 * the table before it turns to the server, so this does not wait for a child that a dead server holds up.
 */
export async function unmountByCommand(executor: Executor, path: string, call: Call, lazy = false): Promise<boolean> {
  // Both looking at the path and running `umount.TYPE` would ask the server.
  const flags = ['--no-canonicalize', '--internal-only', '--no-mtab', ...(lazy ? ['--lazy'] : [])];
  const count = (): number => currentMountTable().stackAt(path).length;
  for (let before = count(); before > 0; before = count()) {
    const child = { ended: false };
    const running = withTimeout(LIMIT_MS, call.signal, (signal) =>
      abortable(executor.run(['umount', ...flags, '--', path], withSignal(call, signal)), signal),
    ).finally(() => (child.ended = true));
    try {
      await Promise.race([running, waitUntil(() => child.ended || count() < before, Infinity, call.signal)]);
    } catch (error) {
      if (count() < before) continue;
      if (error instanceof CommandFailed && error.result.stderr.includes('is busy')) return false;
      throw error;
    }
  }
  return true;
}

import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { Unavailable, messageOf } from '../errors.js';
import { leaveCgroup } from './cgroups.js';
import { environment } from './executor.js';

const HEARTBEAT_MS = 500;
const SILENCE_SECONDS = 15;

/**
 * Descriptor 3 is the filesystem's root, which no mount can cover. `$1` is the record of the freeze: it is locked while
 * the guard lives, and another process asks for a thaw by making it non-empty. Hawser sends dots as a heartbeat:
 * the guard freezes at the first, and thaws when they stop. It exits with 0 only if the filesystem stayed frozen
 * until Hawser sent `!`.
 */
const SCRIPT = `
  trap '' PIPE HUP INT TERM
  hear() { heard=$(timeout -s KILL ${SILENCE_SECONDS} dd bs=4096 count=1 2>/dev/null); [ -n "$heard" ]; }
  hear || exit 1
  exec 4>>"$1"
  flock -n 4 || { echo 'another Hawser has frozen it. Try again.' >&2; exit 1; }
  trap 'exec 3<&-; rm -f "$1"' EXIT
  fsfreeze --freeze /proc/self/fd/3 || exit 1
  echo frozen
  status=1
  while [ ! -s "$1" ] && hear; do
    case $heard in *!) status=0; break;; esac
  done
  fsfreeze --unfreeze /proc/self/fd/3 && exit $status`;

/** The process that owns a freeze. It outlives Hawser, and thaws at once if Hawser dies, or soon if it is stopped. */
export class FreezeGuard {
  /** Gives what the guard printed, once it and its children have ended. It never rejects. */
  readonly ended: Promise<string>;
  private heartbeat: NodeJS.Timeout | undefined;

  private constructor(private readonly child: ChildProcess) {
    child.stdin?.on('error', () => undefined); // Its exit code explains a broken pipe.
    this.ended = Promise.all([child.stderr ? text(child.stderr) : '', once(child, 'exit')]).then(
      ([output]) => output.trim(),
      messageOf,
    );
  }

  static async start(root: number, record: string): Promise<FreezeGuard> {
    const child = spawn('sh', ['-c', SCRIPT, 'hawser-freeze', record], {
      cwd: '/',
      detached: true,
      env: environment({}),
      stdio: ['pipe', 'pipe', 'pipe', root],
    });
    const guard = new FreezeGuard(child);
    try {
      await once(child, 'spawn');
      await leaveCgroup(Number(child.pid));
      return guard;
    } catch (error) {
      guard.release();
      throw error;
    }
  }

  /** Returns `false` if somebody else, such as a backup's hook, has frozen it. They must thaw it then. */
  async freeze(path: string): Promise<boolean> {
    const { stdin, stdout } = this.child;
    stdin?.write('.');
    this.heartbeat = setInterval(() => stdin?.write('.'), HEARTBEAT_MS);
    const output = await Promise.race([this.ended, ...(stdout ? [once(stdout, 'data')] : [])]);
    if (typeof output !== 'string') return true;
    if (output.includes('Device or resource busy')) return false;
    throw new Unavailable(`${path} could not be frozen: ${output || 'the process that guards the freeze was killed.'}`);
  }

  /** Thaws, and says whether the filesystem was frozen all the time until now. */
  async finish(): Promise<boolean> {
    this.release('!');
    await this.ended;
    return this.child.exitCode === 0;
  }

  /** Tells the guard to thaw and exit, without waiting for it. */
  release(last = ''): void {
    clearInterval(this.heartbeat);
    if (this.child.stdin?.writable) this.child.stdin.end(last);
  }
}

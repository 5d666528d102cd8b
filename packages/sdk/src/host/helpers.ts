import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { open, readFile, readdir, rm } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { inject } from '../backend/inject.js';
import type { Call } from '../contracts/call.js';
import { digest } from '../util/digest.js';
import { InUse, Unavailable, errnoOf } from '../errors.js';
import { waitUntil } from '../util/time.js';
import { helpersEndWithContainer, leaveCgroup } from './cgroups.js';
import { type Command, environment, explainSpawnError, signalIfAlive } from './executor.js';
import { makeFolders } from './folders.js';
import { StateDir } from './state-dir.js';

/** How to start a helper. The caller implements it. */
export interface HelperOptions {
  /** Polled until it is true. It checks something such as "the mount has appeared". */
  ready(): boolean | Promise<boolean>;
  /** Added to Hawser's own environment. */
  readonly env?: Readonly<Record<string, string>>;
}

/**
 * Long-lived processes that carry a volume's I/O, such as a FUSE daemon. They outlive Hawser and its container, and are
 * found again by a name of the back end's choosing. Inject it.
 */
export abstract class Helpers {
  /**
   * Starts the helper unless it runs, waits until it is ready, and returns its process id. The command must be a real
   * executable, not a script, and stay in the foreground. If it exits first, the error has the end of its output.
   */
  abstract start(name: string, command: Command, options: HelperOptions, call: Call): Promise<number>;
  /** The helper's process id, if it runs. */
  abstract find(name: string): Promise<number | undefined>;
  /** Asks the helper to end, kills it after five seconds, and resolves only once it is gone. */
  abstract stop(name: string, call: Call): Promise<void>;
}

const GRACE_MS = 5000;

/** One by one, a busy node's processes would take thousands of turns of the event loop. */
const READS_AT_ONCE = 32;

const ENDS_WITH_CONTAINER =
  "This helper ends with Hawser's container, which will cut off the volume. Share the host's processes with the " +
  'container: hostPID in a pod, --pid=host with Docker.';

/**
 * A helper is known by its `argv[0]`, a path inside its own folder. Unlike a pid file, that exists from the process's
 * first instant, and is never reused for another process.
 */
export class ProcessHelpers implements Helpers {
  /** Where each helper was last found, since looking through all processes is slow. */
  private readonly pids = new Map<string, number>();

  constructor(@inject(StateDir) private readonly state: StateDir) {}

  start(name: string, command: Command, options: HelperOptions, call: Call): Promise<number> {
    return call.step(`starting ${command[0]}`, async () => {
      const folder = this.folderOf(name);
      const pid = (await this.find(name)) ?? (await launch(folder, command, options));
      await leaveCgroup(pid);
      if (await helpersEndWithContainer()) call.log.warn(ENDS_WITH_CONTAINER, { helper: name });
      await waitUntil(
        async () => {
          // Not by its command line, which is empty for a moment while the kernel loads the program.
          if (!(await hasEnded(pid))) return options.ready();
          const output = (await readFile(join(folder, 'log'), 'utf8')).trim().split('\n').slice(-3).join(' ');
          throw new Unavailable(`${command[0]} exited before it was ready${output ? `: ${output}` : '.'}`);
        },
        Infinity,
        call.signal,
      );
      return pid;
    });
  }

  async find(name: string): Promise<number | undefined> {
    const folder = this.folderOf(name);
    const last = this.pids.get(name);
    const pid = last !== undefined && (await belongsTo(folder, last)) ? last : (await processesOf(folder))[0];
    if (pid === undefined) this.pids.delete(name);
    else this.pids.set(name, pid);
    return pid;
  }

  stop(name: string, call: Call): Promise<void> {
    return call.step(`stopping the helper ${name}`, async () => {
      const folder = this.folderOf(name);
      const pids = await processesOf(folder);
      const gone = async (): Promise<boolean> => (await Promise.all(pids.map(hasEnded))).every(Boolean);
      for (const pid of pids) {
        signalIfAlive(pid, 'SIGTERM');
        // A stopped helper would never get to write back what it has.
        signalIfAlive(pid, 'SIGCONT');
      }
      if (!(await waitUntil(gone, GRACE_MS, call.signal))) {
        for (const pid of await processesOf(folder)) signalIfAlive(pid, 'SIGKILL');
        if (!(await waitUntil(gone, GRACE_MS, call.signal))) {
          throw new InUse(`The helper ${name} (process ${pids.join(', ')}) is stuck in the kernel and has not ended.`);
        }
      }
      this.pids.delete(name);
      await rm(folder, { recursive: true, force: true });
    });
  }

  private folderOf(name: string): string {
    return join(this.state.path, 'helpers', `${name.replace(/\W+/g, '-').slice(-60)}-${digest(name, 12)}`);
  }
}

async function launch(folder: string, [program, ...args]: Command, options: HelperOptions): Promise<number> {
  await makeFolders(folder, 0o700);
  // A file, not a pipe: a pipe would break when Hawser exits.
  const log = await open(join(folder, 'log'), 'w', 0o600);
  try {
    const child = spawn(program, args, {
      argv0: join(folder, basename(program)),
      cwd: '/',
      detached: true,
      env: environment(options.env),
      stdio: ['ignore', log.fd, log.fd],
    });
    child.unref();
    await once(child, 'spawn');
    return Number(child.pid);
  } catch (cause) {
    throw explainSpawnError(program, cause);
  } finally {
    await log.close();
  }
}

async function processesOf(folder: string): Promise<number[]> {
  const pids = (await readdir('/proc')).map(Number).filter(Number.isInteger);
  const found = [];
  while (pids.length > 0) {
    const batch = pids.splice(0, READS_AT_ONCE);
    const belongs = await Promise.all(batch.map((pid) => belongsTo(folder, pid)));
    found.push(...batch.filter((_, index) => belongs[index]));
  }
  return found;
}

async function belongsTo(folder: string, pid: number): Promise<boolean> {
  return (await readProcess(pid, 'cmdline')).startsWith(`${folder}/`);
}

/** A dying process loses its command line before it closes its sockets, so only its state shows that it has ended. */
async function hasEnded(pid: number): Promise<boolean> {
  const status = await readProcess(pid, 'status');
  return status === '' || (/^State:\s+Z/m.test(status) && /^Threads:\s+1$/m.test(status));
}

/** Empty if the process is gone. */
async function readProcess(pid: number, file: string): Promise<string> {
  try {
    return await readFile(`/proc/${pid}/${file}`, 'utf8');
  } catch (error) {
    if (errnoOf(error) === 'ENOENT' || errnoOf(error) === 'ESRCH') return '';
    throw error;
  }
}

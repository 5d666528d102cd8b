import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { constants } from 'node:os';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import type { Call } from '../contracts/call.js';
import { HawserError, Refused, errnoOf } from '../errors.js';

/** A program and its arguments. No shell ever sees them. */
export type Command = readonly [program: string, ...args: string[]];

/** How to run a command. */
export interface RunOptions {
  /** Sent to standard input. This, or `env`, is how a secret reaches a program. */
  readonly input?: string | Uint8Array;
  /** Sent to standard input as it comes, in place of `input`. If it fails, the command is killed, and `run` throws that error. */
  readonly feed?: AsyncIterable<Uint8Array>;
  /** Reads standard output as it comes, to its end, and leaves `stdout` empty. If it fails, likewise. */
  readonly consume?: (stdout: Readable) => Promise<void>;
  /** Added to Hawser's own environment. */
  readonly env?: Readonly<Record<string, string>>;
  /** Exit codes besides 0 that are an answer, not a failure. */
  readonly accept?: readonly number[];
  /** A second command, which reads the first one's output. Both must succeed, and the result is the second's. */
  readonly pipeTo?: Command;
}

/** What a command printed, and how it ended. */
export interface RunResult {
  readonly stdout: string;
  readonly stderr: string;
  readonly exitCode: number;
}

/** A command failed. Catch it to turn the program's output into a more exact error. */
export class CommandFailed extends HawserError {
  constructor(
    readonly program: string,
    readonly result: RunResult,
  ) {
    const output = (result.stderr.trim() || result.stdout.trim()).replace(/\s*\n\s*/g, ' ').slice(-1000);
    // Arguments are left out: CSI counts mount options as sensitive.
    super(
      /No space left on device|Disk quota exceeded/.test(output) ? 'NoSpace' : 'Internal',
      `${program} failed with exit code ${result.exitCode}${output ? `: ${output}` : '.'}`,
    );
  }
}

/** Runs programs. Inject it. */
export abstract class Executor {
  /** Runs a command in the C locale, and kills it and its children when the call's signal aborts. */
  abstract run(command: Command, call: Call, options?: RunOptions): Promise<RunResult>;
}

export class ProcessExecutor implements Executor {
  run(command: Command, call: Call, options: RunOptions = {}): Promise<RunResult> {
    const commands = options.pipeTo ? [command, options.pipeTo] : [command];
    return call.step(`running ${commands.map(([program]) => program).join(' | ')}`, async () => {
      call.signal.throwIfAborted();
      const first = launch(command, 'pipe', options);
      first.stdin?.on('error', () => undefined); // A program need not read its input.
      const second = options.pipeTo && launch(options.pipeTo, first.stdout ?? 'ignore', options);
      // With this end of the pipe left open, the first program would never learn that the second has died.
      if (second) first.stdout?.destroy();

      const children = second ? [first, second] : [first];
      const kill = (): void => {
        children.forEach(killGroup);
      };
      const streamFailures: unknown[] = [];
      const giveUp = (error: unknown): void => {
        streamFailures.push(error);
        kill();
      };
      const { accept = [], consume, feed, input } = options;
      if (feed) feedTo(first, feed, giveUp);
      else first.stdin?.end(input);
      const read = async (stdout: Readable): Promise<string> => {
        if (!consume) return text(stdout);
        await consume(stdout).catch(giveUp);
        stdout.destroy();
        return '';
      };
      call.signal.addEventListener('abort', kill);
      // Waits for the children's real end even after a kill: until then they may still be changing the volume.
      const outcomes = await Promise.allSettled(children.map((child) => outcomeOf(child, accept, read)));
      call.signal.removeEventListener('abort', kill);

      const failures = outcomes.flatMap((outcome): unknown[] =>
        outcome.status === 'rejected' ? [outcome.reason] : [],
      );
      const last = outcomes.at(-1);
      if (failures.length + streamFailures.length === 0 && last?.status === 'fulfilled') return last.value;
      call.signal.throwIfAborted();
      throw (
        failures.find((failure) => !isConsequence(failure, streamFailures.length > 0)) ??
        streamFailures[0] ??
        failures[0]
      );
    });
  }
}

/** The program is killed before it can see the end of an input that failed, which it might take for the whole. */
function feedTo({ stdin }: ChildProcess, feed: AsyncIterable<Uint8Array>, onFailure: (error: unknown) => void): void {
  const source = Readable.from(feed, { objectMode: false });
  if (!stdin) return;
  source.on('error', onFailure).pipe(stdin);
  stdin.on('close', () =>
    source
      .off('error', onFailure)
      .on('error', () => undefined)
      .destroy(),
  );
}

export function environment(extra: RunOptions['env']): NodeJS.ProcessEnv {
  // An ordinary user's PATH often lacks the folders where mkfs and blkid are.
  return { ...process.env, PATH: `${process.env.PATH ?? '/usr/bin:/bin'}:/usr/sbin:/sbin`, LC_ALL: 'C', ...extra };
}

export function explainSpawnError(program: string, cause: unknown): unknown {
  // A search of PATH ends in EACCES if any folder on it is closed to this user.
  return errnoOf(cause) === 'ENOENT' || errnoOf(cause) === 'EACCES'
    ? new Refused(
        `The program ${program} is not installed on this node, or is not on Hawser's PATH, or may not be run.`,
        { cause },
      )
    : cause;
}

function launch([program, ...args]: Command, stdin: 'pipe' | 'ignore' | Readable, options: RunOptions): ChildProcess {
  return spawn(program, args, { stdio: [stdin, 'pipe', 'pipe'], env: environment(options.env), detached: true });
}

async function outcomeOf(
  child: ChildProcess,
  accept: readonly number[],
  readOutput: (stdout: Readable) => Promise<string>,
): Promise<RunResult> {
  const read = (stream: Readable | null, how: typeof readOutput): Promise<string> | string =>
    stream && !stream.destroyed ? how(stream) : '';
  const [stdout, stderr] = await Promise.all([
    read(child.stdout, readOutput),
    read(child.stderr, text),
    once(child, 'exit'),
  ]).catch((cause: unknown) => {
    throw explainSpawnError(child.spawnfile, cause);
  });
  const exitCode = child.exitCode ?? 128 + (child.signalCode ? constants.signals[child.signalCode] : 0);
  const result = { stdout, stderr, exitCode };
  if (exitCode !== 0 && !accept.includes(exitCode)) throw new CommandFailed(child.spawnfile, result);
  return result;
}

function killGroup({ pid }: ChildProcess): void {
  if (pid !== undefined) signalIfAlive(-pid, 'SIGKILL');
}

export function signalIfAlive(pid: number, signal: NodeJS.Signals): void {
  try {
    process.kill(pid, signal);
  } catch (error) {
    if (errnoOf(error) !== 'ESRCH') throw error;
  }
}

/** When the reader of a pipe fails, its writer fails too, but its error is not the cause. Nor is that of a program that was killed. */
function isConsequence(failure: unknown, wasKilled: boolean): boolean {
  return (
    failure instanceof CommandFailed &&
    (failure.result.exitCode === 128 + constants.signals.SIGPIPE ||
      (wasKilled && failure.result.exitCode === 128 + constants.signals.SIGKILL) ||
      /Broken pipe|Connection reset by peer/.test(failure.result.stderr))
  );
}

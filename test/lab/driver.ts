import { readFileSync, readdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { execa } from 'execa';
import { HAWSER, eventually } from './labs.js';

export type Driver = Awaited<ReturnType<typeof startDriver>>;

/**
 * Runs `hawser serve` with its socket and its data in `dir`. `prefix` is a command that enters another machine, and
 * `program` is another build of `hawser`, such as the one from `buildRelease`.
 */
export async function startDriver(dir: string, args: string[] = [], prefix = ['env'], program = HAWSER) {
  const endpoint = `unix://${join(dir, 'csi.sock')}`;
  const within = (command: string[], options = {}) => execa(prefix[0], [...prefix.slice(1), ...command], options);
  const serve = ['node', program, 'serve', '--endpoint', endpoint, '--data-dir', join(dir, 'data'), ...args];
  // A back end is looked for in the working folder first, where another build would find today's.
  if (program !== HAWSER) serve.unshift('env', '--chdir', dirname(program));
  // The shell tells the process's id as its own machine knows it.
  const child = within(['sh', '-c', 'echo $$; exec "$@"', 'sh', ...serve], { reject: false, buffer: false });
  const output = { stdout: '', stderr: '' };
  child.stdout.on('data', (text) => (output.stdout += text));
  child.stderr.on('data', (text) => (output.stderr = (output.stderr + text).slice(-100_000)));
  let running = true;
  const ended = child.finally(() => (running = false));
  await eventually(
    () => {
      if (running && !output.stdout.includes('serving')) throw new Error(`Hawser did not start: ${output.stderr}`);
    },
    60_000,
    10,
  );
  if (!running) throw new Error(`Hawser ended: ${output.stderr}`);
  const pid = output.stdout.split('\n')[0];

  /** Runs a command of the CLI against this driver. It does not throw. */
  const hawser = (...command: string[]) =>
    within(['node', program, ...command], { env: { HAWSER_ENDPOINT: endpoint }, reject: false });
  return {
    endpoint,
    output,
    hawser,
    /** Runs a command of the CLI that must succeed, and returns what it printed as JSON. */
    async json(...command: string[]) {
      const { exitCode, stdout, stderr } = await hawser(...command, '-o', 'json');
      if (exitCode !== 0) throw new Error(`hawser ${command.join(' ')}: ${stderr}`);
      return JSON.parse(stdout);
    },
    /** Of a driver on this machine. */
    usage: () => ({
      residentMiB: Number(/VmRSS:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1]) / 1024,
      descriptors: readdirSync(`/proc/${pid}/fd`).length,
    }),
    /** Returns the exit code. */
    async stop(signal = 'TERM') {
      if (running) await within(['sh', '-c', 'kill -s "$0" "$1"', signal, pid], { reject: false });
      return (await ended).exitCode;
    },
  };
}

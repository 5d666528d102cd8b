import { join } from 'node:path';
import { connect } from '@hawser/frontend-csi/client';
import { execa } from 'execa';
import { HAWSER, eventually, scratch } from './labs.js';

export type Served = Awaited<ReturnType<typeof serve>>;

/** Runs `hawser serve`, with its socket and data in `dir`, and resolves once it answers. `prefix` enters a machine. */
export async function serve(args: string[], { prefix = ['env'], dir = scratch(), env = {} } = {}) {
  const endpoint = `unix://${join(dir, 'csi.sock')}`;
  const command = [process.execPath, HAWSER, 'serve', '--endpoint', endpoint, '--data-dir', join(dir, 'data'), ...args];
  // In a process group of its own, so that a signal gets past the prefix.
  const child = execa(prefix[0], [...prefix.slice(1), ...command], { env, detached: true, all: true, reject: false });
  let output = '';
  let running = true;
  child.all.on('data', (data) => (output += data));
  const ended = child.then(() => (running = false));
  const client = connect(endpoint);
  const stop = async (signal: NodeJS.Signals = 'SIGTERM') => {
    if (running) process.kill(-child.pid!, signal);
    await ended;
    client.close();
  };
  await eventually(() => running && client.identity.getPluginInfo({}, { timeoutMs: 2000 }), 60_000, 50).catch(() =>
    stop('SIGKILL'),
  );
  if (!running) {
    client.close();
    throw new Error(`hawser serve did not start:\n${output}`);
  }
  return {
    dir,
    /** The server's own, unless a prefix forks. */
    pid: child.pid!,
    endpoint,
    client,
    stop,
    /** What it has printed so far. */
    output: () => output,
    /** Runs another `hawser` command against it. */
    hawser: async (...words: string[]) =>
      (await execa(process.execPath, [HAWSER, ...words], { env: { HAWSER_ENDPOINT: endpoint } })).stdout,
  };
}

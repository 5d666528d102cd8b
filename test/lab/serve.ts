import { connect } from '@hawser/frontend-csi/client';
import { startDriver } from './driver.js';
import { scratch } from './labs.js';

export type Served = Awaited<ReturnType<typeof serve>>;

/** One of several drivers: it has a folder and variables of its own, and a CSI client. `prefix` enters a machine. */
export async function serve(args: string[], { prefix = [] as string[], dir = scratch(), env = {} } = {}) {
  const variables = Object.entries(env).map(([name, value]) => `${name}=${value}`);
  const { endpoint, output, hawser, stop } = await startDriver(dir, args, [...prefix, 'env', ...variables]);
  const client = connect(endpoint);
  return {
    dir,
    endpoint,
    client,
    /** As its own machine knows it. */
    pid: parseInt(output.stdout),
    /** What it has printed so far. */
    output: () => output.stdout + output.stderr,
    /** Runs a command of the CLI against it, which must succeed. */
    async hawser(...words: string[]) {
      const result = await hawser(...words);
      if (result.failed) throw result;
      return result.stdout;
    },
    stop: (signal: NodeJS.Signals = 'SIGTERM') => stop(signal.slice('SIG'.length)).finally(client.close),
  };
}

import { readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { parse } from 'yaml';
import { type KubeLab, eventually } from './labs.js';

/** A folder with kubernetes-csi's snapshot controller, its four sidecars and its snapshot CRDs, if one was given. */
export const CSI_SIDECARS = process.env.CSI_SIDECARS;

export type StandardProgram = Awaited<ReturnType<typeof startStandard>>;

export function standardCrds() {
  return readdirSync(CSI_SIDECARS!)
    .filter((file) => /snapshot\.storage\.k8s\.io_.*\.yaml$/.test(file))
    .map((file) => parse(readFileSync(join(CSI_SIDECARS!, file), 'utf8')));
}

/** Runs one of those programs on `cp`, with the administrator's rights. */
export async function startStandard(kube: KubeLab, name: string, ...flags: string[]) {
  const command = [join(CSI_SIDECARS!, name), `--kubeconfig=${join(kube.dir, 'pki/admin.conf')}`, '-v=2', ...flags];
  // The shell tells the process's id as its own machine knows it.
  const child = kube.on('cp', ['sh', '-c', 'echo $$; exec "$@"', 'sh', ...command], { reject: false, buffer: false });
  const output = { stdout: '', stderr: '' };
  child.stdout.on('data', (text) => (output.stdout += text));
  child.stderr.on('data', (text) => (output.stderr = (output.stderr + text).slice(-6000)));
  let running = true;
  const ended = child.finally(() => (running = false));
  const pid = await eventually(() => /^\d+/.exec(output.stdout)![0], 20_000, 20);
  return {
    report: () => `${name} ${running ? 'is running' : 'has ended'}:\n${output.stderr}`,
    async stop() {
      if (running) await kube.on('cp', ['sh', '-c', 'kill -s KILL "$0"', pid], { reject: false });
      await ended;
    },
  };
}

// Shell lines with the real `hawser` command, as the manual has them.
import { randomBytes } from 'node:crypto';
import { execa } from 'execa';
import { HAWSER } from './labs.js';
import type { Served } from './serve.js';
import { describeFolder, fillFolder } from './transfers.js';

/** Runs in the driver's folder, and does not throw. `exec node "$BIN"` gives the command the shell's process. */
export function shell({ dir, endpoint }: Served, script: string) {
  const env = { BIN: HAWSER, HAWSER_ENDPOINT: endpoint, RESTIC_REPOSITORY: `${dir}/restic`, RESTIC_PASSWORD: 'lab' };
  return execa('bash', ['-o', 'pipefail', '-ec', `hawser() { node "$BIN" "$@"; }\n${script}`], {
    cwd: dir,
    env: { ...env, RESTIC_CACHE_DIR: `${dir}/restic-cache` },
    stdin: 'ignore',
    reject: false,
  });
}

/** Returns what a script that must succeed has printed. */
export async function succeed(driver: Served, script: string) {
  const result = await shell(driver, script);
  if (result.failed) throw result;
  return result.stdout;
}

/** Mounts a volume while `work` runs. */
export async function mounted<T>({ client: { admin }, dir }: Served, name: string, work: (path: string) => Promise<T>) {
  const { handle } = (await admin.listVolumes()).volumes.find((volume) => volume.name === name);
  const path = `${dir}/${randomBytes(4).toString('hex')}`;
  await admin.mount({ handle, path });
  return work(path).finally(() => admin.unmount({ path }));
}

export const contentsOf = (driver: Served, name: string) => mounted(driver, name, describeFolder);

/** Makes a volume with known files, and describes them. */
export async function createFilled(driver: Served, name: string, ...options: string[]) {
  await driver.hawser('volume', 'create', name, '--size', '64Mi', ...options);
  return mounted(driver, name, (path) => fillFolder(path).then(() => describeFolder(path)));
}

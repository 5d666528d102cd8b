import { readFile, readdir, readlink } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';

/** MicroK8s gives its kubelet this folder in a file of arguments, which no command line shows. */
const MICROK8S = '/var/snap/microk8s/common/var/lib/kubelet';

/**
 * The folder that kubelet uses, if on the node `dir` is only a link to it. The driver registers through such a link, but
 * is then asked to mount at paths that its container lacks. A link that kubelet itself goes through does no harm.
 */
export async function folderBehindLink(dir: string, nodeRoot = '/proc/1/root'): Promise<string | undefined> {
  const link = await readlink(join(nodeRoot, dir)).catch(() => undefined);
  if (link === undefined) return undefined;
  const target = resolve(dirname(dir), link);
  if (target === MICROK8S) return target;
  for (const pid of (await readdir('/proc')).filter((name) => /^\d+$/.test(name))) {
    const commandLine = await readFile(`/proc/${pid}/cmdline`, 'utf8').catch(() => '');
    const [, rootDir] = /\0--root-dir[=\0]([^\0]+)/.exec(commandLine) ?? [];
    if (rootDir !== undefined && resolve(rootDir) === target) return target;
  }
  return undefined;
}

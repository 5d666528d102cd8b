import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Refused, errnoOf, messageOf } from '../errors.js';

/** The cgroups whose processes are all killed when Hawser stops: a pod's, a Nomad task's or a systemd service's. */
const KILLED_ON_STOP = /kubepods|nomad|\.service$/m;

/** The hierarchies as process 1 has them mounted. In a pod with `hostPID`, those are the host's. */
const HOST_CGROUPS = '/proc/1/root/sys/fs/cgroup';

/** Moves a helper out of Hawser's cgroup, if stopping Hawser would otherwise kill it. */
export async function leaveCgroup(pid: number): Promise<void> {
  const own = await readFile('/proc/self/cgroup', 'utf8');
  if (!KILLED_ON_STOP.test(own)) return;
  for (const folder of helperCgroups(own)) {
    try {
      await mkdir(folder).catch((error: unknown) => {
        if (errnoOf(error) !== 'EEXIST') throw error;
      });
      await writeFile(join(folder, 'cgroup.procs'), String(pid));
    } catch (cause) {
      // The host may not mount every hierarchy, and the helper may have exited, which the caller reports.
      if (errnoOf(cause) === 'ENOENT' || errnoOf(cause) === 'ESRCH') continue;
      throw new Refused(
        `A helper process cannot leave Hawser's cgroup (${messageOf(cause)}), so a restart of Hawser would cut off ` +
          'the volume. Run the node privileged, with hostPID.',
        { cause },
      );
    }
  }
}

/** Where helpers go in each hierarchy that `/proc/self/cgroup` lists. */
export function helperCgroups(own: string): string[] {
  const controllers = own
    .trim()
    .split('\n')
    .map((line) => (line.split(':')[1] ?? '').replace('name=', ''));
  const version1 = controllers.some(Boolean);
  return controllers.map((controller) => {
    const hierarchy = join(HOST_CGROUPS, controller || (version1 ? 'unified' : ''));
    // A new cpuset has no CPUs, and takes no process until it is given some.
    return controller.includes('cpuset') ? hierarchy : join(hierarchy, 'hawser-helpers');
  });
}

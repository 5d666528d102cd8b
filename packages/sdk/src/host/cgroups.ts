import { execFile } from 'node:child_process';
import { readFile, readlink } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { Refused } from '../errors.js';
import { environment } from './executor.js';

/** The cgroups whose processes are all killed when Hawser stops: a pod's, a container's or a systemd service's. */
const KILLED_ON_STOP = /kubepods|nomad|docker|libpod|\.service$/m;

/** The hierarchies as process 1 has them mounted. In a pod with `hostPID`, those are the host's. */
export const HOST_CGROUPS = '/proc/1/root/sys/fs/cgroup';

/** The host may not mount every hierarchy, and the process may have exited, which the caller reports. */
const MOVE = `
  pid=$1; shift
  ls /proc/1/root/ >/dev/null || exit
  for cgroup; do
    [ -e "\${cgroup%/*}/cgroup.procs" ] || [ -e "$cgroup/cgroup.procs" ] || continue
    [ -d "$cgroup" ] || mkdir "$cgroup" || [ -d "$cgroup" ] || exit
    echo "$pid" >"$cgroup/cgroup.procs" || [ ! -e "/proc/$pid" ] || exit
  done`;

/**
 * With systemd's `nsdelegate`, the kernel lets nobody move a process out of the cgroup namespace that they are in
 * themselves. It answers ENOENT.
 */
const IN_HOST_NAMESPACE = ['nsenter', '--target=1', '--cgroup', '--'];

/** Moves a process out of Hawser's cgroup, if stopping Hawser would otherwise kill it. */
export async function leaveCgroup(pid: number): Promise<void> {
  const own = await readFile('/proc/self/cgroup', 'utf8');
  // In a namespace of its own, as Docker gives on cgroup v2, a container sees its cgroup as `/`.
  const isPrivate = await hasOwnCgroupNamespace();
  if (!isPrivate && (!KILLED_ON_STOP.test(own) || (await sharesCgroupWithInit()))) return;
  const move = ['sh', '-c', MOVE, 'sh', String(pid), ...helperCgroups(own)];
  const [program = '', ...args] = isPrivate ? [...IN_HOST_NAMESPACE, ...move] : move;
  await promisify(execFile)(program, args, { env: environment({}) }).catch((cause: unknown) => {
    const { stderr = '' } = cause as { stderr?: string };
    throw new Refused(
      `A helper process cannot leave Hawser's cgroup (${stderr.trim() || `${program} failed`}), so a restart of Hawser ` +
        'would cut off the volume. Run the node privileged, with hostPID.',
      { cause },
    );
  });
}

/** Whether Hawser is in a container that has its own process 1. Then no helper outlives it, in whichever cgroup. */
export async function helpersEndWithContainer(): Promise<boolean> {
  const isHosts = (await readlink('/proc/self/ns/pid')) === HOST_PID_NAMESPACE;
  return !isHosts && !(await hasOwnCgroupNamespace()) && (await sharesCgroupWithInit());
}

/** The kernel gives its first namespace this fixed number. */
const HOST_PID_NAMESPACE = 'pid:[4026531836]';

async function hasOwnCgroupNamespace(): Promise<boolean> {
  const own = await readlink('/proc/self/ns/cgroup');
  // Whoever may not look at init's namespace may not enter it either.
  return own !== (await readlink('/proc/1/ns/cgroup').catch(() => own));
}

async function sharesCgroupWithInit(): Promise<boolean> {
  const [own, init] = await Promise.all(['self', '1'].map((pid) => readFile(`/proc/${pid}/cgroup`, 'utf8')));
  return own === init;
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

import { readFileSync, readdirSync, readlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import type { KubeLab } from './labs.js';

/** Stops every process of one of the lab's machines, or those of them that run `program`. Returns what wakes them. */
export async function freeze(kube: KubeLab, machine: string, program = '') {
  const { stdout: namespace } = await kube.on(machine, ['readlink', '/proc/self/ns/pid']);
  const [cgroup] = readFileSync(join(kube.dir, machine, 'cgroups'), 'utf8').match(/kube-lab-\d+-\w+$/m);
  // Pods have process namespaces of their own, and what `kube.on` started is outside the machine's cgroup.
  const isOn = (pid) => readlinkSync(`/proc/${pid}/ns/pid`) === namespace || read(pid, 'cgroup').includes(cgroup);
  const pids = processes((pid) => isOn(pid) && (!program || read(pid, 'comm').trim() === program));
  // nsenter stops itself when its child stops, so it is only woken. If it were stopped too, it might do so after waking.
  const entrances = pids.map(parentOf).filter((pid) => unlessGone(() => read(pid, 'comm') === 'nsenter\n'));
  signal(pids, 'SIGSTOP');
  return () => signal([...pids, ...entrances], 'SIGCONT');
}

/** Leaves a machine a twentieth of a core, and starts 32 busy loops on it. The other machines keep theirs. Returns the repair. */
export function saturate(kube: KubeLab, machine: string) {
  const [cgroup] = readFileSync(join(kube.dir, machine, 'cgroups'), 'utf8').match(/^\/sys\/fs\/cgroup\/cpu[,/].*$/m);
  const limit = (microseconds: number) => writeFileSync(join(cgroup, 'cpu.cfs_quota_us'), `${microseconds}`);
  limit(5000);
  const spin = ['-c', 'echo $$ >"$0"/cgroup.procs && while :; do :; done', cgroup];
  const loops = Array.from({ length: 32 }, () => execa('sh', spin, { reject: false }));
  return async () => {
    for (const loop of loops) loop.kill('SIGKILL');
    limit(-1);
    await Promise.all(loops);
  };
}

const read = (pid: number, file: string) => readFileSync(`/proc/${pid}/${file}`, 'utf8');

const parentOf = (pid: number) => unlessGone(() => Number(/PPid:\s+(\d+)/.exec(read(pid, 'status'))[1]));

function processes(isMeant: (pid: number) => boolean) {
  return readdirSync('/proc')
    .map(Number)
    .filter((pid) => pid > 1 && unlessGone(() => isMeant(pid)));
}

function signal(pids: number[], name: NodeJS.Signals) {
  for (const pid of pids) unlessGone(() => process.kill(pid, name));
}

function unlessGone<T>(look: () => T) {
  try {
    return look();
  } catch {
    return undefined;
  }
}

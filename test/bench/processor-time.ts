// The machine's processor time by program, from /proc. A process that has ended counts among the children of its parent.
import { readFileSync, readdirSync } from 'node:fs';
import { rounded } from './csi-load.js';

const TICKS_A_SECOND = 100;
const KERNEL_THREADS = 2;
/** Programs with less of the whole are added up. */
const LEAST_SHARE = 0.01;

const read = (pid: string, file: string) => readFileSync(`/proc/${pid}/${file}`, 'utf8');

function programOf(pid: string, command: string, parent: number) {
  if (Number(pid) === process.pid) return 'this benchmark';
  if (parent === KERNEL_THREADS) return 'kernel threads';
  if (!read(pid, 'cmdline').includes('\0serve\0')) return command;
  return `Hawser's ${/\bHAWSER_ROLE=(\w+)/.exec(read(pid, 'environ'))?.[1] ?? 'driver'}`;
}

function readProcesses() {
  const found = new Map<
    number,
    { program: string; parent: number; startedAt: number; own: number; children: number }
  >();
  for (const pid of readdirSync('/proc').filter((name) => /^\d+$/.test(name))) {
    try {
      const [, command, rest] = /\((.*)\) (.*)/.exec(read(pid, 'stat'))!;
      // The first is the third field in proc(5).
      const fields = rest.split(' ').map(Number);
      const times = { own: fields[11] + fields[12], children: fields[13] + fields[14] };
      const [parent, startedAt] = [fields[1], fields[19]];
      found.set(Number(pid), { program: programOf(pid, command, parent), parent, startedAt, ...times });
    } catch {
      // It has just ended.
    }
  }
  return found;
}

function readMachine() {
  const [user, nice, system, idle, waiting, ...interrupts] = readFileSync('/proc/stat', 'utf8')
    .split(/\s+/)
    .slice(1, 8)
    .map(Number);
  return { busy: user + nice + system + interrupts[0] + interrupts[1], idle: idle + waiting };
}

/** Returns what gives the processor seconds since now. */
export function countProcessorTime() {
  const [before, machineBefore] = [readProcesses(), readMachine()];
  return () => {
    const [busy, idle] = (['busy', 'idle'] as const).map((state) => readMachine()[state] - machineBefore[state]);
    const ticks = new Map<string, number>();
    const add = (program: string, more: number) => ticks.set(program, (ticks.get(program) ?? 0) + more);
    const after = readProcesses();
    for (const { program, own, children } of after.values()) {
      add(program, own);
      add(`children of ${program}`, children);
    }
    const survivor = (pid: number) =>
      after.get(pid)?.startedAt === before.get(pid)?.startedAt ? after.get(pid) : undefined;
    for (const [pid, { own, children }] of before) {
      // One that has ended has handed all of its time to an ancestor, including what it had used before.
      let heir = pid;
      while (before.has(heir) && !survivor(heir)) heir = before.get(heir)!.parent;
      const program = survivor(heir)?.program;
      if (program === undefined) continue;
      add(heir === pid ? program : `children of ${program}`, -own);
      add(`children of ${program}`, -children);
    }
    const large = [...ticks].filter(([, used]) => used >= busy * LEAST_SHARE).sort(([, a], [, b]) => b - a);
    const others = large.reduce((left, [, used]) => left - used, busy);
    const rows = Object.entries({ idle, busy, ...Object.fromEntries(large), others });
    return Object.fromEntries(rows.map(([name, used]) => [name, rounded(used / TICKS_A_SECOND)]));
  };
}

import { existsSync, readFileSync, readdirSync } from 'node:fs';
import { basename } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { execa } from 'execa';
import { now } from './history.js';

// What the kernel says, from /proc and /sys alone: nothing here can hang on a stuck mount.

export const run = (program: string, ...args: string[]) => execa(program, args, { stdin: 'ignore' });

/** Returns whether the condition came true in time. */
export async function until(condition: () => unknown, limitMs = Infinity, pauseMs = 20) {
  for (const end = now() + limitMs; !(await condition()); await sleep(pauseMs)) if (now() > end) return false;
  return true;
}

function readOrEmpty(path: string) {
  try {
    return readFileSync(path, 'utf8');
  } catch {
    return '';
  }
}

/** In the order in which they were made, covered ones included. */
export function mounts() {
  return readFileSync('/proc/self/mountinfo', 'utf8')
    .trim()
    .split('\n')
    .map((line) => {
      const [own, filesystem] = line.split(' - ').map((half) => half.split(' '));
      return { root: own[3], path: own[4], type: filesystem[0], source: filesystem[1] };
    });
}

export const mountsBelow = (folder: string) => mounts().filter(({ path }) => path.startsWith(`${folder}/`));

export function loopDevicesBelow(folder: string) {
  return readdirSync('/sys/block')
    .filter((name) => readOrEmpty(`/sys/block/${name}/loop/backing_file`).startsWith(`${folder}/`))
    .map((name) => `/dev/${name}`);
}

/** The names of the device-mapper devices on top of those loop devices. */
export function mappedDevicesBelow(folder: string) {
  return loopDevicesBelow(folder)
    .flatMap((device) => readdirSync(`/sys/block/${basename(device)}/holders`))
    .map((holder) => readOrEmpty(`/sys/block/${holder}/dm/name`).trim());
}

/** `io.max` of each top-level cgroup. There is none without cgroup v2. */
export function ioMaxFiles() {
  return readdirSync('/sys/fs/cgroup')
    .map((name) => `/sys/fs/cgroup/${name}/io.max`)
    .filter((file) => existsSync(file))
    .map(readOrEmpty);
}

/** A writer sleeps on this kind of lock while its filesystem is frozen. */
export const waitsForThaw = (pid: number) => readOrEmpty(`/proc/${pid}/wchan`).startsWith('percpu_rwsem_wait');

/** Of a device that is bound at `path`. */
export function deviceSizeAt(path: string) {
  const sectors = readOrEmpty(`/sys/block${mounts().find((mount) => mount.path === path)?.root}/size`);
  return sectors ? Number(sectors) * 512 : undefined;
}

/** The processes that carry volumes' I/O for the driver whose data is in `folder`, which starts their names. */
export function helpersBelow(folder: string) {
  return readdirSync('/proc')
    .filter((pid) => /^\d+$/.test(pid))
    .map((pid) => ({ pid: Number(pid), command: readOrEmpty(`/proc/${pid}/cmdline`) }))
    .filter(({ command }) => command.startsWith(`${folder}/`));
}

export function childrenOf(pid: number, program: string) {
  const children = readOrEmpty(`/proc/${pid}/task/${pid}/children`).split(' ').filter(Boolean);
  return children.filter((child) => readOrEmpty(`/proc/${child}/comm`) === `${program}\n`).map(Number);
}

/** Returns whether the process was there. */
export function signal(pid: number, name: NodeJS.Signals) {
  try {
    return process.kill(pid, name);
  } catch {
    return false;
  }
}

export const isAlive = (pid: number) => /^State:\s+[^Z]/m.test(readOrEmpty(`/proc/${pid}/status`));

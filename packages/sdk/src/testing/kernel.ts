import { existsSync } from 'node:fs';
import { readFile, readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { deviceNumber } from '../host/block-devices.js';
import { Executor } from '../host/executor.js';
import { Mounter } from '../host/mounter.js';
import { ensure } from './assertions.js';
import type { Harness } from './harness.js';
import type { OpenVolume } from './open-volume.js';

// The kit asks the kernel itself, and not the engine that it checks.

const CGROUPS = '/proc/1/root/sys/fs/cgroup';

/** The `MAJOR:MINOR` of the device that a pod has, or that its filesystem is on. */
export async function deviceOf({ engine }: Harness, { path, raw }: OpenVolume): Promise<string> {
  const device = raw ? path : engine.resolve(Mounter).table().at(path)?.from;
  ensure(device, `Nothing is mounted at ${path}.`);
  return deviceNumber((await stat(device, { bigint: true })).rdev);
}

export function isPartition(device: string): boolean {
  return existsSync(`/sys/dev/block/${device}/partition`);
}

export async function takesDiscards(device: string): Promise<boolean> {
  const disk = `/sys/dev/block/${device}${isPartition(device) ? '/..' : ''}`;
  return Number(await readFile(`${disk}/queue/discard_max_bytes`, 'utf8')) > 0;
}

/** In bytes, since the device was made. Not every driver counts. */
export async function trafficOf(device: string): Promise<{ written: number; discarded: number }> {
  const fields = (await readFile(`/sys/dev/block/${device}/stat`, 'utf8')).trim().split(/\s+/);
  return { written: Number(fields[6]) * 512, discarded: Number(fields[13]) * 512 };
}

/**
 * The device's line in `io.max` of each top-level cgroup, or an empty string where it has none. The list is empty where this
 * process sees no cgroup that could limit I/O.
 */
export async function ioMaxOf(device: string): Promise<string[]> {
  const read = (...path: string[]): Promise<string> => readFile(join(CGROUPS, ...path), 'utf8').catch(() => '');
  const isRoot = (await read('cgroup.type')) === '';
  if (!isRoot || !/\bio\b/.test(await read('cgroup.controllers'))) return [];
  const cgroups = (await readdir(CGROUPS, { withFileTypes: true })).filter((entry) => entry.isDirectory());
  const files = await Promise.all(cgroups.map(({ name }) => read(name, 'io.max')));
  return files.map((text) => text.split('\n').find((line) => line.startsWith(`${device} `)) ?? '');
}

/** For a block volume's filesystem. Thawing is the only way to ask, and also lets the check clean up. */
export async function ensureThawed(harness: Harness, { path }: OpenVolume, when: string): Promise<void> {
  const { exitCode } = await harness.callBackend((call) =>
    harness.engine.resolve(Executor).run(['fsfreeze', '--unfreeze', path], call, { accept: [1] }),
  );
  ensure(
    exitCode !== 0,
    `The filesystem is still frozen ${when}.`,
    'Freeze only with the Freezer, which always thaws.',
  );
}

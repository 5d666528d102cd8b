import { existsSync } from 'node:fs';
import { readFile, readdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { z } from 'zod';
import { Refused, errnoOf, undefinedIfMissing } from '../errors.js';
import { HOST_CGROUPS } from './cgroups.js';

/** The most that a volume may read and write in a second. What is absent has no limit. */
export interface IoLimits {
  readonly maxReadIops?: number;
  readonly maxWriteIops?: number;
  readonly maxReadBps?: number;
  readonly maxWriteBps?: number;
}

const limit = z.number().optional();

export const limitsSchema: z.ZodType<IoLimits> = z.lazy(() =>
  z.object({ maxReadIops: limit, maxWriteIops: limit, maxReadBps: limit, maxWriteBps: limit }),
);

export function hasLimits(limits: IoLimits | undefined): limits is IoLimits {
  return Object.values(limits ?? {}).some(Boolean);
}

/** Limits the I/O of block devices, which it knows by number. Both methods throw where the kernel cannot. */
export abstract class IoController {
  abstract has(device: string, limits: IoLimits): Promise<boolean>;
  abstract set(device: string, limits: IoLimits): Promise<void>;
}

/**
 * The root cgroup takes no limits, so each of its children gets them. All pods are below one of those, so a limit is the
 * volume's however many pods share it, and holds before a pod's own cgroup exists.
 */
export class CgroupIoController implements IoController {
  async has(device: string, limits: IoLimits): Promise<boolean> {
    const wanted = hasLimits(limits) ? lineOf(device, limits) : undefined;
    for (const cgroup of await topCgroups()) {
      const lines = await readFile(join(cgroup, 'io.max'), 'utf8').catch(undefinedIfMissing);
      if (lines?.split('\n').find((line) => line.startsWith(`${device} `)) !== wanted) return false;
    }
    return true;
  }

  async set(device: string, limits: IoLimits): Promise<void> {
    const cgroups = await topCgroups();
    if (hasLimits(limits)) await writeFile(join(HOST_CGROUPS, 'cgroup.subtree_control'), '+io');
    for (const cgroup of cgroups) {
      await writeFile(join(cgroup, 'io.max'), lineOf(device, limits), { flag: 'r+' }).catch((cause: unknown) => {
        // The cgroup has just been removed, or there is no limit to lift.
        if (errnoOf(cause) === 'ENOENT') return;
        if (errnoOf(cause) !== 'ENODEV') throw cause;
        if (hasLimits(limits)) throw new Refused(`Device ${device} is gone, or is a partition, which takes no limits.`);
      });
    }
  }
}

/** As the kernel prints it. */
function lineOf(device: string, { maxReadBps, maxWriteBps, maxReadIops, maxWriteIops }: IoLimits): string {
  const fields = { rbps: maxReadBps, wbps: maxWriteBps, riops: maxReadIops, wiops: maxWriteIops };
  return [device, ...Object.entries(fields).map(([name, value = 'max']) => `${name}=${value}`)].join(' ');
}

async function topCgroups(): Promise<string[]> {
  const controllers = await readFile(join(HOST_CGROUPS, 'cgroup.controllers'), 'utf8').catch((cause: unknown) => {
    if (errnoOf(cause) === 'ENOENT') return undefined;
    throw new Refused(
      'The node needs cgroup v2, and Hawser may not read its cgroups. Run it privileged, with hostPID.',
      { cause },
    );
  });
  if (!controllers?.split(/\s/).includes('io')) throw new Refused('The node needs cgroup v2, with the io controller.');
  // Only the real root lacks this file.
  if (existsSync(join(HOST_CGROUPS, 'cgroup.type')))
    throw new Refused("Hawser sees only a container's cgroups. Run the node with hostPID.");
  const children = (await readdir(HOST_CGROUPS, { withFileTypes: true })).filter((entry) => entry.isDirectory());
  if (children.length === 0)
    throw new Refused("All of the node's processes are in the root cgroup, which takes no limits.");
  return children.map(({ name }) => join(HOST_CGROUPS, name));
}

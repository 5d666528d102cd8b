import { networkInterfaces } from 'node:os';
import { z } from 'zod';
import type { Call } from '../contracts/call.js';
import type { Disk } from '../engine/api.js';
import type { Executor } from './executor.js';

const text = z.string().nullish();
const listing = z.lazy(() =>
  z.object({
    blockdevices: z.array(
      z.object({
        path: z.string(),
        type: z.string(),
        size: z.number().nullable(),
        rota: z.boolean(),
        fstype: text,
        pttype: text,
        mountpoint: text,
        children: z.array(z.unknown()).optional(),
      }),
    ),
  }),
);

/** RAM disks, loop devices, nbd and zvols, by major number. They are volumes, and probing a dead one would hang. */
const VIRTUAL_MAJORS = '1,7,43,230';

/** The machine's own disks. */
export async function listDisks(executor: Executor, call: Call): Promise<Disk[]> {
  const columns = 'NAME,PATH,TYPE,SIZE,ROTA,FSTYPE,PTTYPE,MOUNTPOINT';
  const { stdout } = await executor.run(
    ['lsblk', '--json', '--bytes', '--exclude', VIRTUAL_MAJORS, '--output', columns],
    call,
  );
  return listing
    .parse(JSON.parse(stdout))
    .blockdevices.filter(({ type, path, size }) => type === 'disk' && size && !/^\/dev\/(rbd|zram)\d/.test(path))
    .map(({ path, size, rota, fstype, pttype, mountpoint, children }) => ({
      path,
      size: size ?? 0,
      rotational: rota,
      empty: !fstype && !pttype && !mountpoint && !children?.length,
    }));
}

/** The addresses by which other machines may reach this one. */
export function listAddresses(): string[] {
  return Object.values(networkInterfaces())
    .flatMap((addresses) => addresses ?? [])
    .filter(({ internal, scopeid }) => !internal && !scopeid)
    .map(({ address }) => address)
    .sort();
}

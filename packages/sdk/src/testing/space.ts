import { lstat, readdir, statfs } from 'node:fs/promises';
import { join } from 'node:path';
import { formatSize } from '../backend/size.js';
import { findPool } from '../engine/volumes/inventory.js';
import { undefinedIfMissing } from '../errors.js';
import { waitUntil } from '../util/time.js';
import { ensure } from './assertions.js';
import { MIB, type Harness } from './harness.js';

/** Enough data that a leak of it stands out from a pool's own metadata. */
export const MEASURABLE_BYTES: number = 4 * MIB;
const TOLERANCE_BYTES = 3 * MIB;

/** Records how much space is in use. Returns a function that throws unless it goes back to that. */
export async function watchSpace(harness: Harness, remedy?: string): Promise<() => Promise<void>> {
  const before = await spaceInUse(harness);
  return async () => {
    let lost = 0;
    const isBack = async (): Promise<boolean> => (lost = (await spaceInUse(harness)) - before) < TOLERANCE_BYTES;
    const back = await waitUntil(isBack, harness.options.settleMs ?? 30_000, new AbortController().signal);
    ensure(back, `${formatSize(lost)} more is in use than before, although everything was deleted.`, remedy);
  };
}

/** The whole machine writes to the disk of the data folder, so there the kit counts the back end's files instead. */
export async function spaceInUse(harness: Harness): Promise<number> {
  const { engine, plan } = harness;
  const { dataDir } = engine.machine;
  const { pools } = await harness.callBackend((call) => harness.part('inventory').describe(call), {});
  const { blocks, bsize } = await statfs(dataDir);
  const own = plan.pool === undefined ? pools : [findPool(pools, plan.pool) ?? []].flat();
  return own
    .filter(({ size }) => size !== blocks * bsize)
    .reduce((sum, { used, size, free }) => sum + (used ?? size - free), await allocated(dataDir));
}

async function allocated(path: string): Promise<number> {
  const entry = await lstat(path).catch(undefinedIfMissing);
  let bytes = (entry?.blocks ?? 0) * 512;
  const names = entry?.isDirectory() ? await readdir(path).catch(undefinedIfMissing) : [];
  for (const name of names ?? []) bytes += await allocated(join(path, name));
  return bytes;
}

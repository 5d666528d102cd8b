import { lstat, readFile, readdir, statfs } from 'node:fs/promises';
import { join } from 'node:path';
import { formatSize } from '../backend/size.js';
import { Snapshots } from '../contracts/abilities.js';
import type { Call } from '../contracts/call.js';
import { NodeInventory } from '../contracts/node-inventory.js';
import type { Labels } from '../contracts/volume-manager.js';
import { findPool } from '../engine/volumes/inventory.js';
import { readMetadata } from '../engine/volumes/labels.js';
import { messageOf, undefinedIfMissing } from '../errors.js';
import { LoopDevices } from '../host/loop-devices.js';
import { Mounter } from '../host/mounter.js';
import { waitUntil } from '../util/time.js';
import { ensure } from './assertions.js';
import { MIB, type Harness } from './harness.js';

/** Enough data that a leak of it stands out from a pool's own metadata. */
export const MEASURABLE_BYTES: number = 4 * MIB;
const TOLERANCE_BYTES = 3 * MIB;

interface Leak {
  readonly what: string;
  remove(call: Call): Promise<void>;
}

/** Removes whatever this run has left behind, and says what that was. */
export async function removeLeaks(harness: Harness): Promise<string[]> {
  const found: string[] = [];
  // In this order, because a leak of one kind blocks the removal of the kinds after it.
  for (const find of [mounts, loopDevices, snapshots, volumes]) {
    try {
      for (const leak of await find(harness)) {
        if (harness.unremovableLeaks.has(leak.what)) continue;
        const failure = await harness.callBackend((call) => leak.remove(call)).then(() => undefined, messageOf);
        if (failure !== undefined) harness.unremovableLeaks.add(leak.what);
        found.push(
          `${leak.what} was left behind${failure === undefined ? '.' : `, and cannot be removed: ${failure}`}`,
        );
      }
    } catch (error) {
      found.push(`Looking for leaks failed: ${messageOf(error)}`);
    }
  }
  return found;
}

function mounts({ engine, folder, prefix }: Harness): Promise<Leak[]> {
  const mounter = engine.resolve(Mounter);
  const own = mounter
    .table()
    .all()
    .filter(({ path, from }) => path.startsWith(`${folder}/`) || from.includes(prefix));
  return Promise.resolve(
    own.reverse().map(({ path }) => ({ what: `The mount at ${path}`, remove: (call) => mounter.unmount(path, call) })),
  );
}

export async function loopDevices({ engine, prefix, privileged }: Harness): Promise<Leak[]> {
  const leaks: Leak[] = [];
  for (const name of privileged ? await readdir('/sys/block') : []) {
    // Other programs' devices come and go while this reads.
    const file = await readFile(`/sys/block/${name}/loop/backing_file`, 'utf8').catch(() => '');
    if (!file.includes(prefix)) continue;
    leaks.push({
      what: `The loop device /dev/${name} on ${file.trim()}`,
      remove: (call) => engine.resolve(LoopDevices).detach(`/dev/${name}`, call),
    });
  }
  return leaks;
}

async function snapshots(harness: Harness): Promise<Leak[]> {
  if (!harness.engine.abilities.snapshots) return [];
  const part = harness.engine.resolve(Snapshots);
  return (await harness.list((call) => part.listSnapshots(call)))
    .filter(({ labels }) => isOwn(harness, labels))
    .map(({ ref }) => ({ what: `The snapshot ${ref}`, remove: (call) => part.deleteSnapshot(ref, call) }));
}

async function volumes(harness: Harness): Promise<Leak[]> {
  return (await harness.list((call) => harness.volumes.list(call)))
    .filter(({ labels, ref }) => isOwn(harness, labels) || ref.includes(`${harness.prefix}-`))
    .map(({ ref }) => ({
      what: `The volume ${ref}`,
      remove: (call) => harness.volumes.detach(ref, call).then(() => harness.volumes.delete(ref, call)),
    }));
}

function isOwn({ prefix }: Harness, labels: Labels): boolean {
  try {
    return (labels.kit ?? readMetadata(labels, '')?.name)?.startsWith(`${prefix}-`) === true;
  } catch {
    return false; // A newer Hawser wrote these labels.
  }
}

/** Records how much space is in use. Returns a function that throws unless it goes back to that. */
export async function watchSpace(harness: Harness): Promise<() => Promise<void>> {
  const before = await spaceInUse(harness);
  return async () => {
    let lost = 0;
    const isBack = async (): Promise<boolean> => (lost = (await spaceInUse(harness)) - before) < TOLERANCE_BYTES;
    const back = await waitUntil(isBack, harness.options.settleMs ?? 30_000, new AbortController().signal);
    ensure(back, `${formatSize(lost)} more is in use than before, although everything was deleted.`);
  };
}

/** The whole machine writes to the disk of the data folder, so there the kit counts the back end's files instead. */
export async function spaceInUse(harness: Harness): Promise<number> {
  const { engine, plan } = harness;
  const { dataDir } = engine.machine;
  const { pools } = await harness.callBackend((call) => engine.resolve(NodeInventory).describe(call), {});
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

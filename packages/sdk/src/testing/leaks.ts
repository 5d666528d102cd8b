import { lstat, readFile, readdir, statfs } from 'node:fs/promises';
import { join } from 'node:path';
import { formatSize } from '../backend/size.js';
import type { Call } from '../contracts/call.js';
import type { Labels } from '../contracts/volume-manager.js';
import { findPool } from '../engine/volumes/inventory.js';
import { readMetadata } from '../engine/volumes/labels.js';
import { messageOf, undefinedIfMissing } from '../errors.js';
import { LoopDevices } from '../host/loop-devices.js';
import { Mounter } from '../host/mounter.js';
import { waitUntil } from '../util/time.js';
import { ensure } from './check.js';
import { MIB, type Rig } from './rig.js';

/** Enough data for its loss to stand out from what a pool's own records take. */
export const MEASURABLE: number = 4 * MIB;
const SLACK = 3 * MIB;

interface Leak {
  readonly what: string;
  remove(call: Call): Promise<void>;
}

/** Removes whatever this run has left behind, and says what that was. */
export async function sweep(rig: Rig): Promise<string[]> {
  const found: string[] = [];
  // In this order, since each keeps the next ones busy.
  for (const find of [mounts, loopDevices, snapshots, volumes]) {
    try {
      for (const leak of await find(rig)) {
        if (rig.stuck.has(leak.what)) continue;
        const failure = await rig.direct((call) => leak.remove(call)).then(() => undefined, messageOf);
        if (failure !== undefined) rig.stuck.add(leak.what);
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

function mounts({ engine, folder, prefix }: Rig): Promise<Leak[]> {
  const mounter = engine.resolve(Mounter);
  const own = mounter
    .table()
    .all()
    .filter(({ path, from }) => path.startsWith(`${folder}/`) || from.includes(prefix));
  return Promise.resolve(
    own.reverse().map(({ path }) => ({ what: `The mount at ${path}`, remove: (call) => mounter.unmount(path, call) })),
  );
}

export async function loopDevices({ engine, prefix, privileged }: Rig): Promise<Leak[]> {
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

async function snapshots(rig: Rig): Promise<Leak[]> {
  const type = rig.options.backend.snapshots;
  if (!type) return [];
  const part = rig.engine.resolve(type);
  return (await rig.list((call) => part.listSnapshots(call)))
    .filter(({ labels }) => isOwn(rig, labels))
    .map(({ ref }) => ({ what: `The snapshot ${ref}`, remove: (call) => part.deleteSnapshot(ref, call) }));
}

async function volumes(rig: Rig): Promise<Leak[]> {
  return (await rig.list((call) => rig.volumes.list(call)))
    .filter(({ labels, ref }) => isOwn(rig, labels) || ref.includes(`${rig.prefix}-`))
    .map(({ ref }) => ({
      what: `The volume ${ref}`,
      remove: (call) => rig.volumes.detach(ref, call).then(() => rig.volumes.delete(ref, call)),
    }));
}

function isOwn({ prefix }: Rig, labels: Labels): boolean {
  try {
    return (labels.kit ?? readMetadata(labels, '')?.name)?.startsWith(`${prefix}-`) === true;
  } catch {
    return false; // A newer Hawser's.
  }
}

/** Notes how much space is in use. Returns a function that throws unless it goes back to that. */
export async function watchSpace(rig: Rig): Promise<() => Promise<void>> {
  const before = await spaceInUse(rig);
  return async () => {
    let lost = 0;
    const isBack = async (): Promise<boolean> => (lost = (await spaceInUse(rig)) - before) < SLACK;
    const back = await waitUntil(isBack, rig.options.settleMs ?? 30_000, new AbortController().signal);
    ensure(back, `${formatSize(lost)} more is in use than before, although everything was deleted.`);
  };
}

/** The whole machine writes to the disk of the data folder, so there the kit counts the back end's files instead. */
export async function spaceInUse(rig: Rig): Promise<number> {
  const { engine, options, plan } = rig;
  const { dataDir } = engine.machine;
  const { pools } = await rig.direct((call) => engine.resolve(options.backend.inventory).describe(call), {});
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

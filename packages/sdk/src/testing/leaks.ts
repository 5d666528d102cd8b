import { readFile, readdir } from 'node:fs/promises';
import type { Call } from '../contracts/call.js';
import type { Labels } from '../contracts/volume-manager.js';
import { readMetadata } from '../engine/volumes/labels.js';
import { Refused, messageOf } from '../errors.js';
import { Connectors } from '../host/connectors/connectors.js';
import { LoopDevices } from '../host/loop-devices.js';
import { Mounter } from '../host/mounter.js';
import { type Problem, problemOf } from './advice.js';
import { sessionsTo } from './connected-disks.js';
import type { Harness } from './harness.js';
import type { KitEngine } from './kit-engine.js';

interface Leak {
  readonly what: string;
  remove(call: Call): Promise<unknown>;
}

type Finder = (harness: Harness, process: KitEngine) => Promise<Leak[]>;
type Kind = readonly [find: Finder, remedy: string];

const DETACH = 'Have detach() undo all that attach() did, and find that in the kernel, not in memory.';

const CONNECTIONS: readonly Kind[] = [
  [devices, 'Let the engine disconnect: a back end with connectors needs no detach(), and must not connect by itself.'],
  [sessions, "Have attach() name the same portal and target each time, and log in with nothing but the engine's help."],
];

/** In this order, because a leak of one kind blocks the removal of the kinds after it. */
const KINDS: readonly Kind[] = [
  [mounts, DETACH],
  [loopDevices, DETACH],
  ...CONNECTIONS,
  [snapshots, 'Take one snapshot for each name, and have deleteSnapshot() resolve only once it is gone.'],
  [volumes, 'Make one volume for each name, and have delete() resolve only once it is gone.'],
  [labelRecords, 'Give each volume and snapshot back under the name that it was made with, and with one ref.'],
  [keys, 'Keep all labels of a volume or snapshot until it is deleted: they name its key.'],
];

/** Removes whatever this run has left behind, but for what is spared, and says what that was. */
export function removeLeaks(harness: Harness, spared: readonly string[] = []): Promise<Problem[]> {
  return remove(KINDS, harness, harness, spared);
}

/** Removes the devices and sessions that another engine's connectors have left. */
export function removeConnections(harness: Harness, process: KitEngine): Promise<Problem[]> {
  return remove(CONNECTIONS, harness, process, []);
}

/** Names what this run has in the storage system now, for `removeLeaks` to spare. */
export async function takeStock(harness: Harness): Promise<string[]> {
  const stock = [...(await snapshots(harness)), ...(await volumes(harness)), ...(await labelRecords(harness))];
  return stock.map(({ what }) => what);
}

async function remove(
  kinds: readonly Kind[],
  harness: Harness,
  process: KitEngine,
  spared: readonly string[],
): Promise<Problem[]> {
  const found: Problem[] = [];
  for (const [find, remedy] of kinds) {
    try {
      for (const leak of await find(harness, process)) {
        if (harness.unremovableLeaks.has(leak.what) || spared.includes(leak.what)) continue;
        const failure = await harness.callBackend((call) => leak.remove(call)).then(() => undefined, messageOf);
        if (failure !== undefined) harness.unremovableLeaks.add(leak.what);
        const outcome = failure === undefined ? '.' : `, and cannot be removed: ${failure}`;
        found.push({ detail: `${leak.what} was left behind${outcome}`, remedy });
      }
    } catch (error) {
      const { detail, remedy: advice = 'Have list() and listSnapshots() work, with no secrets.' } = problemOf(error);
      found.push({ detail: `Looking for leaks failed: ${detail}`, remedy: advice });
    }
  }
  process.disks.byRef.clear();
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

async function devices(_harness: Harness, process: KitEngine): Promise<Leak[]> {
  const leaks: Leak[] = [];
  for (const ref of process.disks.byRef.keys()) {
    const connectors = process.engine.resolve(Connectors);
    const device = await process.callBackend((call) => connectors.find(ref, call));
    if (device === undefined) continue;
    leaks.push({ what: `The device ${device} of ${ref}`, remove: (call) => connectors.disconnect(ref, call) });
  }
  return leaks;
}

async function sessions(_harness: Harness, process: KitEngine): Promise<Leak[]> {
  const opened = new Set<string>();
  for (const { disk, before } of process.disks.byRef.values()) {
    for (const session of await sessionsTo(disk)) if (!before.includes(session)) opened.add(session);
  }
  const refusal = new Refused('Something else may use it by now, so log out of it by hand.');
  return [...opened].map((session) => ({ what: `The session ${session}`, remove: () => Promise.reject(refusal) }));
}

async function snapshots(harness: Harness): Promise<Leak[]> {
  if (!harness.has('snapshots')) return [];
  const part = harness.part('snapshots');
  return (await harness.list((call) => part.listSnapshots(call)))
    .filter(({ labels }) => isOwn(harness, labels))
    .map(({ ref }) => ({ what: `The snapshot ${ref}`, remove: (call) => part.deleteSnapshot(ref, call) }));
}

async function volumes(harness: Harness): Promise<Leak[]> {
  const { volumes: part, engine } = harness;
  return (await harness.list((call) => part.list(call)))
    .filter(({ labels, ref }) => isOwn(harness, labels) || ref.includes(`${harness.prefix}-`))
    .map(({ ref }) => ({
      what: `The volume ${ref}`,
      async remove(call) {
        await part.detach(ref, call);
        if (harness.has('grants')) await harness.part('grants').withdraw(ref, engine.machine.node, call);
        await part.delete(ref, call);
      },
    }));
}

function labelRecords({ store: { labels } }: Harness): Promise<Leak[]> {
  return Promise.resolve(
    labels
      .select()
      .map(({ key, revision }) => ({ what: `The label record ${key}`, remove: () => labels.delete(key, revision) })),
  );
}

function keys({ keys: provider }: Harness): Promise<Leak[]> {
  return Promise.resolve(
    [...provider.byId.keys()].map((id) => ({ what: `The key ${id}`, remove: () => provider.delete(id) })),
  );
}

function isOwn({ prefix }: Harness, labels: Labels): boolean {
  try {
    return (labels.kit ?? readMetadata(labels, '')?.name)?.startsWith(`${prefix}-`) === true;
  } catch {
    return false; // A newer Hawser wrote these labels.
  }
}

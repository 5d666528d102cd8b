import { backOff } from '../../util/back-off.js';
import { type Call, backgroundCall } from '../../contracts/call.js';
import type { Attributes, Source } from '../../contracts/volume-manager.js';
import { type HawserError, Unavailable, messageOf, toHawserError } from '../../errors.js';
import type { MountEntry } from '../../host/mount-table.js';
import { MODES } from '../../ledger/modes.js';
import { sleep, withTimeout } from '../../util/time.js';
import type { Usage } from '../api.js';
import type { ResolvedVolume } from '../volumes/catalog.js';
import { split } from '../volumes/class-parameters.js';
import type { Operation } from '../operations/operation.js';
import { connect, identify, newNote, takeHold, withoutOptions } from './holding.js';
import { type NodeCore, volumeLock, implicitStagePath } from './node-core.js';
import type { Note } from './record.js';
import { KernelView, mountsOf, unnoted } from './kernel-view.js';

const RECOVERY_MS = 60_000;
const RETRY_MS = 30_000;

/** What the kernel shows of a source that the back end has just attached: enough to know its mounts, and those. */
export async function survey(
  node: NodeCore,
  source: Source,
  call: Call,
): Promise<Pick<Note, 'raw' | 'device' | 'mount' | 'mountedByBackend'> & { users: MountEntry[] }> {
  const { devices, mounter } = node;
  if (source.kind === 'directory') {
    const path = await mounter.canonical(source.path);
    const table = mounter.table();
    const mount = table.placeOf(path);
    // kubelet refuses to unstage a mount that also shows somewhere else, so the back end's own is not repeated.
    const mountedByBackend = table.containing(path)?.path === path ? path : undefined;
    const users = mount ? unnoted(node, table, mountsOf(table, source, mount), mountedByBackend) : [];
    return { raw: false, mount, mountedByBackend, users };
  }

  const block = source.kind === 'block' ? await devices.inspect(source.device) : undefined;
  const device = block && { number: block.number, sequence: block.sequence };
  const table = mounter.table();
  // btrfs has device numbers of its own, so a filesystem is also looked for by what was mounted.
  const from = source.kind === 'block' ? (block?.path ?? source.device) : source.from;
  const [mounted] = [
    ...table
      .all(from)
      .filter((mount) => mount.from === from && (source.kind === 'block' || mount.type === source.type)),
    ...(block ? table.all(block.number).filter((mount) => mount.device === block.number) : []),
  ];
  const nodePath = block?.path;
  const mount = mounted ? { device: mounted.device, root: '/' } : nodePath ? table.placeOf(nodePath) : undefined;
  // A reader of a raw volume has a read-only view bound, not the device itself.
  const views = nodePath && node.journal.incomplete ? await node.loops.find(nodePath, call) : [];
  const places = [mount, ...views.map((view) => table.placeOf(view))].filter((place) => place !== undefined);
  const users = unnoted(
    node,
    table,
    places.flatMap((place) => mountsOf(table, source, place)),
    nodePath,
  );
  return { raw: !mounted && block !== undefined, device, mount, users };
}

/** Notes a volume that was found in use, so that it is held for its users, and detached after the last of them. */
export function noteUsers(
  node: NodeCore,
  note: Note,
  source: Source,
  { users, ...seen }: Awaited<ReturnType<typeof survey>>,
): Promise<Note> {
  // It gets an implicit stage, which goes with the last of its users and takes the attachment along.
  const stage = { path: implicitStagePath(node, note.key), handle: note.holder.handle, request: '', implicit: true };
  const targets = users
    .filter(({ path }) => path !== stage.path)
    .map(({ path, options }) => ({
      path,
      handle: note.holder.handle,
      request: '',
      stagingPath: stage.path,
      pod: { uid: path, readOnly: options.includes('ro') },
      alone: true,
    }));
  const found = { ...seen, readOnlyView: seen.raw, source: withoutOptions(source), stages: [stage], targets };
  return node.journal.save({ ...note, ...found, phase: 'ready', recovered: true });
}

/**
 * After the state file was lost, makes a note for a volume that this node may still have attached. Attaching it again
 * tells where it is, and the kernel tells who uses it. `unheld` does so also if the ledger has no hold of this node.
 */
export async function recover(
  node: NodeCore,
  found: ResolvedVolume,
  attributes: Attributes,
  call: Call,
  unheld = false,
): Promise<Note | undefined> {
  const { backend, ledger, machine, journal } = node;
  if (!journal.incomplete) return undefined;
  const holders = (await ledger.get(found.key, call))?.holders ?? [];
  const own = holders.find((holder) => holder.node === machine.node && holder.bootId === machine.bootId);
  if (own ? own.state !== 'held' || own.mode === 'Delete' || journal.issued(own.token) : !unheld) return undefined;

  const fresh = newNote(node, found, 'ReadWriteOnce', 'manual');
  const note = own && own.mode !== 'Delete' ? { ...fresh, holder: { ...own, mode: own.mode } } : fresh;
  // With no note yet, a failure leaves all as it is. Undoing the attach could cut off a pod.
  if (!own) await takeHold(node, note, call);
  const request = { attributes: split(attributes).rest, recovering: true };
  const source = await connect(node, found, note, request, call).catch((cause: unknown) => {
    throw own ? notRecovered(found, cause) : cause;
  });
  const client = await identify(node, note, source, call);
  if (own?.client !== undefined && client !== own.client) {
    // That was a new attachment, so the one that the hold stands for had been undone when the state file was lost.
    await backend.volumes.detach(found.volume.ref, call);
    await node.fencing.release(found.key, own, call);
    return undefined;
  }
  if (client !== undefined) await ledger.recordClient(note.key, note.holder, client, call);
  return noteUsers(node, { ...note, holder: { ...note.holder, client } }, source, await survey(node, source, call));
}

/** After the state file was lost, a path that has no note may still be the volume's. `settle` runs in the volume's turn. */
export async function recoverAt(
  node: NodeCore,
  path: string,
  handle: string | undefined,
  operation: Operation,
  settle: (note: Note | undefined) => Promise<void>,
): Promise<void> {
  if (!node.journal.incomplete || node.journal.at(path)) return;
  const doubts: HawserError[] = [];
  const failed = (error: unknown): undefined => {
    const failure = toHawserError(error);
    if (['Unavailable', 'Timeout', 'NoSpace'].includes(failure.code)) doubts.push(failure);
    else operation.log.debug('No attachment was recovered.', { error: failure.message });
  };
  const volumes = handle ? Promise.all([node.catalog.locate(handle, {}, operation)]) : unnotedVolumes(node, operation);
  for (const found of (await volumes.catch(failed)) ?? []) {
    const work = async (): Promise<void> => {
      if (!node.journal.get(found.key)) await settle(await recover(node, found, {}, operation, true));
    };
    await operation.withLocks(volumeLock(found.key), work).catch(failed);
  }
  // A raw stage has no mount to show, so "nothing to undo" needs the word of the storage and the ledger.
  const [doubt] = doubts;
  if (doubt && !node.journal.at(path)) throw doubt;
}

/**
 * Whether a recovered attachment has what a stage or a publish asks for already, as when the answer to the first attempt
 * was lost with the driver. It takes no new user, but such a retry must succeed.
 */
export async function isRetry(
  node: NodeCore,
  key: string,
  wanted: { path: string; usage: Usage; isStage: boolean; readOnly?: boolean },
  call: Call,
): Promise<boolean> {
  const { path, usage, isStage } = wanted;
  const note = node.journal.get(key);
  if (!note?.recovered || note.phase !== 'ready' || note.raw !== (usage.block === true)) return false;
  const readOnly = !MODES[usage.mode].writes || wanted.readOnly === true;
  const mount = note.targets.some((target) => target.path === path) && new KernelView(node, note).showing(path);
  // A raw volume has no mount for its stage.
  if (!(isStage && note.raw) && (!mount || mount.options.includes('ro') !== readOnly)) return false;
  const holder = await node.ledger.holder(note.key, note.holder.token, call);
  return holder?.state === 'held' && (await node.health.examine(note, call)).fault === undefined;
}

/** While this node holds the volume, an attachment that cannot be found must not pass for one that is gone. */
function notRecovered({ handle }: ResolvedVolume, cause: unknown): Unavailable {
  const message = `This node holds volume ${handle}, and has lost its state file. Finding the attachment failed: ${messageOf(cause)}`;
  return new Unavailable(message, { cause });
}

/** The volumes that a mount with no note may be of: those that this node holds, or has staged in its own folder. */
async function unnotedVolumes(node: NodeCore, call: Call): Promise<ResolvedVolume[]> {
  const { catalog, ledger, machine, mounter, journal } = node;
  const held = new Set((await ledger.list({ node: machine.node }, call)).map(({ key }) => key));
  const table = mounter.table();
  const isInUse = (key: string): boolean => held.has(key) || table.at(implicitStagePath(node, key)) !== undefined;
  return (await catalog.volumes(call)).filter(({ key }) => !journal.get(key) && isInUse(key));
}

/**
 * After the state file was lost, recovers what this node holds or had mounted by hand, until none of that fails. No call
 * may ever name a volume that was unstaged while the store was away, and its hold would stay.
 */
export async function recoverAll(node: NodeCore, signal: AbortSignal): Promise<void> {
  if (!node.journal.incomplete) return;
  for (let attempt = 1; ; attempt += 1) {
    const failures = await recoverEach(node, signal).catch((error: unknown) => [error]);
    if (failures.length === 0 || signal.aborted) return;
    node.log.warn('Not all mounts from before the state file was lost are found yet.', {
      error: messageOf(failures[0]),
    });
    await sleep(backOff(attempt + 2, RETRY_MS), signal).catch(() => undefined);
  }
}

async function recoverEach(node: NodeCore, signal: AbortSignal): Promise<unknown[]> {
  const { log, mounter, journal, operations } = node;
  const failures: unknown[] = [];
  for (const found of await withTimeout(RECOVERY_MS, signal, (brief) =>
    unnotedVolumes(node, backgroundCall(log, brief)),
  )) {
    const { key } = found;
    await operations
      .run({ name: 'tidy', subject: key, locks: volumeLock(key) }, { signal, timeoutMs: RECOVERY_MS }, async (call) => {
        const isStaged = mounter.table().at(implicitStagePath(node, key)) !== undefined;
        if (!journal.get(key)) await recover(node, found, {}, call, isStaged);
      })
      .catch((error: unknown) => failures.push(error));
  }
  return failures;
}

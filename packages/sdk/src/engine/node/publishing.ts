import type { Call } from '../../contracts/call.js';
import { AlreadyExists, InUse, Refused } from '../../errors.js';
import { splitMountFlags } from '../../host/mount-flags.js';
import { describePod } from '../../ledger/hold.js';
import { MODES } from '../../ledger/modes.js';
import type { Usage } from '../api.js';
import { cleanUp } from '../../clean-up.js';
import type { Operation } from '../operation.js';
import { type NodeCore, STORE_PATIENCE_MS } from './node-core.js';
import { type Note, type Target, isMountedAt, liveTargets, podsOf, rootOf } from './note.js';
import { foreignMount, isIntact, refuseOtherUsage, refuseOtherVolume } from './staging.js';

/** Binds a staged volume at the target, once it is sure of the hold and of the source. Runs in the volume's turn. */
export async function publish(
  node: NodeCore,
  staged: Note,
  target: Target,
  usage: Usage,
  operation: Operation,
): Promise<void> {
  const { ledger, mounter, notebook } = node;
  const { handle, path, pod } = target;
  refuseOtherVolume(node, path, staged.key);
  const table = mounter.table();
  const live = liveTargets(staged, table);
  const existing = live.find((other) => other.path === path);
  if (existing && existing.request !== target.request) {
    throw new AlreadyExists(`Volume ${handle} is published at ${path} in another way. Unpublish it first.`);
  }
  const bound = table.at(path);
  if (bound && !(existing && isMountedAt(staged, path, table))) throw foreignMount(path);
  refuseOtherUsage(staged, usage);
  const others = live.filter((other) => other !== existing);
  refuseSecondPod(staged, target, others);

  const root = rootOf(staged, target.stagingPath);
  if (!(await isIntact(node, staged, table)) || !(staged.raw || isMountedAt(staged, root, table))) {
    throw new Refused(
      `Volume ${handle} is no longer attached where it was staged, so it was not bound. Stage it again.`,
    );
  }

  const readOnlyView = staged.readOnlyView === true || (staged.raw && pod.readOnly);
  const note = existing ? staged : await notebook.save({ ...staged, readOnlyView, targets: [...others, target] });
  try {
    await ledger.admitPods(note.key, note.holder, podsOf(note.targets), operation);
    if (bound && (!pod.readOnly || bound.options.includes('ro'))) return;
    // Binding and making read-only are two steps, and a crash came between them.
    if (bound) await mounter.unmount(path, operation);
    await mounter.makeMountPoint(path, note.raw ? 'file' : 'folder');
    const options = [...splitMountFlags(usage.mountFlags ?? []), ...(pod.readOnly ? ['ro'] : [])];
    await mounter.bind(
      note.raw ? await rawDevice(node, note, pod.readOnly, operation) : root,
      path,
      options,
      operation,
    );
  } catch (error) {
    // A mount that the note has forgotten could never be taken away again.
    if (!existing && !mounter.table().at(path)) await forget(node, note, path, operation);
    throw error;
  }
}

/** Unmounts the target. Returns the note without it. */
export async function unpublish(node: NodeCore, note: Note, path: string, operation: Operation): Promise<Note> {
  await node.mounter.unmount(path, operation);
  return forget(node, note, path, operation);
}

async function forget({ ledger, notebook }: NodeCore, note: Note, path: string, operation: Operation): Promise<Note> {
  const targets = note.targets.filter((target) => target.path !== path);
  const [saved] = await Promise.all([
    notebook.save({ ...note, targets }),
    cleanUp(
      operation,
      (call) => ledger.recordPods(note.key, note.holder.token, podsOf(targets), call),
      STORE_PATIENCE_MS,
    ),
  ]);
  return saved;
}

/** Whichever side limits the volume to one pod, the limit holds. */
function refuseSecondPod({ holder, onePod }: Note, target: Target, others: readonly Target[]): void {
  const limited = target.alone || (onePod && MODES[holder.mode].writes);
  const rival = others.find((other) => other.pod.uid !== target.pod.uid && (limited || other.alone));
  if (!rival) return;
  throw new InUse(
    `Volume ${target.handle} is held by node ${holder.node} for ${describePod(rival.pod)}, and takes one pod at a ` +
      'time. Stop that one first.',
  );
}

/** A read-only bind does not stop writes to a device, so a reader gets a read-only loop device over it. */
async function rawDevice({ loops }: NodeCore, { source, key }: Note, readOnly: boolean, call: Call): Promise<string> {
  if (source?.kind !== 'block') throw new Refused(`Volume ${key} is not a block device.`);
  return readOnly ? loops.attach(source.device, { readOnly }, call) : source.device;
}

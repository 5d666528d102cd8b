import type { Call } from '../../contracts/call.js';
import { AlreadyExists, InUse, Refused } from '../../errors.js';
import { splitMountFlags } from '../../host/mount-flags.js';
import { describePod } from '../../ledger/hold.js';
import { MODES } from '../../ledger/modes.js';
import type { Usage } from '../api.js';
import { cleanUp } from '../../util/clean-up.js';
import type { Operation } from '../operations/operation.js';
import { refuseStrays, unmountOwn } from './detaching.js';
import { foreignMount, refuseCovering, refuseOtherVolume } from './mount-points.js';
import { type NodeCore, STORE_PATIENCE_MS } from './node-core.js';
import { type Note, type Target, podsOf, rootOf } from './record.js';
import { notWorking, refuseOtherUsage } from './staging.js';
import { KernelView } from './kernel-view.js';

/** Binds a staged volume at the target, once it is sure of the hold and of the source. Runs in the volume's turn. */
export async function publish(
  node: NodeCore,
  staged: Note,
  target: Target,
  usage: Usage,
  operation: Operation,
): Promise<void> {
  const { ledger, mounter, journal } = node;
  const { handle, path, pod } = target;
  refuseOtherVolume(node, path, staged.key);
  const witness = new KernelView(node, staged);
  const live = witness.liveTargets();
  const existing = live.find((other) => other.path === path);
  if (existing && existing.request !== target.request) {
    throw new AlreadyExists(`Volume ${handle} is published at ${path} in another way. Unpublish it first.`);
  }
  const bound = existing && witness.showing(path);
  if (!existing) refuseCovering(node, path);
  else if (!bound) throw foreignMount(witness.table.containing(path)?.path ?? path);
  refuseOtherUsage(staged, usage);
  const others = live.filter((other) => other !== existing);
  refuseSecondPod(staged, target, others);
  if (live.length === 0 && takesOnePod(staged, target)) await refuseStrays(witness, staged);

  const root = rootOf(staged, target.stagingPath);
  if (!(await witness.isIntact()) || !(staged.raw || witness.showing(root))) {
    throw new Refused(
      `Volume ${handle} is no longer attached where it was staged, so it was not bound. Stage it again.`,
    );
  }

  const failure = pod.readOnly ? undefined : await node.inventory.failure(staged.pool, operation);
  if (failure !== undefined) throw notWorking(staged, failure);

  const readOnlyView = staged.readOnlyView === true || (staged.raw && pod.readOnly);
  const note = existing ? staged : await journal.save({ ...staged, readOnlyView, targets: [...others, target] });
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
  await unmountOwn(node, note, path, operation);
  return forget(node, note, path, operation);
}

async function forget({ ledger, journal }: NodeCore, note: Note, path: string, operation: Operation): Promise<Note> {
  const targets = note.targets.filter((target) => target.path !== path);
  const [saved] = await Promise.all([
    journal.saveUndone({ ...note, targets }),
    cleanUp(
      operation,
      (call) => ledger.recordPods(note.key, note.holder.token, podsOf(targets), call),
      STORE_PATIENCE_MS,
    ),
  ]);
  return saved;
}

/** Whichever side limits the volume to one pod, the limit holds. */
function takesOnePod({ holder, onePod }: Note, target: Target): boolean {
  return target.alone || (onePod && MODES[holder.mode].writes);
}

function refuseSecondPod(note: Note, target: Target, others: readonly Target[]): void {
  const limited = takesOnePod(note, target);
  const rival = others.find((other) => other.pod.uid !== target.pod.uid && (limited || other.alone));
  if (!rival) return;
  throw new InUse(
    `Volume ${target.handle} is held by node ${note.holder.node} for ${describePod(rival.pod)}, and takes one pod at a ` +
      'time. Stop that one first.',
  );
}

/** A read-only bind does not stop writes to a device, so a reader gets a read-only loop device over it. */
async function rawDevice({ loops }: NodeCore, { source, key }: Note, readOnly: boolean, call: Call): Promise<string> {
  if (source?.kind !== 'block') throw new Refused(`Volume ${key} is not a block device.`);
  // Through the device's page cache, the view would not see what other nodes write.
  return readOnly ? loops.attach(source.device, { readOnly, direct: true }, call) : source.device;
}

import type { Call } from '../../contracts/call.js';
import { InUse } from '../../errors.js';
import { describePod } from '../../ledger/hold.js';
import { cleanUp } from '../../util/clean-up.js';
import { type NodeCore, STORE_PATIENCE_MS } from './node-core.js';
import type { Note, Stage, Target } from './record.js';
import { KernelView } from './kernel-view.js';

/** Unmounts and detaches. It needs no store, and returns only with the proof that this node can write no more. */
export async function detach(node: NodeCore, note: Note, call: Call): Promise<Note> {
  if (note.phase === 'detached') return note;
  const { backend, freezer, loops, journal } = node;
  const witness = new KernelView(node, note);
  refuseWhileBound(witness.liveTargets());
  await refuseStrays(witness, note);
  if (note.mount) await freezer.interrupt(note.mount.device, call);
  // The stages stay in the note until the end, so that a retry finds it by its path.
  const leaving = await journal.saveUndone({ ...note, phase: 'leaving', targets: [] });
  for (const stage of note.stages) await unmountStage(node, note, stage, call);
  if (note.readOnlyView && note.source?.kind === 'block' && (await witness.hasOwnDevice())) {
    for (const view of await loops.find(note.source.device, call)) await loops.detach(view, call);
  }
  await call.step('detaching', () => backend.volumes.detach(note.holder.ref, call));
  return { ...leaving, phase: 'detached', stages: [] };
}

/** The last step, for a note with nothing attached. If the store cannot be reached, the note stays for the janitor. */
export async function release({ fencing, journal }: NodeCore, note: Note, call: Call): Promise<void> {
  try {
    await fencing.release(note.key, note.holder, call);
  } catch (error) {
    await journal.saveUndone({ ...note, phase: 'detached', stages: [], targets: [] });
    throw error;
  }
  await journal.remove(note.key);
}

/** Detaches, and releases the hold unless the store keeps it waiting. */
async function retire(node: NodeCore, note: Note, call: Call): Promise<void> {
  const detached = await detach(node, note, call);
  await cleanUp(call, (late) => release(node, detached, late), STORE_PATIENCE_MS);
}

/** Takes one stage away. The last one takes the attachment and the hold with it. */
export async function dropStage(node: NodeCore, note: Note, stage: Stage, call: Call): Promise<void> {
  const stages = note.stages.filter(({ path }) => path !== stage.path);
  if (stages.length === 0 || note.phase !== 'ready') return retire(node, note, call);
  const live = new KernelView(node, note).liveTargets();
  refuseWhileBound(live.filter(({ stagingPath }) => stagingPath === stage.path));
  await unmountStage(node, note, stage, call);
  await node.journal.saveUndone({ ...note, stages, targets: live });
}

/** Takes the volume's own mount off `path`, and touches no other. It returns only once the kernel shows it gone. */
export async function unmountOwn(node: NodeCore, note: Note, path: string, call: Call): Promise<void> {
  const known = new KernelView(node, note);
  // The kernel does not announce that a mount's folder was renamed, so only a fresh table proves that it is not here.
  const witness = known.isAt(path) ? known : new KernelView(node, note, node.mounter.table(0));
  if (!witness.isAt(path)) return;
  const { table } = witness;
  if (witness.showing(path) && table.stackAt(path).every((mount) => witness.owns(mount))) {
    await node.mounter.unmount(path, call);
    if (!new KernelView(node, note).isAt(path)) return;
  }
  throw new InUse(
    `Volume ${note.holder.handle} is still mounted at ${path}, where a mount at ` +
      `${table.containing(path)?.path ?? path} covers it. Unmount that first.`,
  );
}

/**
 * A container with a private copy of the node's mounts, as monitoring agents have, keeps a filesystem mounted for as
 * long as it runs. The kernel detaches such copies when their mount point is removed.
 */
export async function detachCopies({ mounter }: NodeCore, note: Note, path: string, call: Call): Promise<void> {
  // A plain folder has no device or client that a copy could keep busy.
  if (note.source?.kind === 'directory' && note.mountedByBackend === undefined) return;
  await mounter.renewMountPoint?.(path).catch((error: unknown) => {
    call.log.debug('The mount point was left as it is.', { path, error });
  });
}

/** A mount that was moved or copied is a user like any other. */
export async function refuseStrays(witness: KernelView, { holder }: Note): Promise<void> {
  const [stray] = await witness.strays();
  if (stray) throw new InUse(`Volume ${holder.handle} is also mounted at ${stray.path}. Unmount that first.`);
}

/** A pod's mount, even a dead one, stays until kubelet takes it away: a restarted container would write to the folder. */
export function refuseWhileBound(targets: readonly Target[], problem = ''): void {
  const [first] = targets;
  if (!first) return;
  const pods = [...new Set(targets.map(({ pod }) => describePod(pod)))];
  const advice = `Stop ${pods.length > 1 ? 'those' : 'that'} first${problem && ', and it is attached afresh'}.`;
  throw new InUse(
    `Volume ${first.handle} is still in use on this node by ${pods.join(', ')}. ${problem && `${problem} `}${advice}`,
  );
}

async function unmountStage(node: NodeCore, note: Note, { path, implicit }: Stage, call: Call): Promise<void> {
  if (note.raw || note.mountedByBackend !== undefined) return;
  await unmountOwn(node, note, path, call);
  // An empty folder that stays, as on a read-only disk, must not keep the volume attached.
  if (implicit) await cleanUp(call, () => node.mounter.removeMountPoint(path));
  else await detachCopies(node, note, path, call);
}

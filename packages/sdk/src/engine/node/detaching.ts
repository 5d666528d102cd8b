import type { Call } from '../../contracts/call.js';
import { InUse } from '../../errors.js';
import { describePod } from '../../ledger/hold.js';
import { cleanUp } from '../../clean-up.js';
import { type NodeCore, STORE_PATIENCE_MS } from './node-core.js';
import { type Note, type Stage, type Target, liveTargets } from './note.js';

/** Unmounts and detaches. It needs no store, and returns only with the proof that this node can write no more. */
export async function detach(node: NodeCore, note: Note, call: Call): Promise<Note> {
  if (note.phase === 'detached') return note;
  const { backend, loops, mounter, notebook } = node;
  // Reading the mount table takes time in proportion to the mounts on the node.
  if (note.targets.length > 0) refuseWhileBound(liveTargets(note, mounter.table()));
  // The stages stay in the note until the end, so that a retry finds it by its path.
  const leaving = await notebook.save({ ...note, phase: 'leaving', targets: [] });
  for (const stage of note.stages) await unmountStage(node, note, stage, call);
  if (note.readOnlyView && note.source?.kind === 'block' && (await hasOwnDevice(node, note))) {
    for (const view of await loops.find(note.source.device, call)) await loops.detach(view, call);
  }
  await call.step('detaching', () => backend.volumes.detach(note.holder.ref, call));
  return { ...leaving, phase: 'detached', stages: [] };
}

/** The last step, for a note with nothing attached. If the store cannot be reached, the note stays for the janitor. */
export async function release({ fencing, notebook }: NodeCore, note: Note, call: Call): Promise<void> {
  try {
    await fencing.release(note.key, note.holder, call);
  } catch (error) {
    await notebook.save({ ...note, phase: 'detached', stages: [], targets: [] });
    throw error;
  }
  await notebook.remove(note.key);
}

/** Takes one stage away. The last one takes the attachment and the hold with it. */
export async function dropStage(node: NodeCore, note: Note, stage: Stage, call: Call): Promise<void> {
  const stages = note.stages.filter(({ path }) => path !== stage.path);
  if (stages.length === 0 || note.phase !== 'ready') {
    const detached = await detach(node, note, call);
    return cleanUp(call, (late) => release(node, detached, late), STORE_PATIENCE_MS);
  }
  const live = liveTargets(note, node.mounter.table());
  refuseWhileBound(live.filter(({ stagingPath }) => stagingPath === stage.path));
  await unmountStage(node, note, stage, call);
  await node.notebook.save({ ...note, stages, targets: live });
}

/** Whether a raw volume's device is still the one that was attached, and not a later one with its name. */
export async function hasOwnDevice({ devices, machine }: NodeCore, { source, device, holder }: Note): Promise<boolean> {
  const now = source?.kind === 'block' ? await devices.inspect(source.device) : undefined;
  if (!now || holder.bootId !== machine.bootId) return false;
  return now.size > 0 && now.number === device?.number && now.sequence === device.sequence;
}

async function unmountStage({ mounter }: NodeCore, note: Note, stage: Stage, call: Call): Promise<void> {
  if (note.raw || note.mountedByBackend !== undefined) return;
  await mounter.unmount(stage.path, call);
  if (stage.implicit) await mounter.removeMountPoint(stage.path);
}

/** A pod's mount, even a dead one, stays until kubelet takes it away: a restarted container would write to the folder. */
function refuseWhileBound([target]: readonly Target[]): void {
  if (!target) return;
  throw new InUse(
    `Volume ${target.handle} is still in use on this node by ${describePod(target.pod)}. Stop that first.`,
  );
}

import { backOff } from '../../util/back-off.js';
import type { Attributes } from '../../contracts/volume-manager.js';
import { AlreadyExists, InUse, PermissionDenied, Refused, Unavailable, toHawserError } from '../../errors.js';
import { NeedsRecovery } from '../../host/filesystems.js';
import { describePod } from '../../ledger/hold.js';
import { MODES } from '../../ledger/modes.js';
import { sleep } from '../../util/time.js';
import type { Usage } from '../api.js';
import { split } from '../volumes/class-parameters.js';
import type { Operation } from '../operations/operation.js';
import { whyUnusable } from '../volumes/usage.js';
import { type Attachment, attach } from './attaching.js';
import { detach, detachCopies, refuseWhileBound, release, unmountOwn } from './detaching.js';
import { refuseCovering, refuseOtherVolume } from './mount-points.js';
import { type NodeCore, implicitStagePath } from './node-core.js';
import { type Note, rootOf } from './record.js';
import { recover } from './recovery.js';
import { KernelView } from './kernel-view.js';

/** Readers on several nodes may all find that a journal needs replaying, and get in each other's way. */
const RECOVERY_ATTEMPTS = 5;

/** Brings the volume to `wanted.stage`, attaching it unless this node has it. Runs in the volume's turn. */
export async function stage(node: NodeCore, wanted: Attachment, operation: Operation): Promise<Note> {
  const { found, stage: place, usage } = wanted;
  const { mounter, journal } = node;
  const unusable = whyUnusable(found.volume, usage);
  if (unusable !== undefined) throw new Refused(`Volume ${found.handle} cannot be used as asked. ${unusable}`);
  if (!node.machine.privileged) {
    throw new PermissionDenied(`Volume ${found.handle} cannot be mounted, because Hawser is not running as root.`);
  }
  refuseOtherVolume(node, place.path, found.key);

  const occupied = mounter.table().at(place.path) !== undefined;
  const noted = journal.get(found.key) ?? (await recover(node, found, wanted.attributes, operation, occupied));
  const note = noted && (await keepIfSound(node, noted, place.path, operation));
  if (!note) {
    refuseCovering(node, place.path);
    return attachReplaying(node, wanted, operation);
  }

  const existing = note.stages.find(({ path }) => path === place.path);
  if (existing && !existing.implicit && existing.request !== place.request) {
    throw new AlreadyExists(`Volume ${found.handle} is staged at ${place.path} in another way. Unstage it first.`);
  }
  refuseOtherUsage(note, usage);
  refuseLateFailover(note, wanted.attributes);
  const witness = new KernelView(node, note);
  const isThere = note.raw || witness.isAt(rootOf(note, place.path));
  if (!existing || !isThere) refuseCovering(node, place.path);
  const from = isThere ? undefined : visibleRoot(witness, note);
  const saved = existing ? note : await journal.save({ ...note, stages: [...note.stages, place] });
  if (from !== undefined) {
    await mounter.makeMountPoint(place.path, 'folder');
    await mounter.bind(from, place.path, [], operation);
  }
  return saved;
}

/** A path that leads to the staged filesystem. A covered one would lead to another disk. */
export function visibleRoot(witness: KernelView, { holder }: Note): string {
  const roots = witness.roots();
  const root = roots.find((path) => witness.showing(path));
  if (root !== undefined) return root;
  throw new Refused(`Another mount covers volume ${holder.handle} at ${roots.join(', ')}. Unmount that first.`);
}

/** A node has one attachment per volume, so all of its users must want the same of it. */
export function refuseOtherUsage({ holder, raw, targets }: Note, usage: Usage): void {
  const [held, asked] = [MODES[holder.mode], MODES[usage.mode]];
  const sameMode = holder.mode === usage.mode || (held.writes === asked.writes && !held.manyNodes && !asked.manyNodes);
  if (sameMode && raw === (usage.block === true)) return;
  const how = [holder.mode, raw ? 'raw' : 'mounted', ...targets.map(({ pod }) => describePod(pod))].join(', ');
  throw new InUse(
    `Volume ${holder.handle} is held by node ${holder.node} in another way (${how}). Stop that use first.`,
  );
}

export function notWorking({ holder }: Note, problem: string): Unavailable {
  return new Unavailable(`Volume ${holder.handle} was not mounted, because it would not work. ${problem}`);
}

/** The back end has not agreed to it for this attachment, and the pods that have it already did not ask for it. */
function refuseLateFailover({ holder }: Note, attributes: Attributes): void {
  if (holder.failover === 'auto' || split(attributes).own.failover !== 'auto') return;
  throw new InUse(
    `Volume ${holder.handle} is held by node ${holder.node} without "failover: auto". Stop that use first.`,
  );
}

/** Undoes an attachment that is dead, or whose hold is gone, so that the volume can be attached afresh. */
async function keepIfSound(node: NodeCore, note: Note, path: string, operation: Operation): Promise<Note | undefined> {
  const witness = new KernelView(node, note);
  const standing =
    (await witness.isIntact()) && (await node.ledger.holder(note.key, note.holder.token, operation))?.state === 'held';
  const fault = standing ? (await node.health.examine(note, operation)).fault : undefined;
  if (standing && !fault) return note;
  if (fault?.state === 'stuck') throw notWorking(note, fault.problem);

  // A recovered note cannot tell a stage from a pod's mount. The caller has now said which one the stage is.
  const pods = witness.liveTargets().filter((target) => !(note.recovered && target.path === path));
  refuseWhileBound(pods, fault?.problem);
  if (note.recovered && witness.isAt(path)) {
    await unmountOwn(node, note, path, operation);
    await detachCopies(node, note, path, operation);
  }
  await release(node, await detach(node, note, operation), operation);
  return undefined;
}

/**
 * A copy of a live volume has a journal that only a writable mount can replay, and mounting without it would drop files
 * that were fsynced. So a reader first mounts it writable, alone and where no pod sees it.
 */
async function attachReplaying(node: NodeCore, wanted: Attachment, operation: Operation): Promise<Note> {
  const { found, usage } = wanted;
  const stage = { ...wanted.stage, path: implicitStagePath(node, found.key), implicit: true };
  const writable = { ...wanted, stage, usage: { mode: 'ReadWriteOncePod', fsType: usage.fsType } } as const;
  let replayed = false;
  for (let attempt = 1; ; attempt += 1) {
    try {
      return await attach(node, wanted, operation);
    } catch (error) {
      // Hawser writes to nobody else's volume unasked. A note that is left means that the attempt was not undone.
      const mayRetry = attempt < RECOVERY_ATTEMPTS && !found.isStatic && !node.journal.get(found.key);
      const needed = error instanceof NeedsRecovery && !replayed;
      if (!mayRetry || !(needed || (attempt > 1 && toHawserError(error).code === 'InUse'))) throw error;
    }
    try {
      await operation.step('replaying the journal', async () => {
        const note = await attach(node, writable, operation);
        await release(node, await detach(node, note, operation), operation);
      });
      replayed = true;
    } catch (error) {
      if (toHawserError(error).code !== 'InUse' || node.journal.get(found.key)) throw error;
      await sleep(backOff(attempt + 1, 5000), operation.signal);
    }
  }
}

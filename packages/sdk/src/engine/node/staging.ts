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
import { attach } from './attaching.js';
import { detach, release } from './detaching.js';
import type { NodeWithHealth } from './health.js';
import type { AttachRequest } from './layers/layer.js';
import { isRaw } from './layers/records.js';
import { refuseCovering, refuseOtherVolume } from './mount-points.js';
import { type NodeCore, implicitStagePath } from './node-core.js';
import { type AttachmentRecord, rootOf } from './record.js';
import { recover } from './recovery.js';
import { KernelView } from './kernel-view.js';
import { detachCopies, refuseWhileBound, unmountOwn } from './unmounting.js';

/** Readers on several nodes may all find that a journal needs replaying, and block each other. */
const RECOVERY_ATTEMPTS = 5;

/** Brings the volume to `request.stage`, attaching it unless this node has it. Runs under the volume's lock. */
export async function stage(
  node: NodeWithHealth,
  request: AttachRequest,
  operation: Operation,
): Promise<AttachmentRecord> {
  const { found, stage: place, usage } = request;
  const { mounter, journal } = node;
  const unusable = whyUnusable(found.volume, usage);
  if (unusable !== undefined) throw new Refused(`Volume ${found.handle} cannot be used as asked. ${unusable}`);
  if (!node.machine.privileged) {
    throw new PermissionDenied(`Volume ${found.handle} cannot be mounted, because Hawser is not running as root.`);
  }
  refuseOtherVolume(node, place.path, found.key);

  const occupied = mounter.table().at(place.path) !== undefined;
  const recorded = journal.get(found.key) ?? (await recover(node, found, request.attributes, operation, occupied));
  const record = recorded && (await keepIfUsable(node, recorded, place.path, operation));
  if (!record) {
    refuseCovering(node, place.path);
    return attachReplaying(node, request, operation);
  }

  const existing = record.stages.find(({ path }) => path === place.path);
  if (existing && !existing.implicit && existing.request !== place.request) {
    throw new AlreadyExists(`Volume ${found.handle} is staged at ${place.path} in another way. Unstage it first.`);
  }
  refuseOtherUsage(record, usage);
  refuseLateFailover(record, request.attributes);
  if (node.backend.grants) refuseOtherGrant(record, request);
  const kernel = new KernelView(node, record);
  const isThere = isRaw(record) || kernel.isAt(rootOf(record, place.path));
  if (!existing || !isThere) refuseCovering(node, place.path);
  const from = isThere ? undefined : kernel.visibleRoot();
  const saved = existing ? record : await journal.save({ ...record, stages: [...record.stages, place] });
  if (from !== undefined) {
    await mounter.makeMountPoint(place.path, 'folder');
    await mounter.bind(from, place.path, [], operation);
  }
  return saved;
}

/** A node has one attachment per volume, so all of its users must want the same of it. */
export function refuseOtherUsage(record: AttachmentRecord, usage: Usage): void {
  const [{ holder, targets }, raw] = [record, isRaw(record)];
  const [held, asked] = [MODES[holder.mode], MODES[usage.mode]];
  const sameMode = holder.mode === usage.mode || (held.writes === asked.writes && !held.manyNodes && !asked.manyNodes);
  if (sameMode && raw === (usage.block === true)) return;
  const how = [holder.mode, raw ? 'raw' : 'mounted', ...targets.map(({ pod }) => describePod(pod))].join(', ');
  throw new InUse(
    `Volume ${holder.handle} is held by node ${holder.node} in another way (${how}). Stop that use first.`,
  );
}

export function notWorking({ holder }: AttachmentRecord, problem: string): Unavailable {
  return new Unavailable(`Volume ${holder.handle} was not mounted, because it would not work. ${problem}`);
}

/** The back end has not agreed to it for this attachment, and the pods that have it already did not ask for it. */
function refuseLateFailover({ holder }: AttachmentRecord, attributes: Attributes): void {
  if (holder.failover === 'auto' || split(attributes).own.failover !== 'auto') return;
  throw new InUse(
    `Volume ${holder.handle} is held by node ${holder.node} without "failover: auto". Stop that use first.`,
  );
}

/** Whoever made the grant withdraws it when their own use ends, which would cut the other off. */
function refuseOtherGrant({ holder }: AttachmentRecord, { grantsItself = false }: AttachRequest): void {
  if (grantsItself === (holder.granted ?? false)) return;
  const how = holder.granted ? 'by hand or by Flex' : 'through CSI';
  throw new InUse(`Volume ${holder.handle} is mounted ${how} on node ${holder.node}. Stop that use first.`);
}

/** Undoes an attachment that is dead, or whose hold is gone, so that the volume can be attached afresh. */
async function keepIfUsable(
  node: NodeWithHealth,
  record: AttachmentRecord,
  path: string,
  operation: Operation,
): Promise<AttachmentRecord | undefined> {
  const kernel = new KernelView(node, record);
  const isHeld =
    (await kernel.isIntact()) &&
    (await node.ledger.holder(record.key, record.holder.token, operation))?.state === 'held';
  const fault = isHeld ? (await node.health.examine(record, operation)).fault : undefined;
  if (isHeld && !fault) return record;
  if (fault?.state === 'stuck') throw notWorking(record, fault.problem);

  // A recovered record cannot tell a stage from a pod's mount. The caller has now said which one the stage is.
  const pods = kernel.liveTargets().filter((target) => !(record.recovered && target.path === path));
  refuseWhileBound(pods, fault?.problem);
  if (record.recovered && kernel.isAt(path)) {
    await unmountOwn(node, record, path, operation);
    await detachCopies(node, record, path, operation);
  }
  await release(node, await detach(node, record, operation), operation);
  return undefined;
}

/**
 * A copy of a live volume has a journal that only a writable mount can replay, and mounting without it would drop files
 * that were fsynced. So a reader first mounts it writable, alone and where no pod sees it. In the same way, a raw
 * volume that nodes share gets its LUKS header.
 */
async function attachReplaying(
  node: NodeCore,
  request: AttachRequest,
  operation: Operation,
): Promise<AttachmentRecord> {
  const { found, usage } = request;
  const stage = { ...request.stage, path: implicitStagePath(node, found.key), implicit: true };
  const writable = {
    ...request,
    stage,
    usage: { mode: 'ReadWriteOncePod', fsType: usage.fsType, block: usage.block },
  } as const;
  let replayed = false;
  for (let attempt = 1; ; attempt += 1) {
    try {
      return await attach(node, request, operation);
    } catch (error) {
      // Hawser never writes to a static volume unless it is asked to. A record that is left means that the attempt was not undone.
      const mayRetry = attempt < RECOVERY_ATTEMPTS && !found.isStatic && !node.journal.get(found.key);
      const needed = error instanceof NeedsRecovery && !replayed;
      if (!mayRetry || !(needed || (attempt > 1 && toHawserError(error).code === 'InUse'))) throw error;
    }
    try {
      await operation.step('replaying the journal', async () => {
        const record = await attach(node, writable, operation);
        await release(node, await detach(node, record, operation), operation);
      });
      replayed = true;
    } catch (error) {
      if (toHawserError(error).code !== 'InUse' || node.journal.get(found.key)) throw error;
      await sleep(backOff(attempt + 1, 5000), operation.signal);
    }
  }
}

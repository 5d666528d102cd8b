import type { Call } from '../../contracts/call.js';
import { cleanUp } from '../../util/clean-up.js';
import { KernelView } from './kernel-view.js';
import { mountOf } from './layers/records.js';
import { LAYERS } from './layers/table.js';
import { type NodeCore, STORE_WAIT_MS } from './node-core.js';
import type { AttachmentRecord, Stage } from './record.js';
import { refuseUnknownMounts, refuseWhileBound, unmountStage } from './unmounting.js';

/** Closes the layers, from the top down. It needs no store, and returns only once this node can write no more. */
export async function detach(node: NodeCore, record: AttachmentRecord, call: Call): Promise<AttachmentRecord> {
  if (record.phase === 'detached') return record;
  const kernel = new KernelView(node, record);
  refuseWhileBound(kernel.liveTargets());
  await refuseUnknownMounts(kernel, record);
  const mount = mountOf(record);
  if (mount) await node.freezer.interrupt(mount.device, call);
  // The stages stay in the record until the end, so that a retry finds it by its path.
  await node.journal.saveBestEffort({ ...record, phase: 'leaving', targets: [] });
  await node.limiter.lift(record, call);
  for (const { kind } of record.layers.toReversed()) await LAYERS[kind].close?.(node, record, call);
  return { ...record, ...DETACHED };
}

const DETACHED = { phase: 'detached', layers: [], stages: [], targets: [] } as const;

/**
 * The last step, for a record with nothing attached. If the store cannot be reached, or a grant cannot be withdrawn, the
 * record stays for the janitor.
 */
export async function release(node: NodeCore, record: AttachmentRecord, call: Call): Promise<void> {
  const { backend, fencing, inventory, journal } = node;
  const { holder } = record;
  try {
    await fencing.release(record.key, holder, call);
    if (holder.granted) {
      const identity = await inventory.identity(call);
      await call.step('withdrawing access', async () =>
        backend.grants?.withdraw(holder.ref, holder.node, call, identity),
      );
    }
  } catch (error) {
    await journal.saveBestEffort({ ...record, ...DETACHED });
    throw error;
  }
  await journal.remove(record.key);
}

/** How long an unmount waits for `release`. Withdrawing a grant can be a job on the storage server. */
export function releaseLimitMs({ holder }: AttachmentRecord): number {
  return holder.granted ? 30_000 : STORE_WAIT_MS;
}

/** Detaches, and releases the hold unless the store is slow. */
export async function detachAndRelease(node: NodeCore, record: AttachmentRecord, call: Call): Promise<void> {
  const detached = await detach(node, record, call);
  await cleanUp(call, (late) => release(node, detached, late), releaseLimitMs(record));
}

/** Removes one stage. With the last one, it also detaches the volume and releases the hold. */
export async function dropStage(node: NodeCore, record: AttachmentRecord, stage: Stage, call: Call): Promise<void> {
  const stages = record.stages.filter(({ path }) => path !== stage.path);
  if (stages.length === 0 || record.phase !== 'ready') return detachAndRelease(node, record, call);
  const live = new KernelView(node, record).liveTargets();
  refuseWhileBound(live.filter(({ stagingPath }) => stagingPath === stage.path));
  await unmountStage(node, record, stage, call);
  await node.journal.saveBestEffort({ ...record, stages, targets: live });
}

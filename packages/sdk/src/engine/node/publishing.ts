import type { Call } from '../../contracts/call.js';
import { AlreadyExists, InUse, Refused } from '../../errors.js';
import { splitMountFlags } from '../../host/mount-flags.js';
import { describePod } from '../../ledger/hold.js';
import { MODES } from '../../ledger/modes.js';
import type { Usage } from '../api.js';
import { cleanUp } from '../../util/clean-up.js';
import type { Operation } from '../operations/operation.js';
import { beingMoved } from '../transfer/marks.js';
import { openReadOnlyView, withReadOnlyView } from './layers/read-only-view.js';
import { deviceOf, isRaw } from './layers/records.js';
import { foreignMount, refuseCovering, refuseOtherVolume } from './mount-points.js';
import { type NodeCore, STORE_WAIT_MS } from './node-core.js';
import { type AttachmentRecord, type Target, podsOf, rootOf } from './record.js';
import { notWorking, refuseOtherUsage } from './staging.js';
import { KernelView } from './kernel-view.js';
import { refuseUnknownMounts, unmountOwn } from './unmounting.js';

/** Binds a staged volume at the target, once it is sure of the hold and of the source. Runs under the volume's lock. */
export async function publish(
  node: NodeCore,
  staged: AttachmentRecord,
  target: Target,
  usage: Usage,
  operation: Operation,
): Promise<void> {
  const { ledger, mounter, journal } = node;
  const { handle, path, pod } = target;
  refuseOtherVolume(node, path, staged.key);
  const kernel = new KernelView(node, staged);
  const live = kernel.liveTargets();
  const existing = live.find((other) => other.path === path);
  if (existing && existing.request !== target.request) {
    throw new AlreadyExists(`Volume ${handle} is published at ${path} in another way. Unpublish it first.`);
  }
  if (!existing && staged.leaving) throw beingMoved(handle);
  const bound = existing && kernel.showing(path);
  if (!existing) refuseCovering(node, path);
  else if (!bound) throw foreignMount(kernel.table.containing(path)?.path ?? path);
  refuseOtherUsage(staged, usage);
  const others = live.filter((other) => other !== existing);
  refuseSecondPod(staged, target, others);
  if (live.length === 0 && takesOnePod(staged, target)) await refuseUnknownMounts(kernel, staged);

  const root = rootOf(staged, target.stagingPath);
  if (!(await kernel.isIntact()) || !(isRaw(staged) || kernel.showing(root))) {
    throw new Refused(
      `Volume ${handle} is no longer attached where it was staged, so it was not bound. Stage it again.`,
    );
  }

  const failure = pod.readOnly ? undefined : await node.inventory.failure(staged.pool, operation);
  if (failure !== undefined) throw notWorking(staged, failure);

  const layers = isRaw(staged) && pod.readOnly ? withReadOnlyView(staged.layers) : staged.layers;
  const record = existing ? staged : await journal.save({ ...staged, layers, targets: [...others, target] });
  try {
    await ledger.admitPods(record.key, record.holder, podsOf(record.targets), operation);
    if (bound && (!pod.readOnly || bound.options.includes('ro'))) return;
    // Binding and making read-only are two steps, and a crash came between them.
    if (bound) await mounter.unmount(path, operation);
    await mounter.makeMountPoint(path, isRaw(record) ? 'file' : 'folder');
    const options = [...splitMountFlags(usage.mountFlags ?? []), ...(pod.readOnly ? ['ro'] : [])];
    await mounter.bind(
      isRaw(record) ? await rawDevice(node, record, pod.readOnly, operation) : root,
      path,
      options,
      operation,
    );
  } catch (error) {
    // A mount that the record has forgotten could never be unmounted.
    if (!existing && !mounter.table().at(path)) await removeTarget(node, record, path, operation);
    throw error;
  }
}

/** Unmounts the target. Returns the record without it. */
export async function unpublish(
  node: NodeCore,
  record: AttachmentRecord,
  path: string,
  operation: Operation,
): Promise<AttachmentRecord> {
  await unmountOwn(node, record, path, operation);
  return removeTarget(node, record, path, operation);
}

async function removeTarget(
  { ledger, journal }: NodeCore,
  record: AttachmentRecord,
  path: string,
  operation: Operation,
): Promise<AttachmentRecord> {
  const targets = record.targets.filter((target) => target.path !== path);
  const [saved] = await Promise.all([
    journal.saveBestEffort({ ...record, targets }),
    cleanUp(
      operation,
      (call) => ledger.recordPods(record.key, record.holder.token, podsOf(targets), call),
      STORE_WAIT_MS,
    ),
  ]);
  return saved;
}

/** Whichever side limits the volume to one pod, the limit holds. */
function takesOnePod({ holder, onePod }: AttachmentRecord, target: Target): boolean {
  return target.alone || (onePod && MODES[holder.mode].writes);
}

function refuseSecondPod(record: AttachmentRecord, target: Target, others: readonly Target[]): void {
  const limited = takesOnePod(record, target);
  const other = others.find(({ pod, alone }) => pod.uid !== target.pod.uid && (limited || alone));
  if (!other) return;
  throw new InUse(
    `Volume ${target.handle} is held by node ${record.holder.node} for ${describePod(other.pod)}, and takes one pod at a ` +
      'time. Stop that one first.',
  );
}

async function rawDevice(node: NodeCore, record: AttachmentRecord, readOnly: boolean, call: Call): Promise<string> {
  const device = deviceOf(record);
  if (device === undefined) throw new Refused(`Volume ${record.key} is not a block device.`);
  return readOnly ? openReadOnlyView(node, device, call) : device;
}

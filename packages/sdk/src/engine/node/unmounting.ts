import type { Call } from '../../contracts/call.js';
import { InUse } from '../../errors.js';
import { describePod } from '../../ledger/hold.js';
import { cleanUp } from '../../util/clean-up.js';
import { KernelView } from './kernel-view.js';
import { isPlainFolder, isRaw, openLayer } from './layers/records.js';
import type { NodeCore } from './node-core.js';
import type { AttachmentRecord, Stage, Target } from './record.js';

/** Unmounts the volume from `path`, and touches no other mount. It returns only once the kernel shows it gone. */
export async function unmountOwn(node: NodeCore, record: AttachmentRecord, path: string, call: Call): Promise<void> {
  const known = new KernelView(node, record);
  // The kernel does not report that a mount's folder was renamed, so only a fresh table proves that it is not here.
  const kernel = known.isAt(path) ? known : new KernelView(node, record, node.mounter.table(0));
  if (!kernel.isAt(path)) return;
  const { table } = kernel;
  if (kernel.showing(path) && table.stackAt(path).every((mount) => kernel.owns(mount))) {
    await node.mounter.unmount(path, call);
    if (!new KernelView(node, record).isAt(path)) return;
  }
  throw new InUse(
    `Volume ${record.holder.handle} is still mounted at ${path}, where a mount at ` +
      `${table.containing(path)?.path ?? path} covers it. Unmount that first.`,
  );
}

/**
 * A container with a private copy of the node's mounts, as monitoring agents have, keeps a filesystem mounted for as
 * long as it runs. The kernel detaches such copies when their mount point is removed.
 */
export async function detachCopies(
  { mounter }: NodeCore,
  record: AttachmentRecord,
  path: string,
  call: Call,
): Promise<void> {
  // A plain folder has no device or client that a copy could keep busy.
  if (isPlainFolder(record)) return;
  await mounter.renewMountPoint?.(path).catch((error: unknown) => {
    call.log.debug('The mount point was left as it is.', { path, error });
  });
}

/** A mount that was moved or copied is a user like any other. */
export async function refuseUnknownMounts(kernel: KernelView, { holder }: AttachmentRecord): Promise<void> {
  const [unknown] = await kernel.unknownMounts();
  if (unknown) throw new InUse(`Volume ${holder.handle} is also mounted at ${unknown.path}. Unmount that first.`);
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

export async function unmountStage(
  node: NodeCore,
  record: AttachmentRecord,
  { path, implicit }: Stage,
  call: Call,
): Promise<void> {
  if (isRaw(record) || openLayer(record, 'backend-mount')) return;
  await node.mountUsers.without(record.key, call, () => unmountOwn(node, record, path, call));
  // An empty folder that stays, as on a read-only disk, must not keep the volume attached.
  if (implicit) await cleanUp(call, () => node.mounter.removeMountPoint(path));
  else await detachCopies(node, record, path, call);
}

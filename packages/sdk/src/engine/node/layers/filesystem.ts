import type { Source } from '../../../contracts/volume-manager.js';
import { InvalidArgument, NoSpace, Refused, messageOf } from '../../../errors.js';
import { beyondBind, filesystemOptions, optionNames, splitMountFlags } from '../../../host/mount-flags.js';
import { MODES } from '../../../ledger/modes.js';
import type { Operation } from '../../operations/operation.js';
import { KernelView } from '../kernel-view.js';
import type { NodeCore } from '../node-core.js';
import { unmountStage } from '../unmounting.js';
import { checkFilesystem } from './filesystem-health.js';
import { prepareFilesystem } from './formatting.js';
import type { AttachRequest, Layer } from './layer.js';
import { type LayerRecord, deviceOf, openLayer, sourceOf } from './records.js';

/** The top layer of a volume that is mounted: a filesystem on a device, a network filesystem, or a bound folder. */
export const filesystemLayer: Layer = {
  async open(node, record, request, operation) {
    const { found, stage, usage } = request;
    const source = sourceOf(record);
    if (!source) throw new Refused(`Volume ${found.handle} is not attached.`);
    if (source.kind === 'directory') {
      const unused = beyondBind(splitMountFlags(usage.mountFlags ?? [])).filter(
        (one) => !source.applied?.includes(one),
      );
      // Refusing now would lock people out of volumes that they have been using.
      if (unused.length > 0)
        operation.log.warn(`The mount options ${optionNames(unused)} have no effect on this volume.`);
      const existing = await findFolder(node, source.path);
      if (existing.kind === 'backend-mount') return existing;
    }

    await node.mounter.makeMountPoint(stage.path, 'folder');
    const fsType = await mountSource(
      node,
      request,
      source.kind === 'block' ? { ...source, device: deviceOf(record) ?? source.device } : source,
      operation,
    );
    const made = node.mounter.table().at(stage.path);
    if (!made) throw new Refused(`Volume ${found.handle} does not show at ${stage.path} after it was mounted there.`);
    return { kind: 'filesystem', state: 'open', mount: { device: made.device, root: made.root }, fsType };
  },

  async close(node, record, call) {
    for (const stage of record.stages) await unmountStage(node, record, stage, call);
  },

  async resize(node, record, _size, operation) {
    const [{ handle, mode }, device, fsType] = [
      record.holder,
      deviceOf(record),
      openLayer(record, 'filesystem')?.fsType,
    ];
    if (device === undefined || fsType === undefined || !MODES[mode].writes) return;
    const root = new KernelView(node, record).visibleRoot();
    if (!(await node.inventory.hasRoom(record.pool, 0, operation))) {
      throw new NoSpace(`The filesystem of volume ${handle} was not grown, since its pool is full. Free some space.`);
    }
    await operation.longRunning('growing the filesystem', () => node.filesystems.grow(device, root, fsType, operation));
  },

  check: checkFilesystem,
};

/** Takes the filesystem layer's place where the back end has mounted the volume itself. The back end also unmounts it. */
export const backendMountLayer: Layer = { check: checkFilesystem };

/** What the kernel shows of a back end's folder. */
export async function findFolder({ mounter }: NodeCore, folder: string): Promise<LayerRecord> {
  const path = await mounter.canonical(folder);
  const table = mounter.table();
  const mount = table.placeOf(path);
  if (!mount) return { kind: 'filesystem', state: 'planned' };
  // kubelet refuses to unstage a mount that also shows somewhere else, so the back end's own is not bound again.
  return table.containing(path)?.path === path
    ? { kind: 'backend-mount', state: 'open', mount, path }
    : { kind: 'filesystem', state: 'open', mount };
}

/** Returns the filesystem's type, if it is on a block device. */
async function mountSource(
  node: NodeCore,
  { found, stage: { path }, usage }: AttachRequest,
  source: Source,
  operation: Operation,
): Promise<string | undefined> {
  const options = [...splitMountFlags(usage.mountFlags ?? []), ...(MODES[usage.mode].writes ? [] : ['ro'])];
  if (source.kind === 'directory') {
    await node.mounter.bind(source.path, path, options, operation);
    return undefined;
  }
  if (source.kind === 'filesystem') {
    // By program, since a network filesystem needs its `mount.TYPE` to resolve names and negotiate.
    const all = ['defaults', ...(source.options ?? []), ...options].join(',');
    const command = ['mount', '-t', source.type, '-o', all, '--source', source.from, '--target', path] as const;
    await node.executor.run(command, operation).catch((cause: unknown) => {
      const own = optionNames(filesystemOptions(options));
      if (!own || !/option|invalid/i.test(messageOf(cause))) throw cause;
      throw new InvalidArgument(`${messageOf(cause)} Check the mount options ${own}.`, { cause });
    });
    return undefined;
  }

  const { fsType, mayGrow } = await prepareFilesystem(node, found, source.device, usage, operation);
  operation.signal.throwIfAborted();
  await node.filesystems.mount(source.device, path, fsType, options, operation);
  if (mayGrow && !options.includes('ro')) {
    // The volume may be a larger copy, or have grown while idle. A failure here must not keep it from being mounted.
    await node.filesystems.grow(source.device, path, fsType, operation).catch((error: unknown) => {
      operation.log.warn('The filesystem could not be grown to fill its volume.', { error: messageOf(error) });
    });
  }
  return fsType;
}
